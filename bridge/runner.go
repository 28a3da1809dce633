package bridge

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
)

// runner is one link through all its restarts, which leave its counts and notices as they are.
type runner struct {
	link  config.Link
	log   *engine.Log
	meter *engine.Meter
	task  task

	next    *engine.Link                // for the latest configuration; nil if that cannot run
	running atomic.Pointer[engine.Link] // next, once the one before it has stopped
	failure engine.Snapshot             // why there is none
}

func (b *Bridge) newRunner(link config.Link) *runner {
	meter := engine.NewMeter(b.metrics.confirms.WithLabelValues(link.ID).Observe)
	return &runner{meter: meter, log: engine.NewLog(b.log.With("link", link.ID), meter)}
}

// adopt takes over a new configuration that needs no restart, and reports whether it was one.
func (r *runner) adopt(link config.Link) bool {
	same := r.link
	same.RateLimit = link.RateLimit
	if r.next == nil || !reflect.DeepEqual(same, link) {
		return false
	}
	if link.RateLimit != r.link.RateLimit {
		r.next.SetRateLimit(link.RateLimit)
	}
	r.link = link
	return true
}

// prepare builds the engine for a configuration, and returns what runs it.
func (r *runner) prepare(link config.Link, b *Bridge) func(context.Context) {
	r.link, r.next = link, nil
	spec, err := b.assemble(link, r.log)
	if err != nil {
		r.failure = engine.Snapshot{Condition: engine.Condition{State: engine.Down, Reason: err.Error()}, Since: time.Now()}
		r.log.Notice("the link cannot start: " + err.Error())
		return func(context.Context) {}
	}
	next := engine.New(spec)
	r.next = next
	r.running.CompareAndSwap(nil, next)
	return func(ctx context.Context) {
		r.running.Store(next)
		next.Run(ctx)
	}
}

func (r *runner) snapshot() engine.Snapshot {
	if r.next == nil {
		snap := r.failure
		snap.Counts = r.meter.Counts()
		return snap
	}
	return r.running.Load().Snapshot()
}
