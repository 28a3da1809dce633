package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// auditPatience is how long a new holder of the lease waits for the first audit, which alone can tell
// that a binding was deleted while the link was stopped.
const auditPatience = 2 * time.Second

// listing is the buffer's bindings as the source's management API shows them.
type listing struct {
	at       time.Time // when it was asked for
	bindings map[amqp091.Binding]bool
	err      error
}

// audit lists the buffer's bindings until ctx ends.
func (b *binder) audit(ctx context.Context) {
	from := b.link.From
	api := management.New(b.network.Dialer, from.Cluster)
	api.Poll(ctx, rebindPeriod, func() {
		l := listing{at: time.Now(), bindings: map[amqp091.Binding]bool{}}
		var listed []management.Binding
		listed, l.err = api.QueueBindings(ctx, from.VHost, b.name)
		for _, binding := range listed {
			l.bindings[amqp091.NewBinding(binding.Source, binding.Key, amqp091.Table(binding.Arguments.Matching()))] = true
		}
		b.listing.Store(&l)
		b.wake.Send()
	})
}

// review takes in the latest listing, and reports whether listings can be relied on to show a loss.
func (b *binder) review() (audited bool) {
	l := b.listing.Load()
	if l == nil || l.err != nil {
		return false
	}
	if l.at.After(b.reviewed) {
		b.reviewed = l.at
		if restored := b.held.audit(l.at, l.bindings); len(restored) > 0 {
			b.exchange.replaced = true // that is one way to lose them
			b.journal.Gap(fmt.Sprintf("%d of the buffer's bindings had been deleted, such as that for key %q, and are bound again; "+
				"what was published for them in between is not forwarded", len(restored), restored[0].Key), 0)
		}
	}
	return true
}
