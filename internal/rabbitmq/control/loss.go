package control

import (
	"context"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// looksToProveLoss outlast the moment in which a queue's depth and the link's own counts disagree.
	looksToProveLoss = 3
	// lossPeriod gathers a steady loss into few reports.
	lossPeriod = 10 * time.Second
)

// LossDetector finds the messages that have left a queue without the link taking them.
//
// A queue's depth, plus what the link has taken, minus what it has put there, can only rise: by what others
// publish. The link knows its own part only within bounds, so a fall is a lower bound of the loss.
type LossDetector struct {
	known bool  // there is a floor
	floor int64 // the sum has been at least this
	looks int   // in a row with the sum below the floor
	least int64 // the smallest shortfall among those looks

	Proven    int64 // messages known to be lost, and not yet reported
	reportDue time.Time
}

// Observe takes the bounds of the sum at one look, and reports whether it has fallen.
func (d *LossDetector) Observe(low, high int64) (fallen bool) {
	if !d.known || low > d.floor {
		d.known, d.floor = true, low
	}
	missing := d.floor - high
	switch {
	case missing <= 0:
		d.looks = 0
	case d.looks == 0:
		d.looks, d.least = 1, missing
	default:
		d.looks, d.least = d.looks+1, min(d.least, missing)
	}
	return d.looks > 0
}

// confirm takes the fall for a loss.
func (d *LossDetector) confirm() {
	d.Proven, d.floor, d.looks = d.Proven+d.least, d.floor-d.least, 0
}

// RestartCount discounts the looks so far, so that a fall must last for looksToProveLoss more.
func (d *LossDetector) RestartCount() { d.looks = 0 }

// Reset forgets the floor, because someone else may have taken messages.
func (d *LossDetector) Reset() { d.known, d.looks = false, 0 }

// expected is the least that the queue should hold, if the link's own part of the sum is at most own.
func (d *LossDetector) expected(own int64) int64 {
	if !d.known {
		return 0
	}
	return max(0, d.floor-own)
}

// Report returns the loss that is to be reported now, once.
func (d *LossDetector) Report(now time.Time) (lost int64) {
	if d.Proven == 0 || now.Before(d.reportDue) {
		return 0
	}
	lost, d.Proven, d.reportDue = d.Proven, 0, now.Add(lossPeriod)
	return lost
}

// CheckLoss decides whether a fall in a queue's depth is a loss. It asks the broker when the fall is new, and again once it has lasted.
func (c *ControlQueues) CheckLoss(ctx context.Context, conn *amqp091.Conn, loss *LossDetector, queue amqp.Queue) error {
	switch {
	case loss.looks != 1 && loss.looks < looksToProveLoss:
		return nil
	case c.standby.Load(): // the active replica reports it
		loss.Reset()
		return nil
	}
	if taken, err := c.removalAnnounced(ctx, conn, queue.Name); taken || err != nil {
		loss.Reset()
		return err
	}
	if loss.looks < looksToProveLoss {
		return nil
	}
	// A quorum queue that is slow or has no leader shows no messages and no consumers, but never gives an empty get.
	if queue.Messages+queue.Consumers == 0 {
		if _, found, err := Peek(ctx, conn, queue.Name); found || err != nil {
			if loss.RestartCount(); amqp091.IsAccessRefused(err) {
				loss.Reset()
			}
			return amqp091.IgnoreChannelError(err)
		}
	}
	loss.confirm()
	return nil
}

const (
	// removalLife keeps an announcement until a replica has seen the fall in depth and looked for its cause.
	removalLife = 10 * SamplePeriod
	// VisibleConsumerTime is how long a command that cannot use AnnounceRemoval stays among a queue's consumers instead.
	VisibleConsumerTime = 4 * SamplePeriod
)

// ReportsLosses reports whether a queue's name is that of a buffer or a parked queue, whose losses a link reports.
func ReportsLosses(queue string) bool {
	link, ours := strings.CutPrefix(strings.TrimSuffix(queue, ".parked"), Prefix)
	return ours && IsLinkName(link)
}

// AnnounceRemoval tells a link that what leaves one of its queues is no loss, until shortly after the
// connection ends. It reports false if the user may not.
func AnnounceRemoval(ctx context.Context, conn *amqp091.Conn, queue string) (announced bool, err error) {
	arguments := ClassicArguments()
	arguments[amqp.QueueTTLArg] = removalLife.Milliseconds()
	if err = Declare(ctx, conn, removalQueue(queue), arguments); err == nil {
		_, err = conn.ConsumeAsMarker(ctx, removalQueue(queue), func() {})
	}
	return err == nil, amqp091.IgnoreChannelError(err)
}

func (c *ControlQueues) removalAnnounced(ctx context.Context, conn *amqp091.Conn, queue string) (bool, error) {
	announcement, err := conn.Queue(ctx, removalQueue(queue))
	if err != nil {
		return false, amqp091.IgnoreChannelError(err)
	}
	// A finished command's announcement excuses only one fall. Without a lease, other replicas have yet to see it.
	if announcement.Consumers == 0 && c.TakesLease() {
		err = conn.DeleteQueue(ctx, removalQueue(queue), true, false)
	}
	return true, amqp091.IgnoreChannelError(err)
}
