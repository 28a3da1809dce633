package control

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	policyTopic, policyLimitTopic = "policy", "policy limit"
	// policyTimeout is how long a link waits to learn the policies before it starts. An API that does not answer must not stop it.
	policyTimeout = 3 * time.Second
)

// policyWatch keeps a link's PolicyThreats up to date. Without `management` it does nothing.
type policyWatch struct {
	queues       *ControlQueues
	watcher      *policy.Watcher
	deadline     time.Time // for the first reading
	assessed     *policy.Set
	failingSince time.Time // since when the policies cannot be read
	told         bool      // the operator has been told of that
}

func (c *ControlQueues) watchPolicies() *policyWatch {
	w := &policyWatch{queues: c, deadline: time.Now().Add(policyTimeout)}
	if management.Available(c.Link.From.Cluster) {
		w.watcher = policy.Watch(c.Network.Dialer, c.Link.From.Endpoint)
	}
	return w
}

func (w *policyWatch) close() {
	if w.watcher != nil {
		w.watcher.Close()
	}
}

// update runs before each sample. A link consumes only after its first sample, so it knows the policies before it parks anything.
func (w *policyWatch) update(ctx context.Context, version wire.Version) {
	if w.watcher == nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	c, reading := w.queues, w.watcher.Latest(ctx)
	switch {
	case reading.Err == nil:
		w.failingSince, w.told = time.Time{}, false
	case w.failingSince.IsZero():
		w.failingSince = time.Now()
	case !w.told && time.Since(w.failingSince) > c.Link.StallTimeout:
		w.told = true
		c.Reporter.Notice("a new policy that discards from the link's queues would go unnamed: " + fault.Explain(reading.Err))
	}
	if reading.Set == w.assessed {
		return
	}
	w.assessed = reading.Set
	threats := AssessPolicies(c.Link, c.Layout, reading.Set, version)
	c.threats.Store(&threats)
	c.SetConcern(policyTopic, health.Policy, threats.Risk())
}

// checkDepth asks for attention while the buffer is at a policy's limit, where it loses a message for each that is published.
func (w *policyWatch) checkDepth(depth int) {
	var full error
	if limit, by, limited := w.queues.bufferLimit(); limited && int64(depth) >= limit {
		full = fault.With(fmt.Errorf("the buffer %q is at the max-length of %d that the %s sets", BufferQueue(w.queues.Link.Name), limit, by),
			"Get the link moving again, or raise the limit.")
	}
	w.queues.SetConcern(policyLimitTopic, health.Discarding, full)
}
