package control

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// purgeConfirmTime is how long the witness must outlive the pause queue's message to show a purge. Each
// quorum queue checks `expires` on a tick of its own, every 5 s.
const purgeConfirmTime = 7 * time.Second

// pauseWatch follows a link's PauseSwitch, and repairs it. Each look for something missing is an error in
// the broker's log, so a running link looks at the UnpausedMarker, which a pause deletes, and not for the PausedMarker.
type pauseWatch struct {
	queues      *ControlQueues
	queue       watchedQueue
	paused      bool
	messageOnly bool // the link may not set markers, so the message is all there is

	emptySince time.Time // of the pause queue, while paused
	restoreDue time.Time // of the next attempt to put a lost message back
	noWitness  bool      // the witness queue was missing or closed to the user at the last look
	renewal    pauseRenewal
	note       noteWatch
}

// look follows the switch. A brief look takes an empty pause queue to mean that a running link is not paused.
func (w *pauseWatch) look(ctx context.Context, conn *amqp091.Conn, brief bool) error {
	s := NewPauseSwitch(w.queues.Link, w.queues.Network, conn)
	if err := w.follow(ctx, s, brief); err != nil {
		return err
	}
	return w.note.look(ctx, s, w.queues.now(), w.paused && !w.messageOnly)
}

func (w *pauseWatch) follow(ctx context.Context, s PauseSwitch, brief bool) error {
	if w.paused && !w.messageOnly {
		return w.whilePaused(ctx, s)
	}
	if _, err := w.queues.measure(ctx, s.conn, &w.queue, 0); err != nil {
		return err
	}
	if w.messageOnly {
		return w.followMessage(ctx, s)
	}
	return w.whileRunning(ctx, s, brief)
}

func (w *pauseWatch) whileRunning(ctx context.Context, s PauseSwitch, brief bool) (err error) {
	unpaused := UnpausedMarker(s.link.Name)
	if w.queue.depth == 0 && w.queue.looks > 1 && !w.queue.wasMissing {
		if brief {
			return nil
		}
		if undisturbed, err := HasMarker(ctx, s.conn, unpaused); undisturbed || err != nil {
			return err
		}
	}
	// This marker is set before the other is looked for, so a pause that comes in between deletes it again.
	if err := SetMarker(ctx, s.conn, unpaused); amqp091.IsAccessRefused(err) {
		w.queues.Reporter.Notice(fmt.Sprintf("a policy that discards messages could end a pause: %s", fault.Explain(err)))
		w.messageOnly = true
		return w.followMessage(ctx, s)
	} else if err != nil {
		return err
	}
	marked, err := HasMarker(ctx, s.conn, PausedMarker(s.link.Name))
	switch {
	case marked:
		w.begin()
		return amqp091.IgnoreChannelError(ClearMarkers(ctx, s.conn, unpaused))
	case err != nil || w.queue.depth == 0:
		return err
	}
	ordered, err := w.takeOrder(ctx, s)
	if !ordered || err != nil {
		return err
	}
	w.begin()
	return s.renew(ctx)
}

func (w *pauseWatch) begin() {
	w.paused, w.emptySince, w.restoreDue, w.noWitness = true, time.Time{}, time.Time{}, false
}

// takeOrder sets the marker for a message that someone has put in the pause queue. It removes restored messages,
// which are left from a pause that has ended.
func (w *pauseWatch) takeOrder(ctx context.Context, s PauseSwitch) (ordered bool, err error) {
	ch, err := s.conn.OpenChannel(ctx)
	if err != nil {
		return false, err
	}
	defer func() { _ = s.conn.Guard(ctx, ch.Close) }() // which puts the order back
	for range w.queue.depth {
		message, found, err := s.conn.Get(ctx, ch, s.queue())
		switch {
		case amqp091.IsAccessRefused(err), found && message.Type != restoredType:
			return true, s.mark(ctx)
		case !found:
			return false, amqp091.IgnoreChannelError(err)
		}
		if err := message.Ack(false); err != nil {
			return false, err
		}
	}
	// The replica that wrote them, just as the link was resumed, also left a witness.
	return false, amqp091.IgnoreChannelError(DeleteQueues(ctx, s.conn, s.witness()))
}

func (w *pauseWatch) whilePaused(ctx context.Context, s PauseSwitch) error {
	marked, err := HasMarker(ctx, s.conn, PausedMarker(s.link.Name))
	if err != nil {
		return err
	}
	if !marked {
		w.paused, w.queue.looks = false, 0
		return w.follow(ctx, s, false)
	}
	queue, err := s.conn.Queue(ctx, s.queue())
	if amqp091.IgnoreChannelError(err) != nil {
		return err
	}
	state := pauseState{orders: queue.Messages, missing: err != nil, marked: true}
	if state.orders == 0 || !w.noWitness { // the look also keeps a classic witness from expiring
		witness, err := s.conn.Queue(ctx, s.witness())
		if amqp091.IgnoreChannelError(err) != nil {
			return err
		}
		state.witnessed, w.noWitness = witness.Messages > 0, err != nil
	}
	switch {
	case state.orders > 0:
		w.emptySince, w.restoreDue = time.Time{}, time.Time{}
	case state.purged():
		return w.confirmPurge(ctx, s)
	case w.queues.now().After(w.restoreDue):
		w.queues.Reporter.Notice(fmt.Sprintf("queue %q has lost its message, as under a policy that discards; "+
			"the link stays paused until `wanbridge resume %s`", s.queue(), s.link.ID))
		w.begin()
		w.restoreDue = w.queues.now().Add(MissingQueuePeriod) // unless the message is seen to last
		return amqp091.IgnoreChannelError(s.restore(ctx))
	default:
		w.emptySince = time.Time{}
	}
	return nil
}

// confirmPurge ends a pause whose queue has been purged. A quorum queue also looks empty while it has no leader.
func (w *pauseWatch) confirmPurge(ctx context.Context, s PauseSwitch) error {
	if w.emptySince.IsZero() {
		w.emptySince = w.queues.now()
	}
	if w.queues.now().Sub(w.emptySince) < purgeConfirmTime {
		return nil
	}
	w.emptySince = time.Time{}
	if _, found, err := Peek(ctx, s.conn, s.queue()); found || amqp091.IgnoreChannelError(err) != nil {
		return err
	}
	// A depth can still count a message that has expired, which a get drops.
	if _, found, err := Peek(ctx, s.conn, s.witness()); !found && !amqp091.IsAccessRefused(err) {
		return amqp091.IgnoreChannelError(err)
	}
	if err := s.unmark(ctx); err != nil {
		return amqp091.IgnoreChannelError(err)
	}
	w.paused = false
	return nil
}

// followMessage follows a pause that is only a message. An empty look ends it only if a get agrees, and the
// next look too, since a quorum queue looks empty without a leader, and any queue during another replica's get.
func (w *pauseWatch) followMessage(ctx context.Context, s PauseSwitch) error {
	switch {
	case w.queue.depth > 0:
		w.begin()
		if !w.queues.standby.Load() {
			w.renewal.renew(ctx, s)
		}
	case !w.paused:
		w.renewal.close()
	case w.emptySince.IsZero():
		w.emptySince = w.queues.now()
	case w.queue.wasMissing:
		w.paused = false
		w.queues.Reporter.Notice(fmt.Sprintf("the pause has ended because queue %q was deleted", s.queue()))
	default:
		_, found, err := Peek(ctx, s.conn, s.queue())
		if amqp091.IgnoreChannelError(err) != nil {
			return err
		}
		w.paused = found
	}
	return nil
}
