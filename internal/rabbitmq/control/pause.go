package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// restoredType is the type property of a message that a replica has put in the pause queue. It repeats
// the marker, and so orders no pause once that is gone.
const restoredType = "wanbridge.pause.restored"

// nudgeTimeout gives up on a lease whose node is down.
const nudgeTimeout = 3 * time.Second

// takeOrderTime is far longer than a replica needs to set the marker for an order.
const takeOrderTime = time.Second

// PauseSwitch is where a link's pause is stored.
//
// A message in the pause queue orders a pause, and purging the queue ends it. A link that may declare nothing
// has only that. Any other also sets a marker, since a policy can discard the message. To tell a discard from a
// purge, an older message lies in a witness queue: a policy discards that one first, and a purge leaves it.
type PauseSwitch struct {
	link      config.Link
	conn      *amqp091.Conn      // never publishes
	connector *amqp091.Connector // for the connections that publish
	network   amqp091.Network
	note      health.PauseNote // to store with a pause
}

// NewPauseSwitch returns the switch of a link, on a connection to its source.
func NewPauseSwitch(link config.Link, network amqp091.Network, conn *amqp091.Conn) PauseSwitch {
	return PauseSwitch{link: link, conn: conn, connector: network.Source(link, "pause"), network: network}
}

func (s PauseSwitch) queue() string    { return PauseQueue(s.link.Name) }
func (s PauseSwitch) witness() string  { return WitnessQueue(s.link.Name) }
func (s PauseSwitch) mayDeclare() bool { return s.link.ControlEnd().Declare != config.DeclareNothing }

// Pause pauses the link, and reports whether it was running before.
func (s PauseSwitch) Pause(ctx context.Context) (changed bool, err error) {
	was, err := s.read(ctx)
	if err != nil {
		return false, err
	}
	switch {
	case was.missing && !s.mayDeclare():
		return false, fault.With(fmt.Errorf("there is no queue %q", s.queue()), "Ask the broker's owner to create it, or stop the sidecar instead.")
	case was.marked && was.orders == 0:
		return !was.paused(), s.restore(ctx)
	case was.marked || was.orders > 0 && !s.mayDeclare():
		return false, nil
	case was.missing:
		if err := Declare(ctx, s.conn, s.queue(), QueueArguments(s.link)); err != nil {
			return false, err
		}
	}
	s.storeWitness(ctx)
	unstored := s.put(ctx, s.queue(), "")
	if !s.mayDeclare() || amqp091.IsAccessRefused(unstored) {
		return unstored == nil, unstored
	}
	if err := s.mark(ctx); err != nil && (unstored != nil || !amqp091.IsAccessRefused(err)) {
		return false, errors.Join(unstored, err)
	}
	s.nudge(ctx)
	return was.orders == 0, nil
}

// nudge has the holder of the lease look at once. If it fails, an idle link finds the pause within idlePeriod.
func (s PauseSwitch) nudge(ctx context.Context) {
	if s.link.Ordered {
		ctx, cancel := context.WithTimeout(ctx, nudgeTimeout)
		defer cancel()
		_ = s.put(ctx, LeaseQueue(s.link.Name), "")
	}
}

// Resume ends the pause, and reports whether there was one.
func (s PauseSwitch) Resume(ctx context.Context) (changed bool, err error) {
	was, err := s.read(ctx)
	if err != nil {
		return false, err
	}
	if changed, err = s.end(ctx, was); err != nil || !s.mayDeclare() || was.marked == (was.orders > 0) {
		return changed, err
	}
	// A replica may be setting the marker for an order, which it holds meanwhile out of the purge's reach.
	if !backoff.Sleep(ctx, takeOrderTime) {
		return false, ctx.Err()
	}
	if was, err = s.read(ctx); err == nil && was.paused() {
		_, err = s.end(ctx, was)
	}
	return err == nil, err
}

