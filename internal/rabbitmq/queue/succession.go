package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Past is what the file and its reloads say about a link's names.
type Past struct {
	Formers []config.Link // the link as it was under other names, oldest first
	Leaver  *config.Link  // another link, which had this one's name
	// Taken reports whether another link of the file has a name in the same vhost.
	Taken func(name string) bool
	// Pause and Resume are done once, before the link first sends. They carry a pause between vhosts.
	Pause, Resume bool
}

// Stage is a step by which a link takes over what is stored under its former names. The zero value is
// the last step, and the only one of most links.
type Stage struct {
	interim  bool   // the link's name is not free yet, so its queues have another
	former   string // whose buffer is delivered before the link's source is read
	exchange string // that filled that buffer
	binds    bool   // the link's own buffer has got the bindings
	overlap  bool   // and had them before, so the former one's messages may have been sent
}

// drains reports whether the link reads a former buffer, whatever its own source is.
func (s Stage) drains() bool { return s.former != "" }

// Succession takes a link through its stages. The link is assembled anew for each, and the clean stop
// in between keeps order and repeats nothing. Each stage is derived from what the broker holds once
// the lease is taken, so any replica can carry on from any crash.
type Succession struct {
	link config.Link
	past Past

	restage chan Stage     // from Open to Run
	opened  chan *takeover // the same
	drain   atomic.Pointer[Source]

	// Open uses the rest, and Run while Open's connection lasts.
	stage   Stage
	known   atomic.Pointer[control.Lineage] // as last written, or as it would have been
	arrived bool                            // the link has been under its interim name
	looked  bool                            // for a buffer from when the link was of another kind, and found none
	standby bool
}

// NewSuccession returns the succession of a link, which need not have had another name.
func NewSuccession(link config.Link, past Past) *Succession {
	return &Succession{link: link, past: past, restage: make(chan Stage, 1), opened: make(chan *takeover, 1)}
}

// Link returns the link as it works in a stage. It drains a buffer as a link from an exchange.
func (s *Succession) Link(stage Stage) config.Link {
	link := s.link
	if stage.drains() && link.From.Kind != config.Exchange {
		link.From.Kind, link.From.Name, link.From.Declare = config.Exchange, stage.exchange, config.DeclareDefault
		link.OnDemand = false
	}
	return link
}

// ControlQueues returns the link's home for a stage. The home of the stage before is no longer in use.
func (s *Succession) ControlQueues(stage Stage, network amqp091.Network, journal engine.Journal) *control.ControlQueues {
	select {
	case <-s.restage:
	default:
	}
	s.offer(nil)
	s.stage, s.arrived = stage, s.arrived || stage.interim
	link := s.Link(stage)
	if stage.interim {
		link.Name = control.InterimName(link.Name)
	}
	h := control.New(link, network, journal)
	if s.link.From.Declare != config.DeclareNothing {
		h.AroundOpen = func(ctx context.Context, conn *amqp091.Conn, claim, prepare func() error) error {
			return s.open(ctx, h, conn, claim, prepare)
		}
	}
	return h
}

// Run does the work of a takeover that needs no stop. It returns when the link must be assembled for
// another stage, or when ctx ends.
func (s *Succession) Run(ctx context.Context) Stage {
	for {
		select {
		case <-ctx.Done():
			return Stage{}
		case stage := <-s.restage:
			return stage
		case t := <-s.opened:
			if next, over := t.tend(ctx); over {
				return next
			}
		}
	}
}

// offer replaces the takeover that waits for Run.
func (s *Succession) offer(t *takeover) {
	select {
	case <-s.opened:
	default:
	}
	if t != nil {
		s.opened <- t
	}
}

// errRestage ends an attempt to open that has found the link assembled for another stage.
type errRestage struct{ stage Stage }

func (errRestage) Error() string { return "the link goes on to another stage of its takeover" }

// open is ControlQueues.Open's claim of the lease and preparation of the source, with the takeover around them.
func (s *Succession) open(ctx context.Context, h *control.ControlQueues, conn *amqp091.Conn, claim, prepare func() error) error {
	if s.standby && !backoff.Sleep(ctx, control.LikelyRetry) {
		return ctx.Err()
	}
	t := &takeover{Succession: s, control: h, lease: conn, stage: s.stage}
	defer t.disconnect()
	var err error
	if s.past.Leaver != nil {
		err = t.checkName(ctx) // the lease would be the leaver's for as long as it needs the name
	}
	if err == nil {
		err = claim()
	}
	if s.standby = false; err == nil {
		if err = t.begin(ctx); errors.Is(err, engine.ErrStandby) {
			s.standby = true
		}
	}
	if next, ok := errors.AsType[errRestage](err); ok {
		s.restage <- next.stage
		<-ctx.Done()
		return ctx.Err()
	}
	if err == nil {
		err = prepare()
	}
	if t.disconnect(); err == nil && t.unfinished() {
		done := *t
		s.offer(&done)
	}
	return err
}

func (s *Succession) notice(h *control.ControlQueues, format string, err error) {
	h.Journal.Notice(fmt.Sprintf(format, fault.Explain(err)))
}
