package scripts

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// These tests hold amqp091-go to what internal/wire/amqp091 and internal/rabbitmq assume of its internals. They follow
// its connection.go, channel.go, confirms.go, read.go and write.go at v1.17.0. Each names the code that relies on it.

// tap is the socket of a client, which notes how it is used.
type tap struct {
	net.Conn
	mu     sync.Mutex
	writes [][]byte
}

func (s *tap) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes = append(s.writes, slices.Clone(p))
	return s.Conn.Write(p)
}

// client is the bare library, with a channel, at a broker that has the queue q.
type client struct {
	*amqp.Channel
	t      *testing.T
	broker *scripted.Broker
	conn   *amqp.Connection
	socket *tap
}

func open(t *testing.T, b *scripted.Broker) (*amqp.Connection, *tap, error) {
	t.Helper()
	_, address, _ := strings.Cut(b.URI("app"), "@")
	raw, err := net.Dial("tcp", address)
	lab.Must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	socket := &tap{Conn: raw}
	// With no deadlines on offer, as in amqp091.socket.
	conn, err := amqp.Open(struct{ io.ReadWriteCloser }{socket}, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "app"}}, Locale: "en_US"})
	return conn, socket, err
}

func newClient(t *testing.T) client {
	t.Helper()
	c := client{t: t, broker: scripted.Start(t, "4.2.5")}
	c.broker.Queue("q", nil)
	var err error
	c.conn, c.socket, err = open(t, c.broker)
	lab.Must(t, err)
	c.Channel, err = c.conn.Channel()
	lab.Must(t, err)
	return c
}

// amqp091.bindUnwrapper finds a binding by the start of a write.
func TestLibraryStartsEachMethodWithANewWrite(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	c.broker.Exchange("x", "headers")
	var group sync.WaitGroup
	for size := range 8 {
		ch, err := c.conn.Channel()
		lab.Must(t, err)
		group.Go(func() {
			for i := range 8 {
				_ = ch.QueueBind("q", "k", "x", i < 7, amqp.Table{"": make([]byte, size*1500)})
			}
		})
	}
	group.Wait()
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	missing, frames := 0, 0
	for _, write := range c.socket.writes[1:] { // after the protocol's header
		if missing == 0 {
			missing, frames = 8+int(binary.BigEndian.Uint32(write[3:])), frames+1
		}
		if missing -= len(write); missing < 0 {
			t.Fatalf("frame %d shares a write with the next", frames)
		}
	}
	if frames < 64 {
		t.Errorf("saw %d frames, want all 64 bindings", frames)
	}
}

// amqp091.Binding.wrapped passes encoded arguments as bytes under an empty name.
func TestLibraryWritesBytesAsTheyAreAtTheEndOfABinding(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	c.broker.Exchange("x", "headers")
	lab.Must(t, c.QueueBind("q", "k", "x", false, amqp.Table{"": []byte("abc")}))
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	if last := c.socket.writes[len(c.socket.writes)-1]; !bytes.HasSuffix(last, []byte("\x00\x00\x00\x09\x00x\x00\x00\x00\x03abc\xce")) {
		t.Errorf("the frame is %q", last)
	}
}

// amqp091.PublishAndConfirm tells a nack from a closed channel by IsClosed, and then waits for the reason.
func TestLibraryNacksWhatIsPendingOnlyOnceTheChannelShowsClosed(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]scripted.Answer{
		"channel": scripted.CloseChannel(406, "no"), "connection": scripted.CloseConnection(320, "no"), "socket": scripted.HangUp,
	} {
		for range 20 {
			c := newClient(t)
			closed := c.NotifyClose(make(chan *amqp.Error, 1))
			c.broker.On("basic.publish", scripted.Always(answer))
			lab.Must(t, c.Confirm(false))
			confirm, err := c.PublishWithDeferredConfirm("", "q", true, false, amqp.Publishing{Body: []byte("m")})
			lab.Must(t, err)
			if confirm.Wait() || !c.IsClosed() {
				t.Fatalf("%s: acked is %v, and closed is %v", name, confirm.Acked(), c.IsClosed())
			}
			// amqp091.Code and amqp091.IsChannelError go by these two fields.
			if reply := <-closed; reply == nil || reply.Server != (name != "socket") || reply.Recover != (name == "channel") {
				t.Fatalf("%s: the reason is %#v", name, reply)
			}
		}
	}
}

