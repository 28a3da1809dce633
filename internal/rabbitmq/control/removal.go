package control

import (
	"context"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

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
