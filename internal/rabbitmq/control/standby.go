package control

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Each failed try at the lease is an error in the broker's log, so a standby tries often only while
// there are signs that the holder has gone.
const (
	eagerRetry  = 400 * time.Millisecond  // the holder may be this replica's last connection
	LikelyRetry = 1500 * time.Millisecond // the holder shows no consumer
	IdleRetry   = 15 * time.Second        // the holder is seen to consume, or the link is paused
	// nameInUseTries outlasts the moment in which a dying holder has lost one of its two queues, and looks like another link.
	nameInUseTries = 4
)

// leaseTiming decides when a replica tries the lease.
type leaseTiming struct {
	heartbeat time.Duration

	// Watch writes what its last look has shown.
	consumers atomic.Int64 // of the queue that the holder of the lease consumes
	paused    atomic.Bool

	// Only Open uses the rest.
	held            bool // by the last connection
	lostAt          time.Time
	reportedStandby bool      // the last attempt returned engine.ErrStandby
	offeredUntil    time.Time // other replicas go first
	passedAt        time.Time // when this replica last left a free lease to the others
}

// begin starts an attempt, and reports whether it may wait for the lease.
func (l *leaseTiming) begin() (mayWait bool) {
	if l.held {
		l.held, l.lostAt = false, time.Now()
	}
	mayWait, l.reportedStandby = l.reportedStandby, false
	return mayWait
}

// acquire calls try until that has taken the lease. Unless it may wait, it returns engine.ErrStandby
// as soon as the holder must be another replica. Closed signals the end of try's connection.
func (l *leaseTiming) acquire(ctx context.Context, mayWait bool, closed <-chan struct{}, try func() error) error {
	// A broker takes up to three heartbeat intervals to notice that our own last connection is dead.
	ownUntil := l.lostAt.Add(4 * l.heartbeat)
	var changedAt time.Time
	for inUse := 0; ; {
		switch err := try(); {
		case err == nil:
			l.held = true
			return nil
		case errors.Is(err, ErrNameInUse) && inUse < nameInUseTries:
			inUse++
		case !errors.Is(err, engine.ErrStandby):
			return err
		case time.Now().Before(ownUntil):
		case !mayWait:
			l.reportedStandby = true
			return err
		default:
			if l.awaitNextTry(ctx, closed, changedAt) {
				changedAt = time.Now()
			}
			continue
		}
		if !backoff.Sleep(ctx, eagerRetry) {
			return ctx.Err()
		}
	}
}

// awaitNextTry returns when the lease is worth another try, and reports whether that is because the count of
// consumers has changed. For a while after the last change, the holder may be on its way out.
func (l *leaseTiming) awaitNextTry(ctx context.Context, closed <-chan struct{}, changedAt time.Time) (changed bool) {
	began, consumers := time.Now(), l.consumers.Load()
	for backoff.Sleep(ctx, eagerRetry/2) {
		select {
		case <-closed:
			return false
		default:
		}
		if l.consumers.Load() != consumers {
			return true
		}
		likely := consumers == 0 && !l.paused.Load() || time.Since(changedAt) < 3*LikelyRetry
		if waited := time.Since(began); waited >= IdleRetry || likely && waited >= LikelyRetry {
			break
		}
	}
	return false
}

// consumeActiveQueue shows standbys that the lease is held, which they could otherwise learn only by a try that
// the broker logs as an error, and shows prune a link that takes no lease. It fails only if the connection does.
func (c *ControlQueues) consumeActiveQueue(ctx context.Context, conn *amqp091.Conn) error {
	name := ActiveQueue(c.Link.Name)
	_, err := c.ConsumeAsMarker(ctx, conn, name, QueueArguments(c.Link))
	if !amqp091.IsChannelError(err) {
		return err
	}
	effect := "standby replicas will try the lease often"
	if !c.TakesLease() {
		effect = "`wanbridge prune` with another file will take the link for abandoned"
	}
	c.Reporter.Notice(fmt.Sprintf("%s, since this replica cannot declare and consume %q: %v", effect, name, err))
	return nil
}

// ConsumeAsMarker declares an empty queue, and is one of its consumers until the returned channel closes.
func (c *ControlQueues) ConsumeAsMarker(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) (*amqp.Channel, error) {
	if err := Declare(ctx, conn, name, arguments); err != nil {
		return nil, err
	}
	return conn.ConsumeAsMarker(ctx, name, func() {
		c.Reporter.Notice(fmt.Sprintf("discarded a message that was published to %q", name))
	})
}
