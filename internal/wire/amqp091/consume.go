package amqp091

import (
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Delivery is a message from a queue.
type Delivery struct {
	Message
	DeliveryInfo
	Tag         uint64
	Redelivered bool
}

// DeliveryInfo is what a delivery takes in memory, and what is missing from it.
type DeliveryInfo struct {
	Size int // the payload
	Cost int // the heap that it takes, which counts against the InflightLimiter until it is released
	// Overflow says that there was no room. The body and headers were discarded, so the message must be requeued.
	Overflow bool
	// Undecodable says why the delivery has no headers. RawHeaders then holds them as they came.
	Undecodable error
	RawHeaders  []byte
}

// Subscription is what a consumer asks for. Each message is to be acked.
type Subscription struct {
	Queue, Tag string // the tag must be new to the connection, or that of a consumer which has ended
	Arguments  amqp.Table
	NoWait     bool
	// Deliver is called on the goroutine that reads the connection, so it must not wait. The delivery is reused when it returns.
	Deliver func(*Delivery)
	// Ended is called after the last Deliver, once the consumer is cancelled or its channel has closed.
	Ended func()
}

// Consume starts a consumer on a connection that has a limiter. Only one channel at a time may consume.
func (c *Conn) Consume(ch *amqp.Channel, s Subscription) error {
	consumers, added := &c.socket.consumers, &consumer{deliver: s.Deliver}
	consumers.set(s.Tag, added)
	nothing, err := ch.Consume(s.Queue, s.Tag, false, false, false, s.NoWait, s.Arguments)
	end := func() {
		consumers.set(s.Tag, nil)
		added.end()
	}
	if err != nil {
		end()
		return err
	}
	c.workers.Go(func() {
		for range nothing { //nolint:revive // the intake takes the deliveries, so the library only closes this
		}
		end()
		s.Ended()
	})
	return nil
}

// ConsumeBuffered returns a channel that has each delivery of a consumer with this prefetch, and that closes when the consumer ends.
func (c *Conn) ConsumeBuffered(ch *amqp.Channel, s Subscription, prefetch int) (<-chan *Delivery, error) {
	deliveries := make(chan *Delivery, prefetch)
	s.Ended = func() { close(deliveries) }
	s.Deliver = func(d *Delivery) {
		select {
		case deliveries <- new(*d):
		default:
			c.Abort(errOverPrefetch)
		}
	}
	if err := c.Consume(ch, s); err != nil {
		return nil, err
	}
	return deliveries, nil
}

var errOverPrefetch = errors.New("the broker delivered more than the prefetch")

// consumer is where the intake takes the deliveries with one tag.
type consumer struct {
	mu      sync.Mutex
	deliver func(*Delivery) // nil once it has ended
}

func (c *consumer) pass(d *Delivery) (taken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deliver != nil {
		c.deliver(d)
	}
	return c.deliver != nil
}

func (c *consumer) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliver = nil
}

// consumers are a connection's, by tag. A marker's deliveries go to the library, and any others are discarded.
type consumers struct {
	mu    sync.Mutex
	byTag map[string]*consumer
}

func (all *consumers) find(tag []byte) *consumer {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byTag[string(tag)]
}

// set adds a consumer, or with nil removes one.
func (all *consumers) set(tag string, c *consumer) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byTag[tag] = c; c == nil {
		delete(all.byTag, tag)
	}
}
