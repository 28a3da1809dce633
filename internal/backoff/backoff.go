// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const first = 100 * time.Millisecond // a reset connection is usually back at once

// Backoff yields delays that double up to a ceiling, jittered so that links do not retry in step.
type Backoff struct {
	Ceiling time.Duration
	last    time.Duration
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, first), b.Ceiling)
	return b.last - rand.N(b.last/4+1)
}

// Reset starts over, after a success.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits for d, and reports whether ctx outlasted it.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
