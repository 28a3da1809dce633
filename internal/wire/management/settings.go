package management

import (
	"context"
	"fmt"
)

// Policy is a policy or an operator policy of a vhost.
type Policy struct {
	Name       string  `json:"name"`
	Pattern    string  `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Priority   float64 `json:"priority"`
	Definition Table   `json:"definition"`
}

// Limits are those of a vhost. Each is nil or negative where there is none.
type Limits struct {
	Connections *int `json:"max-connections"`
	Queues      *int `json:"max-queues"`
}

// Policies lists the policies of a vhost. Reading one by its name would take the policymaker tag.
func (c *Client) Policies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, fmt.Sprintf("the policies of vhost %q", vhost), target("", "policies", vhost))
}

// OperatorPolicies lists the operator policies of a vhost.
func (c *Client) OperatorPolicies(ctx context.Context, vhost string) ([]Policy, error) {
	return get[[]Policy](ctx, c, fmt.Sprintf("the operator policies of vhost %q", vhost), target("", "operator-policies", vhost))
}

// Limits returns a vhost's limits. Those of a user are shown only to an administrator.
func (c *Client) Limits(ctx context.Context, vhost string) (Limits, error) {
	reply, err := get[[]struct {
		Value Limits `json:"value"`
	}](ctx, c, fmt.Sprintf("the limits of vhost %q", vhost), target("", "vhost-limits", vhost))
	if len(reply) == 0 {
		return Limits{}, err
	}
	return reply[0].Value, err
}

// ClusterName returns the name that the cluster reports to its clients.
func (c *Client) ClusterName(ctx context.Context) (string, error) {
	reply, err := get[struct {
		Name string `json:"name"`
	}](ctx, c, "the cluster's name", target("", "cluster-name"))
	return reply.Name, err
}
