package management

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// Resting twice as long as a request took keeps a long list from using more than a third of one of the broker's cores.
	restFactor = 2
	maxRest    = 10 * time.Second
)

// Poll calls request at once and then about once a period until ctx ends, and closes the client.
// It calls less often while the calls are slow.
func (c *Client) Poll(ctx context.Context, period time.Duration, request func()) {
	defer c.Close()
	for {
		began := time.Now()
		request()
		took := time.Since(began)
		if !backoff.Sleep(ctx, max(period-took, min(restFactor*took, maxRest))) {
			return
		}
	}
}