// end removes what stores a pause. The purge comes first, or a replica would take the message for a new order.
func (s PauseSwitch) end(ctx context.Context, was pauseState) (changed bool, err error) {
	purged, err := Purge(ctx, s.conn, s.queue())
	if err != nil || !s.mayDeclare() {
		return purged > 0, err
	}
	// If the user may only purge, the replicas clear the marker, provided that the witness proves the purge.
	if err := s.unmark(ctx); err != nil && (!amqp091.IsAccessRefused(err) || was.marked && !was.witnessed) {
		return false, err
	}
	return purged > 0 || was.marked, nil
}

// pauseState is one look at a switch.
type pauseState struct {
	orders    int  // messages in the pause queue
	missing   bool // the pause queue does not exist
	marked    bool
	witnessed bool // the witness queue has its message
}

func (p pauseState) purged() bool { return p.marked && p.orders == 0 && !p.missing && p.witnessed }
func (p pauseState) paused() bool { return p.orders > 0 || p.marked && !p.purged() }

func (s PauseSwitch) read(ctx context.Context) (p pauseState, err error) {
	queue, err := s.conn.Queue(ctx, s.queue())
	if p.orders, p.missing = queue.Messages, amqp091.IsQueueAbsent(err); err != nil && !p.missing {
		return p, err
	}
	if !s.mayDeclare() {
		return p, nil
	}
	if p.marked, err = HasMarker(ctx, s.conn, PausedMarker(s.link.Name)); !p.marked {
		return p, err
	}
	witness, err := s.conn.Queue(ctx, s.witness())
	p.witnessed = witness.Messages > 0
	return p, amqp091.IgnoreChannelError(err)
}

// IsPaused reports whether the link is paused. It does not take a quorum queue without a leader for an empty one.
func (s PauseSwitch) IsPaused(ctx context.Context) (bool, error) {
	state, err := s.read(ctx)
	if err != nil || state.paused() || state.missing {
		return state.paused(), err
	}
	_, found, err := Peek(ctx, s.conn, s.queue())
	return found, amqp091.IgnoreChannelError(err)
}

// mark sets the marker, and then makes every replica look for it.
func (s PauseSwitch) mark(ctx context.Context) error {
	if err := setMarkerWith(ctx, s.conn, PausedMarker(s.link.Name), noteFields(s.note)); err != nil {
		return err
	}
	return ClearMarkers(ctx, s.conn, UnpausedMarker(s.link.Name))
}

func (s PauseSwitch) unmark(ctx context.Context) error {
	if err := ClearMarkers(ctx, s.conn, PausedMarker(s.link.Name)); err != nil {
		return err
	}
	if err := DeleteQueues(ctx, s.conn, s.witness()); err != nil {
		return err
	}
	return s.deleteNote(ctx)
}

// restore puts back what a marked pause has lost. A witness with no message in the pause queue would
// show a purge, so one message goes ahead of the witness, and another follows to outlive it.
func (s PauseSwitch) restore(ctx context.Context) error {
	if _, err := s.conn.Queue(ctx, s.queue()); amqp091.IsQueueAbsent(err) {
		if err := DeleteQueues(ctx, s.conn, s.witness()); err != nil {
			return err
		}
		if err := Declare(ctx, s.conn, s.queue(), QueueArguments(s.link)); err != nil {
			return err
		}
	}
	if s.put(ctx, s.queue(), restoredType) != nil {
		return ctx.Err() // the marker holds the pause without it
	}
	return s.renew(ctx)
}

// renew gives a pause that has its message a witness, and a message that is younger than that.
func (s PauseSwitch) renew(ctx context.Context) error {
	if s.storeWitness(ctx); s.put(ctx, s.queue(), restoredType) == nil {
		return nil
	}
	return amqp091.IgnoreChannelError(DeleteQueues(ctx, s.conn, s.witness()))
}

