package parking

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const liftLimitRemedy = "Lift the queue's delivery limit, with `management` in the file to show it"

// guardDeliveryLimit comes before a command that may give messages back, which a quorum queue counts against its
// delivery limit. Once the oldest message has used half of that, all are published again, which resets their
// counts. Only the management API shows a policy's limit, so without it the limit is taken to be 1.
func (r *Reader) guardDeliveryLimit(ctx context.Context) error {
	link, network := r.link, r.network
	queue := probe.Queue(ctx, r.conn, network.Dialer, link.From.Endpoint, r.queue)
	seen, budget := queue.Detail == probe.WithPolicies, engine.DeliveryBudget{Max: 2}
	switch limit := queue.DeliveryLimit; {
	case queue.Unlimited && (seen || queue.Type != amqp.QueueTypeQuorum):
		return nil
	case limit != nil && *limit == 0:
		return fault.With(fmt.Errorf("queue %q discards whatever is given back to it, so nothing was taken", r.queue), liftLimitRemedy+".")
	case limit != nil && seen:
		budget.Max = max(budget.Max, int(*limit)+1)
	}

	// A message shows its count only once it is taken, and then it is too late to find that it cannot be written.
	connector := network.Source(link, "renew")
	switch alarm, err := probe.CheckWrite(ctx, connector, ""); {
	case alarm != "":
		err = fmt.Errorf("the broker has an alarm: %s", alarm)
		fallthrough
	case err != nil:
		if errors.Is(err, probe.ErrDenied) && !seen && link.From.Declare != config.DeclareNothing {
			return nil // a user who may only read, and a queue that the link declared with no limit
		}
		return fault.With(fmt.Errorf("nothing was taken: queue %q may have a delivery limit, and its messages could not be written afresh: %w", r.queue, err),
			liftLimitRemedy+"; or run the command with write permission on amq.default, and no alarm.")
	}

	oldest, err := r.receive(ctx)
	if err != nil {
		return err
	}
	r.buffered = append(r.buffered, oldest)
	count, _ := oldest.Headers["x-delivery-count"].(int64)
	if budget.Used = int(count); !oldest.Redelivered || !budget.HalfUsed() {
		return nil
	}
	// To stop half way would leave the oldest messages behind the newest.
	if err := r.republishAll(context.WithoutCancel(ctx), connector); err != nil {
		return fmt.Errorf("write the messages of queue %q afresh, to keep them from its delivery limit: %w", r.queue, err)
	}
	return nil
}

// republishAll replaces each message by a copy at the back of the queue, in order. The reader goes on with the copies.
func (r *Reader) republishAll(ctx context.Context, connector *amqp091.Connector) error {
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Call(ctx, func(ch *amqp.Channel) error { return ch.Confirm(false) }); err != nil {
		return err
	}
	var batch, kept []delivery
	for left := r.Depth; left > 0; {
		d, err := r.receive(ctx)
		if err != nil {
			return err
		}
		if left--; d.copyable() {
			batch = append(batch, d)
		} else {
			kept = append(kept, d)
		}
		if left > 0 && len(batch) < BatchSize && r.Ready() {
			continue
		}
		if err := conn.Call(ctx, func(ch *amqp.Channel) error { return r.republish(conn, ch, batch) }); err != nil {
			return err
		}
		batch = batch[:0]
	}
	r.buffered = kept
	return nil
}

// republish acks each message once its copy is confirmed. A crash in between leaves both, so the copy is flagged.
func (r *Reader) republish(conn *amqp091.Conn, ch *amqp.Channel, batch []delivery) (err error) {
	confirms := make([]*amqp.DeferredConfirmation, len(batch))
	for i, d := range batch {
		fresh := publish.FromDelivery(&d.Delivery)
		fresh.Headers = publish.WithoutDeliveryHeaders(d.Headers)
		fresh.Headers[publish.ResentHeader] = true
		if confirms[i], err = conn.Publish(ch, "", r.queue, false, fresh, d.info.ZeroPriority); err != nil {
			return err
		}
	}
	for i, d := range batch {
		if !confirms[i].Wait() {
			err = errors.New("the queue is full or unavailable")
		} else if lost := r.remove(d.DeliveryTag, d.info.Cost); lost != nil {
			return lost
		}
	}
	return err
}

// copyable reports whether a message can be published again as it is, as all can that a link parked.
func (d delivery) copyable() bool {
	return d.info.Undecodable == nil && d.UserId == "" && d.Headers["CC"] == nil
}
