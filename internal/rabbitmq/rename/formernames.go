package rename

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// leftovers is what is stored under a link's name.
type leftovers struct {
	exist  bool // some queue or the pause marker does
	buffer bool
	paused bool
	parked bool // the parked queue holds messages
	hidden bool // the user may not look at some queue
}

// vacant reports whether a link could use the name without getting another's messages or pause.
func (l leftovers) vacant() bool { return !l.buffer && !l.paused && !l.parked }

func findLeftovers(ctx context.Context, conn *amqp091.Conn, name string) (l leftovers, err error) {
	buffer, parked, pause := control.BufferQueue(name), control.ParkedQueue(name), control.PauseQueue(name)
	for _, queue := range []string{buffer, parked, pause} {
		switch state, err := conn.Queue(ctx, queue); {
		case err == nil:
			l.exist, l.buffer = true, l.buffer || queue == buffer
			l.parked = l.parked || queue == parked && state.Messages > 0
			l.paused = queue == pause && state.Messages > 0
		case amqp091.IsAccessRefused(err):
			l.hidden = true
		case !amqp091.IsNotFound(err):
			return l, err
		}
	}
	marked, err := control.HasMarker(ctx, conn, control.PausedMarker(name))
	l.exist, l.paused = l.exist || marked, l.paused || marked
	return l, err
}

// checkOwnName sends the link to its interim name while another link's messages or pause are under its own.
func (a *attempt) checkOwnName(ctx context.Context) error {
	if err := a.connect(ctx); err != nil || a.phase.interim {
		return err
	}
	found, err := control.ReadLineage(ctx, a.conn, a.own)
	switch owner := a.options.FormerOwner; {
	case err != nil:
		return err
	case owner != nil && !found.Excludes(a.own, *owner):
		a.displaced = control.LinkSignature(*owner)
	case found != nil && found.Holder() != a.own && !found.Matches(a.link):
		a.displaced = found.Holder()
	default:
		return nil
	}
	left, err := findLeftovers(ctx, a.conn, a.own)
	if err != nil || left.vacant() {
		return err
	}
	a.control.Reporter.Notice(fmt.Sprintf("the link's queues are named %q until another link has taken over what it left under this name",
		control.BufferQueue(control.InterimName(a.own))))
	return a.restartIn(phase{interim: true})
}

// leaseFormerNames takes the leases of the former names, which keeps a replica with the old file on standby.
func (a *attempt) leaseFormerNames(ctx context.Context) error {
	for _, name := range a.names {
		if name == a.own || slices.Contains(a.leased, name) {
			continue
		}
		left, err := a.ownLeftovers(ctx, name)
		if err != nil {
			return err
		}
		if left.vacant() && a.options.NameInUse(name) || !left.exist && !a.link.Ordered {
			continue
		}
		switch err := a.takeLease(ctx, name, left.buffer); {
		case amqp091.IsAccessRefused(err) && !left.buffer && !left.paused && (!left.hidden || !a.options.Buffered):
			a.notice("the link cannot take over from its former name, so a replica with the old file would work beside this one", err)
			continue
		case err != nil:
			return fmt.Errorf("take over from the former name %q: %w", name, err)
		}
		// The lease's last holder may have worked until now, so look again.
		if left, err = a.ownLeftovers(ctx, name); err != nil {
			return err
		}
		if a.leased = append(a.leased, name); left.exist {
			a.withQueues = append(a.withQueues, name)
		}
	}
	return nil
}

// ownLeftovers is what this link left under a former name. That is nothing if another link has moved in since.
func (a *attempt) ownLeftovers(ctx context.Context, name string) (leftovers, error) {
	left, err := findLeftovers(ctx, a.conn, name)
	if err != nil || !a.options.NameInUse(name) {
		return left, err
	}
	found, err := control.ReadLineage(ctx, a.conn, name)
	if found.Excludes(name, a.linkNamed(name)) || found != nil && found.Displaced == control.LinkSignature(a.link) {
		return leftovers{}, err
	}
	return left, err
}

// takeLease takes a name's lease. With a buffer it takes the binding lease too, which is all that an unordered link holds.
func (a *attempt) takeLease(ctx context.Context, name string, hasBuffer bool) error {
	err := control.TryLease(ctx, a.lease, a.linkNamed(name))
	if err == nil && hasBuffer {
		_, err = control.Lock(ctx, a.lease, control.BindingLeaseQueue(name), engine.ErrStandby)
	}
	if errors.Is(err, control.ErrNameInUse) {
		return engine.ErrStandby // the file has changed the destination too, or only its cluster's name
	}
	return err
}

// linkNamed returns the link as it was under a name.
func (a *attempt) linkNamed(name string) config.Link {
	for _, former := range a.options.FormerLinks {
		if former.Name == name {
			return former
		}
	}
	link := a.link
	link.Name = name
	return link
}

// carryPause pauses the link under its new name before it lifts the pause of a former one.
func (a *attempt) carryPause(ctx context.Context) (carried bool, err error) {
	for _, name := range a.withQueues {
		former := a.pauseSwitch(a.linkNamed(name))
		paused, err := former.IsPaused(ctx)
		if err == nil && !paused {
			continue
		}
		if err == nil {
			err = a.pauseOwn(ctx, former.Note(ctx))
		}
		if err == nil {
			_, err = former.Resume(ctx)
		}
		if err != nil {
			return false, fault.With(fmt.Errorf("carry the pause over from queue %q: %w", control.PauseQueue(name), err),
				cmp.Or(fault.Remedy(amqp091.WithPermissionRemedy(err, "read")), "The link does not send until it has."))
		}
		carried = true
	}
	return carried, nil
}

// carryPauseFromFormerSource does what Options.Pause or Options.Resume asks, and restarts the link so that it sees the result.
func (a *attempt) carryPauseFromFormerSource(ctx context.Context) error {
	err := a.connect(ctx)
	if err == nil && a.options.Pause {
		err = a.pauseOwn(ctx, a.options.PauseNote)
	} else if err == nil {
		_, err = a.pauseSwitch(a.control.Link).Resume(ctx)
	}
	if err != nil {
		return fmt.Errorf("carry the pause over from the former source: %w", err)
	}
	a.takeover.options.Pause, a.takeover.options.Resume = false, false
	return a.restartIn(a.phase)
}

func (a *attempt) pauseOwn(ctx context.Context, note health.PauseNote) error {
	own := a.pauseSwitch(a.control.Link).WithNote(note)
	_, err := own.Pause(ctx)
	if err == nil {
		_ = own.StoreNote(ctx) // the rename must not wait for it
	}
	return err
}

func (a *attempt) pauseSwitch(link config.Link) control.PauseSwitch {
	return control.NewPauseSwitch(link, a.control.Network, a.conn)
}
