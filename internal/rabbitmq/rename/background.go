package rename

import (
	"context"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// drainPoll bounds how long the link's own source waits once a former buffer is empty.
	drainPoll = 200 * time.Millisecond
	// cleanupPeriod is long enough for a standby with the old file to declare its queues again, which the next cleanup then finds.
	cleanupPeriod = 3 * control.SamplePeriod
	// retryPeriod spaces out the attempts at what the broker has refused, since each is an error in its log.
	retryPeriod = 15 * time.Second
)

// runBesideLink works while messages flow, for as long as the lease lasts. It reports whether the phase is
// over, and then leaves in a.next where to start from.
func (a *attempt) runBesideLink(ctx context.Context) (over bool) {
	defer a.disconnect()
	period := control.SamplePeriod
	if a.phase.drains() {
		period = drainPoll
	}
	received, cleanupAt, retryAt := int64(-1), time.Now(), time.Now().Add(retryPeriod)
	for cleaned := false; ; {
		a.next = a.phase
		if a.phase == (phase{}) && cleaned {
			a.disconnect()
			if a.holdsNameInUse() || !a.link.Ordered && len(a.leased) > 0 {
				return true // a restart frees the former leases, for which another link or replica waits
			}
			a.takeover.busy.Store(false)
		} else if a.connect(ctx) == nil {
			if time.Now().After(retryAt) {
				over, retryAt = a.retryRefused(ctx), time.Now().Add(retryPeriod)
			}
			if !cleaned && time.Now().After(cleanupAt) {
				cleaned, cleanupAt = a.cleanUp(ctx), time.Now().Add(cleanupPeriod)
			}
			if ended, err := a.checkPhase(ctx, &received); ended || over {
				return true
			} else if err != nil {
				a.disconnect()
			}
			if a.phase == (phase{interim: true}) && cleaned && a.holdsNameInUse() {
				a.next = a.phase
				return true // two links that swap names each wait for the other's lease
			}
		}
		select {
		case <-time.After(period):
		case <-a.lease.Done():
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// holdsNameInUse reports whether the attempt holds the lease of a name that is now another link's.
func (a *attempt) holdsNameInUse() bool { return slices.ContainsFunc(a.leased, a.options.NameInUse) }

// checkPhase reports whether the former buffer has been delivered or the link's name has become free, and sets a.next to match.
func (a *attempt) checkPhase(ctx context.Context, received *int64) (ended bool, err error) {
	switch {
	case a.phase.drains() && !a.unswitched:
		a.next = phase{interim: a.phase.interim}
		return a.drained(ctx, received)
	case a.phase.interim && !a.phase.drains():
		a.next = phase{}
		left, err := findLeftovers(ctx, a.conn, a.link.Name)
		return err == nil && left.vacant(), err
	}
	return false, nil
}

// drained reports whether the former buffer is empty and the link holds nothing from it. Deliveries may still be on
// their way, so that must be so at two calls in a row, with no bytes received in between; received carries the count.
func (a *attempt) drained(ctx context.Context, received *int64) (bool, error) {
	buffer, before := control.BufferQueue(a.phase.former), *received
	state, err := a.conn.Queue(ctx, buffer)
	if amqp091.IsNotFound(err) {
		return true, a.reportDeletedBuffer(ctx, buffer)
	}
	if *received = -1; err != nil || state.Messages > 0 {
		return false, err
	}
	bytes, idle := a.takeover.source.Load().Idle()
	if idle {
		*received = bytes
	}
	return idle && bytes == before, nil
}

// retryRefused tries again what the broker refused, and reports whether the bindings have moved at last.
func (a *attempt) retryRefused(ctx context.Context) (moved bool) {
	if a.repairLineage(ctx); !a.unswitched {
		return false
	}
	_, err := a.moveBindings(ctx)
	return err == nil
}
