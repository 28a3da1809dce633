package probe

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// defaultDisconnected is RabbitMQ's consumer_disconnected_timeout.
	defaultDisconnected = time.Minute
	// statisticsAge is the oldest that the management API's figures are.
	statisticsAge = 10 * time.Second
)

// Delays are how long a quorum queue of RabbitMQ 4.3 can hide messages, which are then missing from its depth and
// are overtaken by later ones.
type Delays struct {
	Retry        time.Duration // the longest for a message that was requeued; 0 if none is seen
	Disconnected time.Duration // for those of a consumer whose node cannot be reached
}

// QueueDelays asks the management API, since AMQP shows neither. Without an answer it returns the defaults.
func QueueDelays(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint, name string) Delays {
	if !conn.Version().AtLeast(4, 3) {
		return Delays{}
	}
	queue, ok := askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (management.Queue, error) {
		return api.QueueSettings(ctx, at.VHost, name)
	})
	if ok && queue.Type != amqp.QueueTypeQuorum {
		return Delays{}
	}
	delays := Delays{Disconnected: defaultDisconnected}
	if timeout, set := lowerOf(queue, "consumer-disconnected-timeout"); set {
		delays.Disconnected = timeout
	}
	byPolicy, _ := queue.EffectivePolicy["delayed-retry-type"].(string)
	byArgument, _ := queue.Arguments["x-delayed-retry-type"].(string)
	least, _ := lowerOf(queue, "delayed-retry-min")
	most, _ := lowerOf(queue, "delayed-retry-max")
	if cmp.Or(byPolicy, byArgument, "disabled") != "disabled" && least > 0 {
		delays.Retry = max(least, most)
	}
	return delays
}

// lowerOf returns the lower of a policy's and an argument's milliseconds.
func lowerOf(queue management.Queue, key string) (lower time.Duration, set bool) {
	for _, value := range []any{queue.EffectivePolicy[key], queue.Arguments["x-"+key]} {
		if ms, ok := value.(int64); ok && (!set || time.Duration(ms)*time.Millisecond < lower) {
			lower, set = time.Duration(ms)*time.Millisecond, true
		}
	}
	return lower, set
}

// AwaitRetries returns nil once a queue's depth includes all that was requeued before the call, as far
// as can be seen. It waits out a short delay, and otherwise for statistics that show whether any are hidden.
func AwaitRetries(ctx context.Context, conn *amqp091.Conn, dialer *dial.Dialer, at config.Endpoint, name string) error {
	delay := QueueDelays(ctx, conn, dialer, at, name).Retry
	if delay == 0 || !backoff.Sleep(ctx, min(delay, statisticsAge)) || delay <= statisticsAge {
		return ctx.Err()
	}
	delayed, _ := askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (*int, error) {
		return api.Delayed(ctx, at.VHost, name)
	})
	if delayed != nil && *delayed == 0 {
		return nil
	}
	return fault.With(fmt.Errorf("queue %q may hold more than it shows: delayed retry hides messages for up to %v", name, delay),
		"Try again after that time, and keep policies with delayed-retry-type off the queue.")
}
