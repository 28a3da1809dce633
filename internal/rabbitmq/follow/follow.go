// Package follow works out what a link's buffer must be bound for, so that only what the
// destination exchange can route crosses the WAN.
package follow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// period leaves two of the three seconds in which a new binding takes effect to the list and the round trips.
	period = time.Second
	// namePeriod is how often the destination is asked for its name, which hardly ever changes.
	namePeriod = time.Minute
)

// Follower follows the bindings of a link's destination. Any goroutine may use it.
type Follower struct {
	api       *management.Client
	returning func() []string
	hop       hop // Run's
	namedAt   time.Time

	mu     sync.Mutex
	memory memory
	state  State
}

// State says how far the bindings can be trusted.
type State struct {
	Listed bool      // the API has answered at least once
	Err    error     // why it does not now
	Since  time.Time // when Err began
}

// New returns a follower for a link whose source reports the given cluster name. Returning names the
// destination's queues that only lead back to the source, and whose bindings are therefore left out.
func New(link config.Link, dialer *dial.Dialer, source string, returning func() []string) *Follower {
	return &Follower{
		api:       management.New(dialer, link.To.Cluster),
		returning: returning,
		hop:       hop{link: link, source: source},
		memory:    memory{},
	}
}

// Inherit adds a binding that was made earlier. It is kept until the destination has been seen without it.
func (f *Follower) Inherit(b amqp091.Binding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.Exchange == f.hop.link.From.Name {
		f.memory[b] = time.Time{}
	}
}

// Bindings returns the last known bindings.
func (f *Follower) Bindings() ([]amqp091.Binding, State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.memory)), f.state
}

// Run reads the destination until ctx ends, and calls changed when Bindings has something new to say.
func (f *Follower) Run(ctx context.Context, changed func()) {
	f.api.Poll(ctx, period, func() {
		listed, err := f.list(ctx)
		if ctx.Err() == nil && f.update(time.Now(), listed, err) {
			changed()
		}
	})
}

func (f *Follower) update(now time.Time, listed []amqp091.Binding, err error) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	was := f.state
	if err == nil {
		f.state = State{Listed: true}
		return f.memory.list(now, listed, f.hop.link.StallTimeout) || !was.Listed || was.Err != nil
	}
	f.memory.doubt()
	if f.state.Err = err; was.Err == nil {
		f.state.Since = now
	}
	return was.Err == nil
}

func (f *Follower) list(ctx context.Context) (copies []amqp091.Binding, err error) {
	if time.Since(f.namedAt) > namePeriod {
		if f.hop.destination, err = f.api.ClusterName(ctx); err != nil {
			return nil, err
		}
		f.namedAt = time.Now()
	}
	to := f.hop.link.To
	bindings, err := f.api.ExchangeBindings(ctx, to.VHost, to.Name)
	if err == nil && len(bindings) == 0 {
		_, err = f.api.Exchange(ctx, to.VHost, to.Name) // one that is missing lists no bindings either
	}
	if err != nil {
		return nil, err
	}
	returning := f.returning()
	for _, b := range bindings {
		if b.DestinationType == "queue" && slices.Contains(returning, b.Destination) {
			continue
		}
		if copied, needed := f.hop.copy(b); needed {
			copies = append(copies, copied)
		}
	}
	return copies, nil
}
