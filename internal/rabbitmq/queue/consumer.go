package queue

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// replyPatience is how long a reply may wait behind deliveries that the link has no room for.
// After that, letting them overflow frees the broker sooner than working through them.
const replyPatience = 20 * time.Second

// consumer is one subscription. Its prefetch is fixed for life.
type consumer struct {
	tag      string
	prefetch int
	after    uint64        // its deliveries have higher tags than this
	done     chan struct{} // closed once the last of them has been passed on
}

func (c *consumer) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// changeConsumer runs the calls that stop or replace a consumer. Their replies may come behind any number of deliveries.
func (f *feed) changeConsumer(ctx context.Context, calls func() error) error {
	f.changing.Store(true)
	defer f.changing.Store(false)
	timer := time.AfterFunc(replyPatience, func() { f.limiter.NeverPause(true) })
	err := calls()
	if !timer.Stop() && ctx.Err() == nil {
		f.limiter.NeverPause(false)
	}
	return err
}

// start begins to consume, when there is no consumer.
func (f *feed) start(prefetch int) error {
	if err := f.setDemandMarker(true); err != nil {
		return err
	}
	if err := f.call(func() error { return f.qos(prefetch) }); err != nil {
		return err
	}
	c, err := f.consume(prefetch)
	f.current.Store(c)
	return err
}

// dropCancelled forgets a consumer that the broker has ended, and returns the cause.
func (f *feed) dropCancelled(ctx context.Context, c *consumer) error {
	f.current.Store(nil)
	if f.ch.IsClosed() {
		return amqp091.CloseError(<-f.closed)
	}
	// After a timeout, a quorum queue of 4.3 keeps the consumer, and would go on delivering what nobody reads.
	return cmp.Or(f.changeConsumer(ctx, func() error { return f.cancel(c, false) }), errCancelled)
}

// qos sets the prefetch of the next consumer, and leaves the present one alone.
func (f *feed) qos(prefetch int) error {
	if err := f.ch.Qos(prefetch, 0, false); err != nil {
		return fmt.Errorf("set the prefetch: %w", err)
	}
	return nil
}

func (f *feed) consume(prefetch int) (*consumer, error) {
	link := f.source.link
	f.consumers++
	c := &consumer{
		// Before 4.0, a quorum queue takes back a lost channel's messages in the order of its consumers' tags.
		tag:      fmt.Sprintf("%s%s.%09d", control.Prefix, link.Name, f.consumers),
		prefetch: prefetch,
		after:    f.acks.latest(),
		done:     make(chan struct{}),
	}
	err := f.conn.Consume(f.ch, amqp091.Subscription{Queue: f.source.queue, Tag: c.tag, Arguments: f.consumerArguments(), Deliver: f.pass, Ended: func() {
		close(c.done)
		f.wake.Send()
	}})
	if err != nil {
		return nil, amqp091.WithPermissionRemedy(fmt.Errorf("consume queue %q: %w", f.source.queue, err), "read")
	}
	return c, nil
}

func (f *feed) consumerArguments() amqp.Table {
	link := f.source.link
	arguments := amqp091.Table(link.From.ConsumerArguments)
	priority, set := arguments["x-priority"].(int64)
	if link.OnDemand && !set {
		priority = -1 // the source's own consumers come first
	}
	if f.outranks {
		priority++
	}
	if set || priority != 0 {
		arguments["x-priority"] = priority
	}
	return arguments
}

// pass records a delivery, and hands it to the engine.
func (f *feed) pass(d *amqp091.Delivery) {
	tag, err := f.acks.deliver(d)
	f.source.control.Stir()
	switch {
	case err != nil:
		f.conn.Abort(err)
	case d.Overflow:
		f.wake.Send()
	default:
		if f.source.loss != nil {
			f.source.loss.note(d)
		}
		f.inbox.Deliver(f.newDelivery(d, tag))
		if !f.delivered.Swap(true) {
			f.wake.Send()
		}
	}
}

// stop ends the consumer. Its deliveries stay ackable.
func (f *feed) stop(ctx context.Context, c *consumer) error {
	if f.acks.overflowed().count == 0 {
		f.awaitQuiet(ctx, c)
	}
	if ctx.Err() != nil {
		return nil // closing the channel requeues everything, in order
	}
	f.current.Store(nil)
	return f.cancel(c, false)
}

// awaitQuiet waits until no delivery is on its way, since a quorum queue counts one that a cancel
// overtakes as failed. While messages are waiting, a silence shows only that the broker is busy.
func (f *feed) awaitQuiet(ctx context.Context, c *consumer) {
	const patience = 2 * time.Second // a consumer that waits to be the single active one is never served
	for began := time.Now(); !f.awaitExhausted(ctx, c) && ctx.Err() == nil && time.Since(began) < patience; {
		asked := time.Now()
		queue, err := f.declarePassive()
		if busy := queue.Consumers == 0 && time.Since(asked) > lull; err != nil || queue.Messages == 0 && !busy {
			return // the cancel reports an error
		}
	}
}

// cancel ends a consumer, and returns once all that it was sent has been passed on. Only an exhausted
// one, with no credit left, may be cancelled without waiting for the reply: what is on its way would be dropped.
func (f *feed) cancel(c *consumer, exhausted bool) error {
	if err := f.ch.Cancel(c.tag, exhausted); err != nil {
		return fmt.Errorf("cancel the consumer: %w", err)
	}
	<-c.done
	return nil
}

// newDelivery converts a delivery, and adds what the engine needs to keep the source from discarding it.
func (f *feed) newDelivery(d *amqp091.Delivery, tag uint64) engine.Delivery {
	s := f.source
	delivery := engine.Delivery{
		Message:       newMessage(d, s.replayLink),
		Overhead:      d.Cost - d.Size,
		Tag:           tag,
		Redelivered:   d.Redelivered || s.former != nil && s.former.MaybeSent,
		Undecodable:   d.Undecodable,
		MaxDeliveries: f.settings.maxDeliveries,
		OnlyCopy:      f.settings.alternate || s.buffer != nil && s.buffer.binder.SawAlternateExchange(),
	}
	if d.Redelivered { // on a first delivery, the header can only be a publisher's
		count, _ := d.Headers["x-delivery-count"].(int64)
		delivery.Count = int(count)
	}
	if d.Expiration != "" && s.link.Expiration != config.ExpirationKeep && s.link.SetProperties.Expiration == nil {
		if ms, err := strconv.ParseUint(d.Expiration, 10, 40); err == nil {
			delivery.TTL = new(time.Duration(ms) * time.Millisecond)
		}
	}
	return delivery
}

// newMessage gives a replayed message back the exchange to which it was first published.
func newMessage(d *amqp091.Delivery, link string) *publish.Message {
	// Anyone can set the header, so it counts only on a message from the replay exchange, which takes write permission.
	if strings.HasPrefix(d.Exchange, control.Prefix) && d.Exchange == control.ReplayExchange(link) {
		d.Exchange, _ = d.Headers[control.ReplayedFromHeader].(string)
		delete(d.Headers, control.ReplayedFromHeader)
	}
	return new(publish.Delivered(d))
}

// Pinned implements engine.Pinner. Without its consumer an auto-delete queue goes, and a consumer that waits to be the
// single active one takes over for good. A queue that allows one delivery would discard a message that the cancel overtakes.
func (f *feed) Pinned() bool { return f.source.pinned(f.settings) }

func (s *Source) pinned(settings sourceSettings) bool {
	return s.link.From.AllowAutoDelete || settings.singleActive && s.control.Consumers() > 1 || settings.maxDeliveries == 1
}
