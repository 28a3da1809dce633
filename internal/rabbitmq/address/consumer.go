package address

import (
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

const (
	// maxPause is how long a message may wait for memory with the socket unread. Brokers give up on a reader after 30 s.
	maxPause = 10 * time.Second
	// perDelivery is the heap that the client library and the feed take for an unsettled message.
	perDelivery = 320
)

var errOverflow = errors.New("more has arrived than the link has memory for; it takes the rest once it has delivered what it holds")

// consumer is a feed's connection with its receiving link. Its messages come on the connection's own goroutine,
// and the deliveries that settle them on another, in the same order.
type consumer struct {
	*amqp10.Receiver
	feed *feed

	mu        sync.Mutex
	arrivals  fifo.Queue[engine.Delivery] // whose deliveries have yet to come; one with no message has overflowed
	credit    int                         // what the broker may still send
	arrivedAt time.Time                   // of the latest message

	overflowing bool // only onMessage uses it
}

// onMessage waits until there is memory for a message. Once one has waited too long, it and all behind it are left to the broker.
func (c *consumer) onMessage(raw []byte, closed <-chan struct{}) {
	var d engine.Delivery
	if !c.overflowing {
		d = c.feed.newDelivery(raw)
		if c.overflowing = !admit(c.feed.share(), d, closed); c.overflowing {
			d = engine.Delivery{}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrivals.Push(d)
	c.credit, c.arrivedAt = max(0, c.credit-1), time.Now()
}

func admit(share *memory.Share, d engine.Delivery, closed <-chan struct{}) bool {
	if share == nil { // the broker sends without credit
		return false
	}
	if share.Take(d.Cost()) {
		return true
	}
	for timeout := time.After(maxPause); ; {
		select {
		case <-share.Changed():
			if share.Take(d.Cost()) {
				return true
			}
		case <-timeout: // a message that has been back before must not use up its deliveries because other links have the memory
			return d.Count > 0 && share.Overdraw(d.Cost(), d.Budget().HalfUsed() || d.MaxDeliveries == 0 && share.Held() == 0)
		case <-closed:
			return false
		}
	}
}

func (f *feed) newDelivery(raw []byte) engine.Delivery {
	link := f.source.link
	fromRabbitMQ := link.From.Kind == config.Queue
	m, err := publish.NewEncoded(raw, link.From.Name, fromRabbitMQ)
	count, first := m.Deliveries()
	if fromRabbitMQ && !first { // before 4.3, the delivery limit also counts a clean detach, and the header's field does not
		returns, _ := m.Header("x-delivery-count").(int64)
		count = max(count, int(returns))
	}
	d := engine.Delivery{
		Message: m, Overhead: m.Overhead() + perDelivery, Undecodable: err,
		Count: count, MaxDeliveries: f.maxDeliveries, Redelivered: count > 0 || fromRabbitMQ && !first,
	}
	if link.Expiration != config.ExpirationKeep && link.SetProperties.Expiration == nil {
		d.TTL = m.TTL()
	}
	return d
}

// receive passes deliveries to the feed until the link ends or overflows.
func (c *consumer) receive() error {
	for {
		handle, err := c.Next()
		if err != nil {
			return err
		}
		c.mu.Lock()
		d := c.arrivals.At(0)
		c.mu.Unlock()
		if d.Message == nil {
			return errOverflow
		}
		c.feed.deliver(d, handle)
		c.mu.Lock()
		c.arrivals.Pop() // only now, or the message would for a moment count against no credit
		usedUp := c.credit == 0 && c.arrivals.Len() == 0
		c.mu.Unlock()
		if usedUp {
			c.feed.wake.Send()
		}
	}
}

// expected returns the credit that the broker has, the messages that are on their way to the engine, and when the latest came.
func (c *consumer) expected() (credit, arriving int, latest time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.credit, c.arrivals.Len(), c.arrivedAt
}

func (c *consumer) addCredit(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit = max(0, c.credit+n)
}
