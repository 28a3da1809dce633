package bindings

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// firstListingWait is how long a new holder of the lease puts off binding the recorded bindings. Only a
// listing from before that can show that one was deleted while the link was stopped.
const firstListingWait = 2 * time.Second

// listing is the buffer's bindings as the source's management API shows them.
type listing struct {
	at       time.Time // it was asked for no earlier
	bindings map[amqp091.Binding]bool
	err      error
}

func (r *reconciler) canList() bool {
	return management.Available(r.link.From.Cluster) && !r.link.Draining
}

// pollListing lists the buffer's bindings until ctx ends.
func (r *reconciler) pollListing(ctx context.Context) {
	management.New(r.control.Network.Dialer, r.link.From.Cluster).PollBindings(ctx, rebindPeriod, nil, func(api management.Round) {
		l := listing{at: api.Since(), bindings: map[amqp091.Binding]bool{}}
		var listed []management.Binding
		listed, l.err = api.QueueBindings(ctx, r.link.From.VHost, r.buffer)
		for _, b := range listed {
			l.bindings[amqp091.NewBinding(b.Source, b.Key, amqp091.Table(b.MatchArguments()))] = true
		}
		r.listing.Store(&l)
		r.binder.wake.Send()
	})
}

func (r *reconciler) hasListing() bool {
	l := r.listing.Load()
	return l != nil && l.err == nil
}

// compareListing finds deleted bindings in the latest listing, and reports whether the API gave one.
func (r *reconciler) compareListing() (listed bool) {
	l := r.listing.Load()
	if l == nil || l.err != nil {
		return false
	}
	if l.at.After(r.comparedAt) {
		r.comparedAt = l.at
		if restored := r.set.compare(l.at, l.bindings); len(restored) > 0 {
			r.exchange.mayBeNew = true // deleting the exchange and declaring it again is one way to lose them
			r.control.Reporter.Gap(fmt.Sprintf("%d of the buffer's bindings had been deleted, such as that for key %q, and are bound again; "+
				"what was published for them in between is not forwarded", len(restored), restored[0].Key), 0)
		}
	}
	return true
}

// replaceLostRecord takes the latest listing's bindings from the source exchange in place of a record that was lost.
func (r *reconciler) replaceLostRecord() {
	if l := r.listing.Load(); r.recordLost && l != nil && l.err == nil {
		r.inherit(slices.DeleteFunc(slices.Collect(maps.Keys(l.bindings)), func(b amqp091.Binding) bool { return b.Exchange != r.link.From.Name }))
		r.recordLost = false
	}
}

// adoptUnrecorded finds the bindings that an earlier replica made on an event, and did not live to record.
func (r *reconciler) adoptUnrecorded() {
	if l := r.listing.Load(); !r.adopted && r.events != nil && l != nil && l.err == nil {
		r.adopted = true
		r.inherit(slices.DeleteFunc(slices.Collect(maps.Keys(l.bindings)), func(b amqp091.Binding) bool {
			return b.Exchange != r.link.From.Name || !strings.Contains(b.Arguments, siteKey)
		}))
	}
}
