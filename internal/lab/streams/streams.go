// Package streams publishes to and reads the lab's streams with RabbitMQ's own client library, which
// shares no protocol code with the product.
package streams

import (
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/logs"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// batchBytes keeps a batch within the broker's frame limit, which the library does not see to.
const batchBytes = 256 << 10

// Client is a connection to one vhost. Its methods fail the T that it was made with. The library
// reconnects badly, so make a new client after a node's restart.
type Client struct {
	*stream.Environment
	t lab.T
}

// quiet drops the library's log, which reports every close as an error.
var quiet = sync.OnceFunc(func() { logs.SetLogger(slog.New(slog.DiscardHandler)) })

// Connect opens a client, until t ends.
func Connect(t lab.T, v *lab.VHost) *Client {
	t.Helper()
	quiet()
	host, port, err := net.SplitHostPort(v.Node.Stream)
	lab.Must(t, err)
	number, err := strconv.Atoi(port)
	lab.Must(t, err)
	env, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(v.StreamURI()).
		SetAddressResolver(stream.AddressResolver{Host: host, Port: number}).
		SetReadBuffer(0).SetWriteBuffer(0).SetRPCTimeout(lab.Patience))
	lab.Must(t, err)
	t.Cleanup(func() { _ = env.Close() })
	return &Client{env, t}
}

// Create makes a stream with no limits.
func (c *Client) Create(name string) {
	c.t.Helper()
	lab.Must(c.t, c.DeclareStream(name, nil))
}

// Send publishes count numbered messages with bodies of a size, and waits for their confirms.
func (c *Client) Send(ledger *lab.Ledger, name string, count, size int) {
	c.t.Helper()
	numbers := make([]int, count)
	c.publish(name, stream.NewProducerOptions(), count, max(batchBytes/(size+64), 1), func(i int) message.StreamMessage {
		var body []byte
		numbers[i], body = ledger.Next(size)
		return streamamqp.NewMessage(body)
	})
	for _, n := range numbers {
		ledger.Confirmed(n)
	}
}

// Fill publishes count messages in batches of a size, and waits for their confirms.
func (c *Client) Fill(name string, count, batchSize int, body func() []byte) {
	c.t.Helper()
	c.publish(name, stream.NewProducerOptions(), count, batchSize, func(int) message.StreamMessage { return streamamqp.NewMessage(body()) })
}

// Post publishes messages in one batch, and waits for their confirms. The options may be nil.
func (c *Client) Post(name string, options *stream.ProducerOptions, messages ...message.StreamMessage) {
	c.t.Helper()
	if options == nil {
		options = stream.NewProducerOptions()
	}
	c.publish(name, options, len(messages), len(messages), func(i int) message.StreamMessage { return messages[i] })
}

func (c *Client) publish(name string, options *stream.ProducerOptions, count, batchSize int, build func(int) message.StreamMessage) {
	c.t.Helper()
	producer, err := c.NewProducer(name, options.SetConfirmationTimeOut(lab.Patience))
	lab.Must(c.t, err)
	defer func() { _ = producer.Close() }()
	var confirmed atomic.Int64
	confirms := producer.NotifyPublishConfirmation()
	go func() {
		for statuses := range confirms {
			for _, status := range statuses {
				if status.IsConfirmed() {
					confirmed.Add(1)
				}
			}
		}
	}()
	var batch []message.StreamMessage
	for i := range count {
		if batch = append(batch, build(i)); len(batch) == batchSize || i == count-1 {
			lab.Must(c.t, producer.BatchSend(batch))
			batch = nil
		}
	}
	lab.Eventually(c.t, fmt.Sprintf("%d confirms from %s", count, name), func() bool { return confirmed.Load() == int64(count) })
}

// Raw is a message that is published as these very bytes.
func Raw(encoded []byte) message.StreamMessage { return raw{streamamqp.NewMessage(nil), encoded} }

type raw struct {
	*streamamqp.AMQP10
	encoded []byte
}

func (r raw) MarshalBinary() ([]byte, error) { return r.encoded, nil }

// Receive reads a stream into the ledgers from its start: until none misses a message, and then on to
// its end, where duplicates would be.
func (c *Client) Receive(name string, ledgers ...*lab.Ledger) {
	c.t.Helper()
	var read, last, strays atomic.Int64
	defer c.consume(name, from(stream.OffsetSpecification{}.First()), func(at stream.ConsumerContext, m *streamamqp.Message) {
		resent, _ := m.Annotations[lab.ResentHeader].(bool)
		if !slices.ContainsFunc(ledgers, func(l *lab.Ledger) bool { return l.Arrived(m.GetData(), resent) }) {
			strays.Add(1)
		}
		read.Store(at.Consumer.GetOffset() + 1)
	})()
	lab.Until(c.t, "every message in "+name, func() error {
		if slices.ContainsFunc(ledgers, func(l *lab.Ledger) bool { return l.Missing() > 0 }) {
			return fmt.Errorf("%v", ledgers)
		}
		return nil
	})
	defer c.consume(name, from(stream.OffsetSpecification{}.Last()), func(at stream.ConsumerContext, _ *streamamqp.Message) {
		last.CompareAndSwap(0, at.Consumer.GetOffset()+int64(at.GetEntriesCount()))
	})()
	lab.Eventually(c.t, "the end of "+name, func() bool { return last.Load() > 0 && read.Load() >= last.Load() })
	if n := strays.Load(); n > 0 {
		c.t.Errorf("%s holds %d messages that are in no ledger", name, n)
	}
}

// Take waits for count messages in a stream, and returns them. With nil options they are its first.
func (c *Client) Take(name string, options *stream.ConsumerOptions, count int) []*streamamqp.Message {
	c.t.Helper()
	if options == nil {
		options = from(stream.OffsetSpecification{}.First())
	}
	arrived := make(chan *streamamqp.Message, count)
	stop := c.consume(name, options, func(_ stream.ConsumerContext, m *streamamqp.Message) {
		if len(arrived) < count {
			arrived <- m
		}
	})
	defer stop()
	lab.Eventually(c.t, fmt.Sprintf("%d messages in %s", count, name), func() bool { return len(arrived) == count })
	taken := make([]*streamamqp.Message, count)
	for i := range taken {
		taken[i] = <-arrived
	}
	return taken
}

func from(offset stream.OffsetSpecification) *stream.ConsumerOptions {
	return stream.NewConsumerOptions().SetOffset(offset)
}

// consume waits for the stream to exist.
func (c *Client) consume(name string, options *stream.ConsumerOptions, handler stream.MessagesHandler) (stop func()) {
	c.t.Helper()
	var consumer *stream.Consumer
	lab.Until(c.t, "a consumer of "+name, func() (err error) {
		consumer, err = c.NewConsumer(name, handler, options)
		return err
	})
	return func() { _ = consumer.Close() }
}
