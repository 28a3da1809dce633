package bridge

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
)

// runner is one link through all its restarts, which leave its counts and notices as they are.
type runner struct {
	link   config.Link
	leaver string // the link that had its name, if any
	log    *engine.Log
	meter  *engine.Meter
	task   task

	next    *engine.Link                // for the latest configuration; nil if that cannot run
	running atomic.Pointer[engine.Link] // next, once the one before it has stopped
	failure engine.Snapshot             // why there is none
}

func (b *Bridge) newRunner(link config.Link) *runner {
	meter := engine.NewMeter(b.metrics.confirms.WithLabelValues(link.ID).Observe)
	return &runner{meter: meter, log: engine.NewLog(b.log.With("link", link.ID), meter)}
}

// adopt takes over a new configuration that needs no restart, and reports whether it was one.
func (r *runner) adopt(t traced) bool {
	link, same := t.Link, r.link
	same.RateLimit = link.RateLimit
	if r.next == nil || r.leaver != t.leaverName() || !reflect.DeepEqual(same, link) {
		return false
	}
	if link.RateLimit != r.link.RateLimit {
		r.next.SetRateLimit(link.RateLimit)
	}
	r.link = link
	return true
}

// prepare builds the engine for a configuration, and returns what runs it.
func (r *runner) prepare(t traced, b *Bridge) func(context.Context) {
	r.link, r.leaver = t.Link, t.leaverName()
	taken := func(name string) bool { return b.taken(t.Link, name) }
	succession := queue.NewSuccession(t.Link, queue.Past{Formers: t.formers, Leaver: t.leaver, Taken: taken, Pause: t.pause, Resume: t.resume})
	next := r.build(b, succession, queue.Stage{})
	return func(ctx context.Context) {
		for next != nil {
			r.running.Store(next)
			stage := runStage(ctx, next, succession)
			b.mu.Lock()
			if next = nil; ctx.Err() == nil { // or the runner has a newer configuration
				next = r.build(b, succession, stage)
			}
			b.mu.Unlock()
		}
	}
}

// build makes the engine for a stage, or returns nil. The bridge's lock is held.
func (r *runner) build(b *Bridge, succession *queue.Succession, stage queue.Stage) *engine.Link {
	site := plan.Site{Network: b.network(b.config.Site), Names: b.names, File: b.fileLinks, Known: b.knownLinks}
	spec, err := plan.Spec(site, succession, stage, r.log)
	if r.next = nil; err != nil {
		r.failure = engine.Snapshot{Condition: engine.Condition{State: engine.Down, Reason: err.Error()}, Since: time.Now()}
		r.log.Notice("the link cannot start: " + err.Error())
		return nil
	}
	spec.Link.RateLimit = r.link.RateLimit // which may have changed since the first stage
	r.next = engine.New(spec)
	r.running.CompareAndSwap(nil, r.next)
	return r.next
}

// runStage runs a link until ctx ends or another stage is due, and returns that once the link has stopped.
func runStage(ctx context.Context, link *engine.Link, succession *queue.Succession) (next queue.Stage) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() { link.Run(ctx) })
	return succession.Run(ctx)
}

func (r *runner) snapshot() engine.Snapshot {
	if r.next == nil {
		snap := r.failure
		snap.Counts = r.meter.Counts()
		return snap
	}
	return r.running.Load().Snapshot()
}

func (b *Bridge) fileLinks() []config.Link {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.config.Links
}

func (b *Bridge) knownLinks() []config.Link {
	b.mu.Lock()
	defer b.mu.Unlock()
	links := slices.Clone(b.config.Links)
	for _, r := range b.links {
		links = append(links, r.link)
	}
	return links
}
