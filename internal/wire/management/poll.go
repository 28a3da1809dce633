package management

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// rest keeps a long list from taking more than a third of one of the broker's cores.
	rest    = 2
	maxRest = 10 * time.Second
)

// Poll calls look at once and then about once a period until ctx ends, and closes the client.
// It calls less often while the calls are slow.
func (c *Client) Poll(ctx context.Context, period time.Duration, look func()) {
	defer c.Close()
	for {
		began := time.Now()
		look()
		took := time.Since(began)
		if !backoff.Sleep(ctx, max(period-took, min(rest*took, maxRest))) {
			return
		}
	}
}
