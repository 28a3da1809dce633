// Package rename has a link take over what is stored at its source under its former names: the buffers with their
// bindings, the parked messages and the pause. It does the same for a buffer from when the link read an exchange.
package rename

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Options are what the file and its reloads say about a link.
type Options struct {
	// FormerLinks are the link as it was under other names, oldest first.
	FormerLinks []config.Link
	// FormerOwner is another link, which had this link's name. It may be nil.
	FormerOwner *config.Link
	// NameInUse reports whether another link of the file has a name in the same vhost.
	NameInUse func(name string) bool
	// Pause and Resume are done once, before the link first sends. They carry a pause between vhosts.
	Pause, Resume bool
	PauseNote     health.PauseNote
	// Buffered is set where the link reads an exchange through a buffer of its own.
	Buffered bool
	// SourceQueue is the queue that the link consumes, if any.
	SourceQueue string
}

// phase is the way in which a link runs for a part of its takeover. The zero value is the last phase, and
// the only one of most links.
type phase struct {
	interim  bool   // the link's name is not free yet, so its queues have the interim name
	former   string // the name whose buffer is delivered before the link's source is read
	exchange string // which filled that buffer, if the link now reads something else
	switched bool   // the bindings have moved to the link's own buffer
	overlap  bool   // both buffers were bound for a while, so the former one's messages may have been sent
}

// drains reports whether the link reads a former buffer in place of its own source.
func (p phase) drains() bool { return p.former != "" }

// Takeover takes a link through its phases. The link's engine is built anew for each, and the clean stop in between
// keeps order and repeats nothing. The phase is worked out from what the broker holds once the lease is taken, so
// any replica can carry on after any crash.
//
// For each phase, call NextPhase and Source to build the engine, and then Run beside it.
type Takeover struct {
	link    config.Link
	options Options
	next    phase // from Run to NextPhase

	opened  chan *attempt                   // from open to Run
	source  atomic.Pointer[queue.Source]    // which drains the former buffer
	lineage atomic.Pointer[control.Lineage] // as last written, or as it would have been
	busy    atomic.Bool                     // see Busy

	// Once the engine runs, only open uses the rest.
	phase       phase
	wasInterim  bool // the link has run under its interim name
	noOldBuffer bool // there is no buffer from when the link read an exchange
	standby     bool // another replica had a former name's lease at the last try
}

// New returns the takeover of a link, which need not have had another name.
func New(link config.Link, options Options) *Takeover {
	return &Takeover{link: link, options: options, opened: make(chan *attempt, 1)}
}

// NextPhase returns the link as it runs in the phase that is due, and its control queues. The engine of the
// phase before must have stopped.
func (t *Takeover) NextPhase(newQueues func(config.Link) *control.ControlQueues) (config.Link, *control.ControlQueues) {
	t.dropOpened()
	t.phase, t.wasInterim = t.next, t.wasInterim || t.next.interim
	link := t.link
	if t.phase.drains() && !t.options.Buffered { // any link drains a buffer as a link from an exchange does
		link.From.Kind, link.From.Name, link.From.Declare = config.Exchange, t.phase.exchange, config.DeclareDefault
		link.OnDemand = false
	}
	stored := link
	if t.phase.interim {
		stored.Name = control.InterimName(link.Name)
	}
	queues := newQueues(stored)
	if from := t.link.From; from.Declare != config.DeclareNothing && from.Kind != config.AMQP10Address {
		queues.AroundOpen = func(ctx context.Context, lease *amqp091.Conn, takeLease, prepare func() error) error {
			return t.open(ctx, newAttempt(t, queues, lease), takeLease, prepare)
		}
	}
	return link, queues
}

// Source returns the link's own source, or makes it deliver a former buffer if the phase is for that.
func (t *Takeover) Source(source *queue.Source) engine.Source {
	if !t.phase.drains() {
		return source
	}
	former := queue.FormerBuffer{Link: t.phase.former, Switched: t.phase.switched, MaybeSent: t.phase.overlap}
	if !t.options.Buffered {
		former.Next = t.options.SourceQueue
	}
	t.source.Store(source)
	return source.Drain(former)
}

// Run does the work that needs no stop of the link. It returns when another phase is due, or when ctx ends.
func (t *Takeover) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-t.opened:
			if a.restart || a.runBesideLink(ctx) {
				t.next = a.next
				return
			}
		}
	}
}

// Busy reports whether the holder of the lease has yet to deliver or remove what a former name has left.
func (t *Takeover) Busy() bool { return t.busy.Load() }

// open has an attempt do its work between the taking of the link's lease and the preparation of its source.
func (t *Takeover) open(ctx context.Context, a *attempt, takeLease, prepare func() error) (err error) {
	if t.standby && !backoff.Sleep(ctx, control.LikelyRetry) {
		return ctx.Err()
	}
	if t.standby = false; t.options.FormerOwner != nil {
		err = a.checkOwnName(ctx) // first, since the former owner holds the lease for as long as it needs the name
	}
	if err == nil {
		err = takeLease()
	}
	if err == nil {
		err = a.takeOver(ctx)
		t.standby = errors.Is(err, engine.ErrStandby)
	}
	if err == nil {
		err = prepare()
	}
	a.disconnect()
	restart := a.restart
	workLeft := restart || err == nil && a.hasWorkLeft()
	if t.busy.Store(workLeft); workLeft {
		t.dropOpened()
		t.opened <- a
	}
	if restart {
		<-ctx.Done() // Run's caller stops the link, which has not failed
		return ctx.Err()
	}
	return err
}

// dropOpened discards an attempt that Run has not picked up.
func (t *Takeover) dropOpened() {
	select {
	case <-t.opened:
	default:
	}
}
