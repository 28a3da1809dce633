package probe

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// DefaultDeliveryLimit is that of a quorum queue from RabbitMQ 4.0.
	DefaultDeliveryLimit = 20
	// safeDeliveryLimit is more reconnects than a message could sit through.
	safeDeliveryLimit = 100_000
	// apiPatience keeps a management API that does not answer from holding up a link.
	apiPatience = 3 * time.Second
)

// Sight says how much of an object could be seen.
type Sight int

// The sights, from the least.
const (
	TypeOnly     Sight = iota // a queue's type, which takes read permission
	AsDeclared                // its flags and arguments too, which takes configure permission
	WithPolicies              // all, from the management API
)

// QueueTraits are the ways in which a queue could itself discard what a link takes from it.
type QueueTraits struct {
	Sight      Sight
	Type       string // classic, quorum or stream; empty if unknown
	AutoDelete bool
	Arguments  management.Table // those that could be seen
	// DeliveryLimit is the redeliveries after which a message is discarded; nil if none is seen.
	DeliveryLimit *int64
	// Unlimited says that the queue is seen to have no delivery limit that it could come to.
	Unlimited bool
}

// Queue describes an existing queue, by the management API or else as far as AMQP shows it. Each of
// the few questions over AMQP is an error in the broker's log.
func Queue(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint, name string) QueueTraits {
	modern := !strings.HasPrefix(conn.Version(), "3.")
	if queue, ok := ask(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (management.Queue, error) {
		return api.QueueSettings(ctx, at.VHost, name)
	}); ok {
		sight := WithPolicies
		if !conn.AtLeast(4, 2, 5) {
			if !queue.HasStatistics() && len(queue.EffectivePolicy) == 0 {
				sight = AsDeclared
			}
			applyListedLimit(ctx, dialer, at, conn.Version(), &queue)
		}
		return traitsOf(queue, sight, modern)
	}
	queue := management.Queue{Name: name, Type: queueType(ctx, conn, name), Arguments: management.Table{}}
	sight := TypeOnly
	if queue.Type == amqp.QueueTypeStream || readDeclaration(ctx, conn, &queue) {
		sight = AsDeclared
	}
	return traitsOf(queue, sight, modern)
}