// amqp091.Conn.Consume takes the close of a consumer's channel to come after the last of its deliveries.
func TestLibraryPassesOnAllDeliveriesBeforeACancelledConsumerEnds(t *testing.T) {
	t.Parallel()
	for name, cancel := range map[string]func(client){
		"by the client": func(c client) { lab.Must(t, c.Cancel("c", false)) },
		"by the broker": func(c client) { c.broker.Delete("q") },
	} {
		c := newClient(t)
		c.broker.Send("q", 5000) // unread, they must not hold up the answer to a call
		deliveries, err := c.Consume("q", "c", false, false, false, false, nil)
		lab.Must(t, err)
		cancel(c)
		lab.Must(t, c.Qos(1, 0, false))
		var n uint64
		for d := range deliveries {
			if n++; d.DeliveryTag != n {
				t.Fatalf("%s: delivery %d has the tag %d", name, n, d.DeliveryTag)
			}
		}
		// The feed acks afterwards, and cancels a consumer that the broker has cancelled.
		if err := errors.Join(c.Ack(n, true), c.Cancel("c", false)); n != 5000 || err != nil {
			t.Errorf("%s: %d deliveries, and then %v", name, n, err)
		}
	}
}

// A quorum queue of 4.3 closes the channel at a consumer timeout unless the client announces this.
func TestLibraryAnnouncesWhatBrokersMaySend(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	for _, capability := range []string{"consumer_cancel_notify", "connection.blocked", "basic.nack", "publisher_confirms"} {
		if !bytes.Contains(c.socket.writes[1], []byte(capability+"t\x01")) {
			t.Errorf("%s is not announced", capability)
		}
	}
}

// amqp091.Conn.Guard ends a call by closing the socket, and queue.ackTracker would ack the wrong messages after a silent reconnect.
func TestLibraryEndsCallsWithTheSocketAndStaysClosed(t *testing.T) {
	t.Parallel()
	c := newClient(t)
	c.broker.On("basic.qos", func(scripted.Call) scripted.Answer {
		_ = c.socket.Close()
		return scripted.Silence
	})
	closed := c.conn.NotifyClose(make(chan *amqp.Error, 1))
	if err := c.Qos(1, 0, false); err == nil {
		t.Fatal("the call succeeded")
	}
	for range closed { //nolint:revive // it is closed for good, or the test hangs
	}
	if _, err := c.conn.Channel(); !errors.Is(err, amqp.ErrClosed) || len(c.broker.Calls("connection.open")) != 1 {
		t.Errorf("a new channel gives %v, after %d logins", err, len(c.broker.Calls("connection.open")))
	}
}

// amqp091.Connector.diagnose finds the step at which a handshake failed by these errors.
func TestLibraryBlamesTheStepOfAFailedHandshake(t *testing.T) {
	t.Parallel()
	for method, want := range map[string]error{"connection.start-ok": amqp.ErrCredentials, "connection.open": amqp.ErrVhost} {
		b := scripted.Start(t, "4.2.5")
		b.On(method, scripted.Always(scripted.HangUp))
		if _, _, err := open(t, b); !errors.Is(err, want) {
			t.Errorf("a hang-up at %s gives %v", method, err)
		}
	}
}

// amqp091.checkTable finds exactly the headers over which the library would close the connection.
func TestLibraryDecodesHeadersUpToItsLimits(t *testing.T) {
	t.Parallel()
	sized := func(kind string, content []byte) []byte {
		return append(binary.BigEndian.AppendUint32([]byte(kind), uint32(len(content))), content...)
	}
	nested := func(depth int) []byte {
		value := []byte("V")
		for range depth {
			value = sized("F", append([]byte("\x01k"), value...))
		}
		return value
	}
	table := func(fields int) []byte {
		var content []byte
		for i := range fields {
			content = fmt.Appendf(content, "\x04%04dV", i)
		}
		return sized("F", content)
	}
	for name, value := range map[string][]byte{
		"31 tables deep": nested(31), "32 tables deep": nested(32), "33 tables deep": nested(33),
		"8192 elements": sized("A", bytes.Repeat([]byte("V"), 8192)), "8193 elements": sized("A", bytes.Repeat([]byte("V"), 8193)),
		"8192 fields": table(8192), "8193 fields": table(8193),
		"type L": []byte("L12345678"), "type U": []byte("U12"), "a decimal": []byte("D12345"), "type i": []byte("i1234"),
	} {
		c, headers := newClient(t), sized("", append([]byte("\x01h"), value...))
		c.broker.Publish(scripted.Message{Key: "q", Properties: append([]byte{0x20, 0}, headers...)})
		_, _, library := c.Get("q", true)
		if _, filter := amqp091.ParseTable(headers); (library == nil) != (filter == nil) {
			t.Errorf("%s: the library says %v, and the intake %v", name, library, filter)
		}
	}
}
