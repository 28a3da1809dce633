package streams

import (
	"errors"
	"sync"

	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Application starts a named consumer as the library's examples write one: it resumes after its stored offset, and stores
// offsets as it goes. It knows nothing of wanbridge. The result stops it, with its last offsets stored.
func (c *Client) Application(consumer, name string, superStream bool, handle func(body []byte)) (stop func()) {
	c.t.Helper()
	var mu sync.Mutex
	handled, stopped := map[string]int64{}, false
	handler := func(at stream.ConsumerContext, m *streamamqp.Message) {
		mu.Lock()
		defer mu.Unlock()
		if stopped {
			return
		}
		handle(m.GetData())
		offset := at.Consumer.GetOffset()
		handled[at.Consumer.GetStreamName()] = offset
		if offset%storeEvery == 0 {
			_ = at.Consumer.StoreCustomOffset(offset) // the next one makes up for it
		}
	}
	resume := func(name string, _ bool) stream.OffsetSpecification {
		offset, err := c.QueryOffset(consumer, name)
		if errors.Is(err, stream.OffsetNotFoundError) {
			return stream.OffsetSpecification{}.First()
		} else if err != nil {
			c.t.Errorf("the offset of %s in %s: %v", consumer, name, err)
		}
		return stream.OffsetSpecification{}.Offset(offset + 1)
	}
	var closeConsumer func()
	if superStream {
		running, err := c.NewSuperStreamConsumer(name, handler, stream.NewSuperStreamConsumerOptions().SetConsumerName(consumer).
			SetManualCommit().SetOffset(stream.OffsetSpecification{}.First()).SetSingleActiveConsumer(stream.NewSingleActiveConsumer(resume)))
		lab.Must(c.t, err)
		closeConsumer = func() { _ = running.Close() }
	} else {
		closeConsumer = c.consume(name, from(resume(name, true)).SetConsumerName(consumer).SetManualCommit(), handler)
	}
	return func() {
		c.t.Helper()
		mu.Lock()
		stopped = true
		mu.Unlock()
		closeConsumer()
		for partition, offset := range handled {
			lab.Eventually(c.t, "the last offset of "+consumer, func() bool {
				lab.Must(c.t, c.StoreOffset(consumer, partition, offset))
				stored, err := c.QueryOffset(consumer, partition)
				return err == nil && stored == offset
			})
		}
	}
}

// storeEvery is about how many messages an Application handles between two stores.
const storeEvery = 10
