package broker

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// returnsPerRead is more returned messages than fit in the 4 KiB that the library reads at a time.
const returnsPerRead = 128

// Returns subscribes to the returned messages of the connection's one publishing channel.
//
// The library discards a return that it cannot hand over within 5 s, and then reports the message
// as confirmed. So that not even a frozen process can bring that about, the socket is read only while
// there is room for all the returns that the read could bring.
func (c *Conn) Returns(ch *amqp.Channel) <-chan amqp.Return {
	returns := ch.NotifyReturn(make(chan amqp.Return, 2*returnsPerRead))
	c.socket.returns.Store(&returns)
	return returns
}

func (s *socket) awaitRoomForReturns() {
	for s.cause() == nil {
		if returns := s.returns.Load(); returns == nil || len(*returns) <= returnsPerRead {
			return
		}
		time.Sleep(100 * time.Microsecond)
	}
}
