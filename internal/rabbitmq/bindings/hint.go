package bindings

import (
	"context"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// A client that binds a reply queue calls at once, so its binding races its request to the other site. The
// binding wins only if it waits for nothing: not for a listing, nor for the record, nor for the binding before it.

const (
	eventsTopic = "events"
	// maxHints bounds the bindings that rest on events alone, which add up while the management API fails.
	maxHints = 2000
	// maxPipelined bounds the bindings that events make between two rounds, one at a time. A round makes any more side by side.
	maxPipelined = 256
	// recordDelay is how long a binding that an event made stays unrecorded, so that one write serves many.
	recordDelay = 250 * time.Millisecond
)

// hear acts on the destination's events until ctx ends.
func (r *reconciler) hear(ctx context.Context) {
	var roundDue <-chan time.Time
	for {
		select {
		case <-roundDue:
			roundDue = nil
			r.binder.wake.Send()
		case event := <-r.events.Events:
			b, isNew := r.follower.hint(time.Now(), *event)
			switch pipeline := r.binder.pipeline.Load(); {
			case !isNew:
			case pipeline == nil || !r.follower.notePipelined(b) || pipeline.Bind(r.buffer, b) != nil:
				r.binder.wake.Send()
			case roundDue == nil:
				roundDue = time.After(recordDelay)
			}
		case <-ctx.Done():
			return
		}
	}
}

// hint takes in an event, and returns the binding that it adds, if any. Where an event does not
// tell all, it has the bindings listed. It never removes a binding, or shortens its time.
func (f *follower) hint(now time.Time, event eventexchange.Event) (b amqp091.Binding, isNew bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.copied.returnBuffers, event.Queue) {
		return b, false
	}
	b, _ = f.copier.copy(management.Binding{Key: event.Key})
	if !event.PlainCreated || !f.state.listed || !b.Valid() || f.hints >= maxHints {
		f.listNow.Send()
		return b, false
	}
	f.hints++
	f.last = append(f.last, b) // a listing that is under way may lack it
	if _, known := f.keepUntil[b]; known {
		return b, false
	}
	f.keepUntil[b] = now.Add(linger)
	return b, true
}

// notePipelined reports whether hear may send a binding, and if so keeps it for adoptHinted.
func (f *follower) notePipelined(b amqp091.Binding) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.hinted) >= maxPipelined {
		return false
	}
	f.hinted = append(f.hinted, b)
	return true
}

// adoptHinted puts in the set what hear may have bound. It is then recorded and removed like any binding,
// even if the destination has lost it again by now. It reports whether there was any.
func (r *reconciler) adoptHinted() bool {
	f := r.follower
	f.mu.Lock()
	hinted := f.hinted
	f.hinted = nil
	f.mu.Unlock()
	for _, b := range hinted {
		if r.set[b] == nil {
			r.set[b], r.dirty = &bindingState{neverBound: true}, true // a broker that refuses to unbind it has refused to bind it
		}
	}
	r.pipelined = r.pipelined || len(hinted) > 0
	return len(hinted) > 0
}

// prepareForEvents follows a round that ended with err. It lets hear bind only while rounds can.
func (r *reconciler) prepareForEvents(ctx context.Context, conn *amqp091.Conn, err error) {
	state := r.events.State()
	if r.link.To.Cluster.Events.VHost != "" { // the file counts on them
		r.control.SetConcern(eventsTopic, health.Bindings, state.Refusal)
	}
	if err != nil || !r.binder.pipeline.Load().OpenOn(conn) {
		r.binder.pipeline.Swap(nil).Close(ctx)
		if err == nil && state.Listening {
			r.binder.pipeline.Store(conn.BindPipeline(ctx))
		}
	}
}

// stopHearing follows run, and reports whether events may have made bindings that can still be recorded.
func (r *reconciler) stopHearing() (unrecorded bool) {
	if r.events == nil {
		return false
	}
	r.events.Close()
	r.control.SetConcern(eventsTopic, health.Bindings, nil)
	r.adoptHinted()
	return r.pipelined && r.dirty && r.recordErr == nil
}
