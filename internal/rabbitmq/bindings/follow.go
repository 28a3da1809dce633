package bindings

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// followPeriod leaves two of the three seconds in which a new binding takes effect to the listing and the round trips.
	followPeriod = time.Second
	// namePeriod is how often the destination is asked for its cluster name, which hardly ever changes.
	namePeriod = time.Minute
	// linger outlasts a client's reconnect, in which its exclusive queue and bindings are briefly gone.
	// It counts from the first listing that lacks a binding, since the one before may be long ago.
	linger = 3 * time.Second
)

// follower copies the bindings of the destination exchange, so that only what that exchange can route
// crosses the WAN. Any goroutine may use it.
type follower struct {
	link          config.Link
	dialer        *dial.Dialer
	returnBuffers func() []string
	listNow       wake.Signal
	namedAt       time.Time // only run's goroutine uses it

	mu sync.Mutex
	// Only run's goroutine changes these two, so it reads them without the lock.
	copier bindingCopier
	copied copiedListing
	// keepUntil has the last known bindings, each with the time until which it is kept even if it is not listed.
	// The zero time stands for stall_timeout after the next listing. Only a listing ever removes a binding.
	keepUntil map[amqp091.Binding]time.Time
	last      []amqp091.Binding // the latest listing, and what events have told of since
	hints     int               // how many those are
	hinted    []amqp091.Binding // sent on events, and not yet in the reconciler's set
	state     followState
}

// copiedListing is a listing with the copies made of it, which hold until it or the return buffers change.
type copiedListing struct {
	first         *management.Binding // the API gives the same slice for as long as its reply is the same
	destination   string
	returnBuffers []string
	copies        []amqp091.Binding
}

// followState says how far the followed bindings can be trusted.
type followState struct {
	listed       bool  // the API has answered at least once
	err          error // why it does not now
	failingSince time.Time
}

func newFollower(link config.Link, dialer *dial.Dialer, sourceName string, returnBuffers func() []string) *follower {
	return &follower{
		link: link, dialer: dialer, returnBuffers: returnBuffers, listNow: wake.New(),
		copier: bindingCopier{link: link, source: sourceName}, keepUntil: map[amqp091.Binding]time.Time{},
	}
}

// inherit adds a binding that was made earlier. It is kept until the destination has been seen without it.
func (f *follower) inherit(b amqp091.Binding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.Exchange == f.link.From.Name {
		f.keepUntil[b] = time.Time{}
	}
}

// bindings returns the last known bindings.
func (f *follower) bindings() ([]amqp091.Binding, followState) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.keepUntil)), f.state
}

// run lists the destination's bindings until ctx ends, and calls changed when the bindings or their state have changed.
func (f *follower) run(ctx context.Context, changed func()) {
	management.New(f.dialer, f.link.To.Cluster).PollBindings(ctx, followPeriod, f.listNow, func(api management.Round) {
		listed, err := f.list(ctx, api)
		if ctx.Err() == nil && f.update(time.Now(), listed, err) {
			changed()
		}
	})
}

// update takes in a listing, or the failure to get one.
func (f *follower) update(now time.Time, listed []amqp091.Binding, err error) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	was := f.state
	if err != nil {
		for b := range f.keepUntil {
			f.keepUntil[b] = time.Time{} // a destination that was away may come back listing too few
		}
		if f.state.err = err; was.err == nil {
			f.state.failingSince = now
		}
		return was.err == nil
	}
	f.state = followState{listed: true}
	for b, until := range f.keepUntil {
		if until.IsZero() {
			f.keepUntil[b] = now.Add(f.link.StallTimeout)
		}
	}
	before := len(f.keepUntil)
	for _, b := range slices.Concat(f.last, listed) {
		if until := now.Add(linger); until.After(f.keepUntil[b]) {
			f.keepUntil[b] = until
		}
	}
	f.last, f.hints = slices.Clip(listed), 0
	most := len(f.keepUntil)
	maps.DeleteFunc(f.keepUntil, func(_ amqp091.Binding, until time.Time) bool { return !now.Before(until) })
	return most > before || len(f.keepUntil) < most || !was.listed || was.err != nil
}

// list returns the bindings that the buffer needs for those that the destination has now.
func (f *follower) list(ctx context.Context, api management.Round) (copies []amqp091.Binding, err error) {
	if minute := api.Since().Truncate(namePeriod); !minute.Equal(f.namedAt) { // in the same round for all links
		name, err := api.ClusterName(ctx)
		if err != nil {
			return nil, err
		}
		f.mu.Lock()
		f.copier.destination, f.namedAt = name, minute
		f.mu.Unlock()
	}
	to := f.link.To
	bindings, err := api.ExchangeBindings(ctx, to.VHost, to.Name)
	if err == nil && len(bindings) == 0 {
		_, err = api.Exchange(ctx, to.VHost, to.Name) // an exchange that is missing lists no bindings either
	}
	if err != nil {
		return nil, err
	}
	var first *management.Binding
	if len(bindings) > 0 {
		first = &bindings[0]
	}
	returnBuffers := f.returnBuffers()
	if c := f.copied; c.first == first && c.destination == f.copier.destination && slices.Equal(c.returnBuffers, returnBuffers) {
		return c.copies, nil
	}
	for _, b := range bindings {
		if b.DestinationType == "queue" && slices.Contains(returnBuffers, b.Destination) {
			continue
		}
		if copied, needed := f.copier.copy(b); needed {
			copies = append(copies, copied)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.copied = copiedListing{first, f.copier.destination, returnBuffers, copies}
	return copies, nil
}
