package control

import (
	"context"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// takingLife outlasts the looks in which a replica finds a fall in depth and seeks its cause.
	takingLife = 10 * SamplePeriod
	// VisibleConsumerTime is how long a command that cannot use AnnounceTaking stays among a queue's consumers instead.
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
	arguments[amqp.QueueTTLArg] = takingLife.Milliseconds()
	if err = Declare(ctx, conn, takingQueue(queue), arguments); err == nil {
		_, err = conn.Attend(ctx, takingQueue(queue), func() {})
	}
	return err == nil, amqp091.IgnoreChannelError(err)
}

// CheckLoss decides about a fall in a queue's depth, on finding it and again once it has lasted.
func (c *ControlQueues) CheckLoss(ctx context.Context, conn *amqp091.Conn, loss *LossDetector, queue amqp.Queue) error {
	switch {
	case loss.looks != 1 && loss.looks < lastingLooks:
		return nil
	case c.standby.Load(): // the active replica reports it
		loss.Reset()
		return nil
	}
	if taken, err := c.wasTaken(ctx, conn, queue.Name); taken || err != nil {
		loss.Reset()
		return err
	}
	if loss.looks < lastingLooks {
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

func (c *ControlQueues) wasTaken(ctx context.Context, conn *amqp091.Conn, queue string) (bool, error) {
	announcement, err := conn.Queue(ctx, takingQueue(queue))
	if err != nil {
		return false, amqp091.IgnoreChannelError(err)
	}
	// One that is over explains one fall, unless other replicas have yet to see it.
	if announcement.Consumers == 0 && c.TakesLease() {
		err = conn.Call(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(takingQueue(queue), true, false, false)
			return err
		})
	}
	return true, amqp091.IgnoreChannelError(err)
}