// applyListedLimit lowers a queue's delivery limit to what the vhost's policies say now. Before RabbitMQ 4.2.5,
// a queue shows its policy among its statistics, which are some seconds old or turned off.
func applyListedLimit(ctx context.Context, dialer *dial.Dialer, at config.Endpoint, version string, queue *management.Queue) {
	if queue.Type != amqp.QueueTypeQuorum {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	policies := policy.Read(ctx, dialer, at).Set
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

// MaxDeliveries is how many times the queue is taken to deliver a message before it discards it; 0 if for ever.
func (t QueueTraits) MaxDeliveries() int {
	switch {
	case t.Unlimited:
		return 0
	case t.DeliveryLimit != nil:
		return int(*t.DeliveryLimit) + 1
	}
	return DefaultDeliveryLimit + 1
}

// Unfit says why a link cannot consume a queue without losing messages.
func (t QueueTraits) Unfit(from config.Source) error {
	switch {
	case t.Type == amqp.QueueTypeStream:
		return fault.With(fmt.Errorf("%q is a stream, and a link that read it as a queue would keep no position in it", from.Name),
			"Write `stream` in place of `queue` under `from`, with `start` to say where to begin.")
	case t.AutoDelete && !from.AllowAutoDelete:
		return fault.With(fmt.Errorf("queue %q is auto-delete: it would go, with its messages, when the link stops or pauses", from.Name),
			"Declare it without auto-delete, or set `auto_delete: allow` under `from`.")
	}
	return nil
}

// ask puts a question to a cluster's management API, if it has one that answers promptly.
func ask[T any](ctx context.Context, dialer *dial.Dialer, cluster config.Cluster, question func(context.Context, *management.Client) (T, error)) (T, bool) {
	api := management.New(dialer, cluster)
	defer api.Close()
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	answer, err := question(ctx, api)
	return answer, err == nil
}

func traitsOf(queue management.Queue, sight Sight, modern bool) QueueTraits {
	t := QueueTraits{Sight: sight, Type: queue.Type, AutoDelete: queue.AutoDelete, Arguments: queue.Arguments}
	var limits []int64
	for _, setting := range []any{queue.Arguments["x-delivery-limit"], queue.EffectivePolicy["delivery-limit"]} {
		switch n, set := setting.(int64); {
		case set && n < 0 && modern: // none; before 4.0 it means that no redelivery is allowed
			limits = append(limits, safeDeliveryLimit)
		case set:
			limits = append(limits, max(n, 0))
		}
	}
	if limits == nil && modern {
		limits = []int64{DefaultDeliveryLimit}
	}
	switch {
	case queue.Type != amqp.QueueTypeQuorum:
		t.Unlimited = queue.Type != ""
	case limits == nil:
		t.Unlimited = sight == WithPolicies
	case slices.Min(limits) >= safeDeliveryLimit:
		t.Unlimited = true
	default:
		t.DeliveryLimit = new(slices.Min(limits))
	}
	return t
}

// queueType offers an argument that only a stream's consumer may have, with a value that a stream refuses.
func queueType(ctx context.Context, conn *amqp091.Conn, name string) string {
	arguments := amqp.Table{"x-stream-offset": "0s"} // one that starts with no digit would cost the connection
	refusal := func() string {
		return reason(conn.Ask(ctx, name, func(ch *amqp.Channel) error {
			_, err := ch.Consume(name, "", false, false, false, false, arguments)
			return err
		}))
	}
	switch first := refusal(); {
	case strings.HasSuffix(first, "of queue type rabbit_classic_queue"):
		return amqp.QueueTypeClassic
	case strings.HasSuffix(first, "of queue type rabbit_quorum_queue"):
		return amqp.QueueTypeQuorum
	}
	// A long name cuts the end off a refusal. All but a stream refuse a priority first.
	if arguments["x-priority"] = invalid; strings.HasPrefix(refusal(), "PRECONDITION_FAILED - invalid arg 'x-stream-offset'") {
		return amqp.QueueTypeStream
	}
	return ""
}

// readDeclaration declares a queue again with an argument that no broker accepts. The refusal names the
// first setting that differs, and its value, so each try gets one setting further.
func readDeclaration(ctx context.Context, conn *amqp091.Conn, queue *management.Queue) (permitted bool) {
	durable, arguments := true, amqp.Table{"x-queue-leader-locator": invalid} // which is compared last
	if queue.Type != "" {
		arguments[amqp.QueueTypeArg] = queue.Type
	}
	for {
		err := conn.Ask(ctx, queue.Name, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue.Name, durable, false, false, false, arguments)
			return err
		})
		setting, value := Difference(err)
		switch {
		case setting == "durable" && durable:
			durable = false
		case setting == "auto_delete":
			queue.AutoDelete = true
			return true
		case queue.Type == "" || value == "" || arguments[setting] != nil:
			return err == nil || amqp091.Code(err) == amqp.PreconditionFailed
		default:
			arguments[setting] = typed(value)
			queue.Arguments[setting] = arguments[setting]
		}
	}
}

var inequivalent = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'(?s:.*current is (?:the value '([^']*)'|'+([^']+)'))?`)

// Difference returns the setting for which a broker refused a declaration, and its present value if that is shown.
func Difference(err error) (setting, value string) {
	if match := inequivalent.FindStringSubmatch(reason(err)); match != nil {
		return match[1], match[2] + match[3]
	}
	return "", ""
}

// typed turns a value that a broker has printed back into an argument.
func typed(value string) any {
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n
	}
	if value == "true" || value == "false" {
		return value == "true"
	}
	return value
}