// storeWitness puts a message in the witness queue. It may fail, and then only
// `resume` ends the pause. It has a connection of its own, which a
// busy broker closes if it cannot form the queue in time.
func (s PauseSwitch) storeWitness(ctx context.Context) {
	if !s.mayDeclare() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, publish.StoreTimeout)
	defer cancel()
	conn, err := s.connector.Connect(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	if Declare(ctx, conn, s.witness(), QueueArguments(s.link)) != nil {
		return
	}
	// A get restarts the clock of `expires`, which must not run out for the pause queue first.
	if _, _, err := Peek(ctx, conn, s.queue()); err == nil {
		_ = s.put(ctx, s.witness(), "")
	}
}

// put publishes a message with no body, on a connection of its own. A broker with an alarm stops
// reading after a message's header frame, and this one is complete by then.
func (s PauseSwitch) put(ctx context.Context, queue, kind string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, publish.StoreTimeout, errors.New("the broker does not confirm it"))
	defer cancel()
	conn, err := s.connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.Call(ctx, func(ch *amqp.Channel) error {
		return amqp091.PublishAndConfirm(ch, "", queue, amqp.Publishing{Type: kind, DeliveryMode: amqp.Persistent})
	})
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("publish to queue %q: %w", queue, err); amqp091.IsAccessRefused(err) {
		return fault.With(err, "Grant the user write permission on amq.default.")
	}
	return fault.With(err, "Check the queue and the policies that apply to it.")
}

// pauseRenewal protects a pause that has no marker against a TTL or `expires`, for as long as a replica runs:
// at each look it replaces the message by a new one.
type pauseRenewal struct {
	conn *amqp091.Conn // publishes, so an alarm blocks it
	due  time.Time
}

// renew has no failure to report: the pause goes on as it was, and the next look finds a lost connection.
func (r *pauseRenewal) renew(ctx context.Context, s PauseSwitch) {
	if time.Now().Before(r.due) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, publish.StoreTimeout)
	defer cancel()
	if replaced, err := r.replace(ctx, s); err != nil || !replaced {
		r.close()
		r.due = time.Now().Add(MissingQueuePeriod)
	}
}

// replace adds a message and removes an older one. It reports false if that does not work on this queue.
func (r *pauseRenewal) replace(ctx context.Context, s PauseSwitch) (replaceable bool, err error) {
	if r.conn == nil {
		if r.conn, err = s.connector.Connect(ctx); err != nil {
			return false, err
		}
	}
	if queue, err := s.conn.Queue(ctx, s.queue()); err != nil || queue.Messages == 0 {
		return true, err
	}
	depth, err := r.add(ctx, s)
	if depth != 1 || err != nil {
		if depth > 1 {
			err = s.conn.Call(ctx, func(ch *amqp.Channel) error {
				_, _, err := ch.Get(s.queue(), true)
				return err
			})
		}
		return depth > 0, err
	}
	// Either the queue holds only one message, or a resume came just ahead of the new one and must not be undone.
	if depth, err = r.add(ctx, s); depth > 1 {
		_, err = Purge(ctx, s.conn, s.queue())
	}
	return false, err
}

// add publishes a message, and returns the queue's depth after that.
func (r *pauseRenewal) add(ctx context.Context, s PauseSwitch) (depth int, err error) {
	if r.conn.Blocked() != "" {
		return 0, nil // the message would arrive after the alarm, and so perhaps after a resume
	}
	if err := r.conn.Guard(ctx, func() error {
		ch, err := r.conn.Channel()
		if err != nil {
			return err
		}
		if err = amqp091.PublishAndConfirm(ch, "", s.queue(), amqp.Publishing{DeliveryMode: amqp.Persistent}); r.conn.Blocked() == "" {
			_ = ch.Close()
		}
		return err
	}); err != nil {
		return 0, err
	}
	queue, err := s.conn.Queue(ctx, s.queue())
	return queue.Messages, err
}

func (r *pauseRenewal) close() {
	if r.conn != nil {
		r.conn.Close()
	}
	*r = pauseRenewal{}
}
