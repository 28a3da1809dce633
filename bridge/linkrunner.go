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
	"github.com/wanbridge/wanbridge/internal/rabbitmq/rename"
)

// linkRunner runs one link through all its restarts, and keeps its counts and notices across them.
type linkRunner struct {
	link        config.Link
	formerOwner string // the name of the link that had this one's name, if any
	log         *engine.Log
	meter       *engine.Meter
	task        task

	next     *engine.Link                // for the latest configuration; nil if that cannot run
	running  atomic.Pointer[engine.Link] // next, once the one before it has stopped
	takeover *rename.Takeover            // that next belongs to
	failure  engine.Snapshot             // why next is nil
}

func (b *Bridge) newLinkRunner(link config.Link) *linkRunner {
	meter := engine.NewMeter(b.metrics.confirms.WithLabelValues(link.ID).Observe)
	return &linkRunner{meter: meter, log: engine.NewLog(b.log.With("link", link.ID), meter)}
}

// updateInPlace applies a configuration in which at most the rate limit has changed. It returns false for any
// other, which needs a restart.
func (r *linkRunner) updateInPlace(t trackedLink) bool {
	link, same := t.link, r.link
	same.RateLimit = link.RateLimit
	if r.next == nil || r.formerOwner != t.formerOwnerName() || !reflect.DeepEqual(same, link) {
		return false
	}
	if link.RateLimit != r.link.RateLimit {
		r.next.SetRateLimit(link.RateLimit)
	}
	r.link = link
	return true
}

// prepare builds the engine for a configuration, and returns the function that runs it through the phases of a rename.
func (r *linkRunner) prepare(t trackedLink, b *Bridge) func(context.Context) {
	r.link, r.formerOwner = t.link, t.formerOwnerName()
	taken := func(name string) bool { // by another link in this one's vhost
		b.mu.Lock()
		defer b.mu.Unlock()
		return name != t.link.Name && b.hasLink(name, t.link.ControlEnd())
	}
	p := plan.For(t.link)
	takeover := rename.New(t.link, rename.Options{
		FormerLinks: t.formers, FormerOwner: t.formerOwner, NameInUse: taken, Pause: t.pause, PauseNote: t.pauseNote, Resume: t.resume,
		Buffered: p.Buffered, SourceQueue: p.SourceQueue,
	})
	r.takeover = takeover
	next := r.build(b, takeover)
	return func(ctx context.Context) {
		for next != nil {
			b.mu.Lock() // two engines share the meter, so no status may be reading the one while the other starts
			r.running.Store(next)
			b.mu.Unlock()
			runPhase(ctx, next, takeover)
			b.mu.Lock()
			if next = nil; ctx.Err() == nil { // otherwise the link has been stopped, or has a newer configuration
				next = r.build(b, takeover)
			}
			b.mu.Unlock()
		}
	}
}

// build makes the engine for the takeover's next phase, or returns nil. The bridge's lock is held.
func (r *linkRunner) build(b *Bridge, takeover *rename.Takeover) *engine.Link {
	file := func() []config.Link { return b.currentConfig().Links }
	site := plan.Site{Network: b.network(b.config.Site), Names: b.names, Events: b.events, File: file, Known: b.knownLinks, Reluctant: b.reluctant.Load}
	spec, err := plan.Spec(site, takeover, r.log)
	if r.next = nil; err != nil {
		r.failure = engine.Snapshot{Condition: engine.Condition{State: engine.Down, Reason: err.Error()}, Since: time.Now()}
		r.log.Notice("the link cannot start: " + err.Error())
		return nil
	}
	spec.Link.RateLimit = r.link.RateLimit // which may have changed since the first phase
	spec.Memory = b.memory.budgetOf(r.link)
	spec.Auditor = b.audit.auditor(r.link, r.log)
	r.next = engine.New(spec)
	r.running.CompareAndSwap(nil, r.next)
	return r.next
}

// runPhase runs a link until ctx ends or another phase of its takeover is due, and returns once the link has stopped.
func runPhase(ctx context.Context, link *engine.Link, takeover *rename.Takeover) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() { link.Run(ctx) })
	takeover.Run(ctx)
}

// snapshot needs the bridge's lock.
func (r *linkRunner) snapshot() engine.Snapshot {
	last := engine.Snapshot{}
	if running := r.running.Load(); running != nil {
		last = running.Snapshot()
	} else {
		last.Counts = r.meter.Counts()
	}
	if r.next != nil {
		return last
	}
	snap := r.failure
	snap.Counts, snap.Held, snap.HeldBytes = last.Counts, last.Held, last.HeldBytes // the last engine may still be stopping
	return snap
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
