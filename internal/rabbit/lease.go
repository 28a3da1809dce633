package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// Each failed try at the lease is an error in the broker's log, so a standby tries often only while
// there are signs that the holder has gone.
const (
	eagerTry  = 400 * time.Millisecond
	likelyTry = 1500 * time.Millisecond
	idleTry   = 15 * time.Second
	// namesakeTries outlasts the moment in which a dying holder has lost one of its two queues.
	namesakeTries = 4
	// strandedAfter is far longer than an empty queue on a live node takes to answer.
	strandedAfter = 6 * time.Second
)

var errStranded = errors.New("the queue's node does not answer")

var errNamesake = fault.With(
	errors.New("the link's name is in use by a link with another destination"),
	"Rename one of the two links: a name must be unique in its source vhost, across all files.")

// lease is what one attempt to take the lease tells the next.
type lease struct {
	held    bool // by the last connection
	lostAt  time.Time
	standby bool // the link has been told so
}

// begin starts an attempt, and reports whether it may wait for the lease.
func (l *lease) begin() (patient bool) {
	if l.held {
		l.held, l.lostAt = false, time.Now()
	}
	patient, l.standby = l.standby, false
	return patient
}

func (h *Home) claim(ctx context.Context, conn *broker.Conn, patient bool) error {
	// A broker takes up to three heartbeat intervals to notice that our own last connection is dead.
	ownUntil := h.lease.lostAt.Add(4 * h.link.From.Cluster.Heartbeat)
	var changedAt time.Time
	for namesakes := 0; ; {
		err := h.try(ctx, conn)
		switch {
		case err == nil:
			h.lease.held = true
			return nil
		case errors.Is(err, errNamesake) && namesakes < namesakeTries:
			namesakes++
		case !errors.Is(err, engine.ErrStandby):
			return err
		case time.Now().Before(ownUntil):
		case !patient:
			h.lease.standby = true
			return err
		default:
			h.awaitChance(ctx, conn, &changedAt)
			continue
		}
		if !backoff.Sleep(ctx, eagerTry) {
			return ctx.Err()
		}
	}
}

// awaitChance returns when the lease is worth another try.
func (h *Home) awaitChance(ctx context.Context, conn *broker.Conn, changedAt *time.Time) {
	began, consumers := time.Now(), h.consumers.Load()
	for backoff.Sleep(ctx, eagerTry/2) {
		select {
		case <-conn.Done():
			return
		default:
		}
		if h.consumers.Load() != consumers {
			*changedAt = time.Now()
			return
		}
		likely := consumers == 0 && !h.paused.Load() || time.Since(*changedAt) < 3*likelyTry
		if waited := time.Since(began); waited >= idleTry || likely && waited >= likelyTry {
			return
		}
	}
}

// try takes the lease, or says who has it.
//
// From RabbitMQ 4.2 an exclusive queue outlives its node, locked, until the node returns. A spare
// lease stands in meanwhile, and its holder stays active when the usual one is free again.
func (h *Home) try(ctx context.Context, conn *broker.Conn) error {
	identity, name, spare := identityQueue(h.link), leaseQueue(h.link.Name), spareLeaseQueue(h.link)
	err := lock(ctx, conn, identity, engine.ErrStandby)
	if errors.Is(err, engine.ErrStandby) && errors.Is(askAfter(ctx, conn, identity), errStranded) {
		return lock(ctx, conn, spare, engine.ErrStandby)
	}
	if err != nil {
		return err
	}
	err = lock(ctx, conn, name, errNamesake)
	switch {
	case errors.Is(err, errNamesake):
		return errors.Join(err, unlock(ctx, conn, identity))
	case err == nil && broker.Code(askAfter(ctx, conn, spare)) == amqp.ResourceLocked:
		return cmp.Or(unlock(ctx, conn, name), unlock(ctx, conn, identity), engine.ErrStandby)
	}
	return cmp.Or(err, ctx.Err())
}

// askAfter returns the broker's answer to a look at another connection's exclusive queue. A broker
// asks the queue before it refuses, and keeps asking for a minute if the queue's node is down, so
// the call has a channel of its own and is left to end by itself or with the connection.
func askAfter(ctx context.Context, conn *broker.Conn, name string) error {
	var ch *amqp.Channel
	if err := conn.Guard(ctx, func() (err error) {
		ch, err = conn.Channel()
		return err
	}); err != nil {
		return err
	}
	answer := make(chan error, 1)
	go func() {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		answer <- err
		_ = ch.Close()
	}()
	// A line or a broker that is merely slow would hold up another call too.
	for range 2 {
		select {
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(strandedAfter / 2):
		}
		if err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Qos(0, 0, false) }); err != nil {
			return err
		}
	}
	if len(answer) > 0 {
		return <-answer
	}
	return errStranded
}

func unlock(ctx context.Context, conn *broker.Conn, name string) error {
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// lock declares an exclusive queue, and returns taken if another connection has it.
func lock(ctx context.Context, conn *broker.Conn, name string, taken error) error {
	err := conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, markedAsOurs(amqp.QueueTypeClassic))
		return err
	})
	switch {
	case err == nil:
		return nil
	case broker.Code(err) == amqp.ResourceLocked:
		return taken
	}
	return advise(fmt.Errorf("declare the lease %q: %w", name, err), "configure")
}
