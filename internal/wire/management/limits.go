package management

import (
	"context"
	"fmt"
)

// Limits are those of a vhost. Each is nil or negative where there is none.
type Limits struct {
	Connections *int `json:"max-connections"`
	Queues      *int `json:"max-queues"`
}

// Limits returns a vhost's limits. Those of a user are shown only to an administrator.
func (c *Client) Limits(ctx context.Context, vhost string) (Limits, error) {
	reply, err := get[[]struct {
		Value Limits `json:"value"`
	}](ctx, c, fmt.Sprintf("the limits of vhost %q", vhost), "", "vhost-limits", vhost)
	if len(reply) == 0 {
		return Limits{}, err
	}
	return reply[0].Value, err
}
