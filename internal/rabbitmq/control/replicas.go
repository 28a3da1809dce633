package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// ReplicasPrefix starts the names of the queues by which replicas count each other. They belong to no one link,
// hold nothing, and expire by themselves.
const ReplicasPrefix = Prefix + "@replicas."

// replicasLife is how long such a queue outlives its last consumer.
const replicasLife = time.Minute

var errUncounted = errors.New("the broker cancelled the consumer")

// ReplicasQueue is consumed by each replica that shares these links. Its name depends on the site and on each
// link's name and ends, so only sidecars that can take each other's leases count each other.
func ReplicasQueue(site string, links []config.Link) string {
	end := func(e config.Endpoint) []string { return []string{e.Cluster.Name, e.VHost, string(e.Kind), e.Name} }
	var lines []string
	for _, link := range links {
		lines = append(lines, fmt.Sprintf("%q %q %q %q %q", link.Name, end(link.From.Endpoint), link.From.Pattern, link.From.Except, end(link.To.Endpoint)))
	}
	slices.Sort(lines)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", site, lines))
	return fmt.Sprintf("%s%x", ReplicasPrefix, sum[:8])
}

// Replicas is one replica's place among the consumers of a ReplicasQueue.
type Replicas struct {
	conn      *amqp091.Conn
	queue     string
	cancelled <-chan string
}

// JoinReplicas counts this replica in, until the connection ends. As a consumer, it keeps a policy's `expires` off the queue.
func JoinReplicas(ctx context.Context, conn *amqp091.Conn, queue string) (*Replicas, error) {
	arguments := ClassicArguments()
	arguments[amqp.QueueTTLArg], arguments[amqp.QueueMaxLenArg] = replicasLife.Milliseconds(), int64(0)
	if err := Declare(ctx, conn, queue, arguments); err != nil {
		return nil, err
	}
	ch, err := conn.ConsumeAsMarker(ctx, queue, func() {})
	if err != nil {
		return nil, fmt.Errorf("consume queue %q: %w", queue, err)
	}
	return &Replicas{conn, queue, ch.NotifyCancel(make(chan string, 1))}, nil
}

// Count returns the number of replicas, with this one. After an error, this one may be counted no longer.
func (r *Replicas) Count(ctx context.Context) (int, error) {
	queue, err := r.conn.Queue(ctx, r.queue)
	select {
	case <-r.cancelled: // the queue was deleted, though another replica may have declared it again
		return 0, fmt.Errorf("consume queue %q: %w", r.queue, errUncounted)
	default:
		return queue.Consumers, err
	}
}
