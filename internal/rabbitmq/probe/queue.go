package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// DefaultDeliveryLimit is that of a quorum queue from RabbitMQ 4.0.
	DefaultDeliveryLimit = 20
	// safeDeliveryLimit is more redeliveries than reconnects could ever cause.
	safeDeliveryLimit = 100_000
)

// Detail says how much of a queue's settings the user could read.
type Detail int

// The levels, from the least.
const (
	TypeOnly     Detail = iota // a queue's type, which takes read permission
	AsDeclared                 // its flags and arguments too, which takes configure permission
	WithPolicies               // all, from the management API
)

// QueueInfo holds the settings by which a queue could itself discard what a link takes from it.
type QueueInfo struct {
	Detail     Detail
	Type       string // classic, quorum or stream; empty if unknown
	AutoDelete bool
	Arguments  management.Table // those that could be seen
	// DeliveryLimit is the redeliveries after which a message is discarded; nil if none is seen.
	DeliveryLimit *int64
	// Unlimited says that the queue is known to have no delivery limit, or one too high to reach.
	Unlimited bool
}

// Queue describes an existing queue, by the management API or else as far as AMQP shows it. Each of
// the few questions over AMQP is an error in the broker's log.
func Queue(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint, name string) QueueInfo {
	from4 := !conn.Version().Is(3)
	if queue, ok := askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (management.Queue, error) {
		return api.QueueSettings(ctx, at.VHost, name)
	}); ok {
		detail := WithPolicies
		if !conn.Version().AtLeast(4, 2, 5) {
			if !queue.HasStatistics() && len(queue.EffectivePolicy) == 0 {
				detail = AsDeclared
			}
			applyListedLimit(ctx, dialer, at, conn.Version(), &queue)
		}
		return queueInfo(queue, detail, from4)
	}
	queue := management.Queue{Name: name, Type: queueType(ctx, conn, name), Arguments: management.Table{}}
	detail := TypeOnly
	if queue.Type == amqp.QueueTypeStream || readDeclaration(ctx, conn, &queue) {
		detail = AsDeclared
	}
	return queueInfo(queue, detail, from4)
}

// applyListedLimit lowers a queue's delivery limit to what the vhost's policies say now. Before RabbitMQ 4.2.5,
// a queue shows its policy among its statistics, which are some seconds old or turned off.
func applyListedLimit(ctx context.Context, dialer *dial.Dialer, at config.Endpoint, version wire.Version, queue *management.Queue) {
	if queue.Type != amqp.QueueTypeQuorum {
		return
	}
	policies := policy.Read(management.WithAnswerTimeout(ctx, apiTimeout), dialer, at).Set
	if policies == nil {
		return
	}
	for _, threat := range policies.Threats(policy.Queue{Name: queue.Name, Arguments: amqp.Table{amqp.QueueTypeArg: queue.Type}}, version) {
		shown, set := queue.EffectivePolicy[policy.DeliveryLimit].(int64)
		if threat.Key != policy.DeliveryLimit || set && shown >= 0 && shown <= threat.Limit() {
			continue
		}
		if queue.EffectivePolicy == nil {
			queue.EffectivePolicy = management.Table{}
		}
		queue.EffectivePolicy[policy.DeliveryLimit] = threat.Limit()
	}
}

// MaxDeliveries is how many times the queue delivers a message before it discards it, or 0 if it never does.
// Where the limit could not be read, RabbitMQ's default is assumed.
func (q QueueInfo) MaxDeliveries() int {
	switch {
	case q.Unlimited:
		return 0
	case q.DeliveryLimit != nil:
		return int(*q.DeliveryLimit) + 1
	}
	return DefaultDeliveryLimit + 1
}

// CheckAsSource says why a link cannot consume a queue without losing messages.
func (q QueueInfo) CheckAsSource(from config.Source) error {
	switch {
	case q.Type == amqp.QueueTypeStream:
		return fault.With(fmt.Errorf("%q is a stream, and a link that read it as a queue would keep no position in it", from.Name),
			"Write `stream` in place of `queue` under `from`, with `start` to say where to begin.")
	case q.AutoDelete && !from.AllowAutoDelete:
		return fault.With(fmt.Errorf("queue %q is auto-delete: it would go, with its messages, when the link stops or pauses", from.Name),
			"Declare it without auto-delete, or set `auto_delete: allow` under `from`.")
	}
	return nil
}

func queueInfo(queue management.Queue, detail Detail, from4 bool) QueueInfo {
	q := QueueInfo{Detail: detail, Type: queue.Type, AutoDelete: queue.AutoDelete, Arguments: queue.Arguments}
	var limits []int64
	for _, setting := range []any{queue.Arguments["x-delivery-limit"], queue.EffectivePolicy["delivery-limit"]} {
		switch n, set := setting.(int64); {
		case set && n < 0 && from4: // none; before 4.0 it means that no redelivery is allowed
			limits = append(limits, safeDeliveryLimit)
		case set:
			limits = append(limits, max(n, 0))
		}
	}
	if limits == nil && from4 {
		limits = []int64{DefaultDeliveryLimit}
	}
	switch {
	case queue.Type != amqp.QueueTypeQuorum:
		q.Unlimited = queue.Type != ""
	case limits == nil:
		q.Unlimited = detail == WithPolicies
	case slices.Min(limits) >= safeDeliveryLimit:
		q.Unlimited = true
	default:
		q.DeliveryLimit = new(slices.Min(limits))
	}
	return q
}

// A passive declare takes no permission up to RabbitMQ 4.2.5, configure on 4.2.6 and 4.3.0, and any one of the
// three on later versions. It is refused whether or not the object exists.

// PassiveDeclareRemedy is the advice for a passive declare that was refused.
func PassiveDeclareRemedy(conn *amqp091.Conn) string {
	if version := conn.Version(); version.Is(4, 2, 6) || version.Is(4, 3, 0) {
		return "Grant the user configure permission on it, or upgrade RabbitMQ: on " + string(version) + " it takes that to look at a queue."
	}
	return "Grant the user read permission on it, which it takes to look at a queue."
}

// FindQueue returns nil if a queue exists, NOT_FOUND if it does not, and ACCESS_REFUSED if the user may neither look at it nor read it.
func FindQueue(ctx context.Context, conn *amqp091.Conn, queue string) error {
	_, err := conn.Queue(ctx, queue)
	if amqp091.Code(err) != amqp.AccessRefused {
		return err
	}
	err = conn.Call(ctx, consumeWith(queue, amqp.Table{"x-priority": invalid}))
	if amqp091.Code(err) == amqp.PreconditionFailed {
		return nil
	}
	return err
}

// QueueListed says whether a queue exists, by the management API, which takes no permission on it. Known is false without an answer.
func QueueListed(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) (exists, known bool) {
	return askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (bool, error) {
		_, err := api.Queue(ctx, at.VHost, at.Name)
		if errors.Is(err, management.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	})
}

// CheckQueueLimit returns the limit that would refuse a missing queue or stream, or nil if it sees none. It asks for
// an auto-delete quorum queue, which a broker refuses only after it has counted its queues.
func CheckQueueLimit(ctx context.Context, conn *amqp091.Conn, queue string) error {
	err := conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		return err
	})
	if amqp091.Limited(err) != amqp091.Queues {
		return nil
	}
	return err
}
