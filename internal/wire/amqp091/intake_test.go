package amqp091

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const testFrameSize = 128 << 10

func frame(kind byte, payload ...[]byte) []byte {
	return endFrame(append(appendPrefix(nil, kind, 1, 0), slices.Concat(payload...)...), 0)
}

func methodFrame(m method, arguments string) []byte {
	return frame(frameMethod, binary.BigEndian.AppendUint32(nil, uint32(m)), []byte(arguments))
}

// deliverTo starts the delivery with the tag 7, from the exchange x with the key k.
func deliverTo(consumer string) []byte {
	return methodFrame(basicDeliver, string(appendShort(nil, consumer))+"\x00\x00\x00\x00\x00\x00\x00\x07\x01\x01x\x01k")
}

// header has a content type before its table, and a delivery mode after it.
func header(table []byte, bodySize uint64) []byte {
	flags := uint16(flagContentType | flagDeliveryMode)
	if table != nil {
		flags |= flagHeaders
	}
	return frame(frameHeader, binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, bodySize), flags), []byte{1, 'a'}, table, []byte{2})
}

func delivery(table []byte, body string) []byte {
	frames := slices.Concat(deliverTo("c"), header(table, uint64(len(body))))
	for part := range slices.Chunk([]byte(body), 3) {
		frames = append(frames, frame(frameBody, part)...)
	}
	return frames
}

type closable struct{ dial.Conn }

func (closable) Close() error                        { return net.ErrClosed }
func (closable) ExpectHeartbeats(int, time.Duration) {}

// intakeOf returns a socket that reads these frames, a byte at a time.
func intakeOf(limiter *InflightLimiter, frames []byte) *socket {
	s := newSocket(closable{}, 0, limiter)
	s.frameSize.Store(testFrameSize)
	s.intake.in = bufio.NewReader(iotest.OneByteReader(bytes.NewReader(frames)))
	return s
}

// takeIn returns the deliveries to the consumer c, and what the client library would read.
func takeIn(limiter *InflightLimiter, frames []byte) (deliveries []Delivery, rest []byte, err error) {
	s := intakeOf(limiter, frames)
	s.consumers.set("c", &consumer{deliver: func(d *Delivery) { deliveries = append(deliveries, *d) }})
	rest, err = io.ReadAll(s)
	return deliveries, rest, err
}

func nested(depth int) amqp.Table {
	if depth == 0 {
		return amqp.Table{}
	}
	return amqp.Table{"in": nested(depth - 1)}
}

func TestDeliveryComesWithoutHeadersThatAClientCouldNotRead(t *testing.T) {
	for name, c := range map[string]struct {
		table []byte
		cause string
	}{
		"no headers":       {},
		"every type":       {table: AppendTable(nil, tableOfEveryType)},
		"deepest allowed":  {table: AppendTable(nil, nested(32))},
		"too deep":         {AppendTable(nil, nested(33)), "nested"},
		"longest allowed":  {table: AppendTable(nil, amqp.Table{"a": make([]any, 8192)})},
		"too long":         {AppendTable(nil, amqp.Table{"a": make([]any, 8193)}), "8192 elements"},
		"unknown type":     {[]byte{0, 0, 0, 11, 1, 'n', 'L', 0, 0, 0, 0, 0, 0, 0, 1}, "type 'L'"},
		"outgrown a frame": {AppendTable(nil, amqp.Table{"a": make([]byte, testFrameSize)}), "frames hold"},
	} {
		t.Run(name, func(t *testing.T) {
			got, rest, err := takeIn(NewInflightLimiter(1<<20), slices.Concat(delivery(c.table, "body"), delivery(nil, "next")))
			if len(got) != 2 || len(rest) > 0 || err != nil || string(got[1].Body) != "next" {
				t.Fatalf("got %d deliveries, %d bytes for the library, and %v", len(got), len(rest), err)
			}
			d, want := got[0], Message{Exchange: "x", Key: "k", Publishing: amqp.Publishing{ContentType: "a", DeliveryMode: 2, Body: []byte("body")}}
			if c.cause == "" {
				want.Headers, _ = ParseTable(c.table)
			} else if d.Undecodable == nil || !strings.Contains(d.Undecodable.Error(), c.cause) || !bytes.Equal(d.RawHeaders, c.table) {
				t.Errorf("the delivery says %v, and keeps %d of %d bytes", d.Undecodable, len(d.RawHeaders), len(c.table))
			}
			if !reflect.DeepEqual(d.Message, want) || d.Tag != 7 || !d.Redelivered {
				t.Errorf("got %.200v", d)
			}
		})
	}
}

func TestLibraryGetsEveryOtherFrameEvenInTheMiddleOfAMessage(t *testing.T) {
	marker := slices.Concat(deliverTo(markerTag), header(nil, 1), frame(frameBody, []byte("m")))
	elsewhere := endFrame(appendPrefix(nil, frameBody, 2, 0), 0)
	got, rest, err := takeIn(NewInflightLimiter(10), slices.Concat(marker, deliverTo("c"), heartbeatFrame, header(nil, 1), elsewhere, frame(frameBody, []byte("1"))))
	if len(got) != 1 || string(got[0].Body) != "1" || !bytes.Equal(rest, slices.Concat(marker, heartbeatFrame, elsewhere)) || err != nil {
		t.Errorf("got %v, %q for the library, and %v", got, rest, err)
	}
}

func TestDeliveryToAConsumerThatHasEndedIsDiscardedUnread(t *testing.T) {
	late := slices.Concat(deliverTo("ended"), header(AppendTable(nil, nested(33)), 1), frame(frameBody, []byte("1")))
	got, rest, err := takeIn(NewInflightLimiter(10), slices.Concat(late, delivery(nil, "2")))
	if len(got) != 1 || string(got[0].Body) != "2" || len(rest) > 0 || err != nil {
		t.Errorf("got %v, %q for the library, and %v", got, rest, err)
	}
}

func TestMalformedMessageEndsTheConnectionAndIsNotDelivered(t *testing.T) {
	unended := func(frames []byte) []byte { return append(frames[:len(frames)-1], 0) }
	for name, frames := range map[string][]byte{
		"a short method":          slices.Concat(methodFrame(basicDeliver, "\x01c\x00"), header(nil, 0)),
		"a short header":          slices.Concat(deliverTo("c"), header([]byte{0, 0, 0, 9}, 0)),
		"no header":               slices.Concat(deliverTo("c"), frame(frameBody)),
		"an impossible size":      slices.Concat(deliverTo("c"), header(nil, 1<<63)),
		"too much body":           slices.Concat(deliverTo("c"), header(nil, 1), frame(frameBody, []byte("12"))),
		"another message between": slices.Concat(deliverTo("c"), header(nil, 1), delivery(nil, "1")),
		"no end to the method":    slices.Concat(unended(deliverTo("c")), header(nil, 0)),
		"no end to the header":    unended(delivery(nil, "")),
		"no end to the body":      unended(delivery(nil, "1")),
	} {
		if got, _, err := takeIn(NewInflightLimiter(1<<20), frames); len(got) > 0 || !errors.Is(err, errBadFrame) {
			t.Errorf("%s: got %v, and %v", name, got, err)
		}
	}
	whole := delivery(nil, "body")
	for length := range whole {
		if got, _, _ := takeIn(NewInflightLimiter(1<<20), whole[:length]); len(got) > 0 {
			t.Errorf("cut after %d of %d bytes: got %v", length, len(whole), got)
		}
	}
}

func TestFullLimiterPausesAndThenEmptiesAllThatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		got, _, _ := takeIn(NewInflightLimiter(2*memory.PerMessage+200), slices.Concat(delivery(nil, "12345678"), delivery(nil, strings.Repeat("x", 200)), delivery(nil, "1")))
		// The last would fit, but keeping it would put it ahead of the one before.
		if !slices.EqualFunc(got, []string{"12345678", "", ""}, func(d Delivery, body string) bool { return string(d.Body) == body && d.Overflow == (body == "") }) {
			t.Errorf("got %v", got)
		}
		if paused := time.Since(began); paused != maxPause {
			t.Errorf("paused for %v, want %v", paused, maxPause)
		}
	})
}

func TestMessageOverTheBoundPassesOnceItIsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, began := NewInflightLimiter(10), time.Now()
		first, _, _ := takeIn(limiter, delivery(nil, "1"))
		time.AfterFunc(time.Second, func() { limiter.Release(first[0].Cost) })
		if got, _, _ := takeIn(limiter, delivery(nil, strings.Repeat("x", 50))); len(got[0].Body) != 50 || time.Since(began) != time.Second {
			t.Errorf("after %v, got %v", time.Since(began), got)
		}
	})
}

// FuzzIntake checks that no input panics, and that each message that comes out can be written and read again.
func FuzzIntake(f *testing.F) {
	f.Add(delivery(AppendTable(nil, tableOfEveryType), "body"))
	f.Add(delivery(AppendTable(nil, nested(33)), ""))
	f.Fuzz(func(t *testing.T, frames []byte) {
		limiter := NewInflightLimiter(1 << 20)
		limiter.NeverPause(true)
		limiter.share.Take(1) // so that no huge message passes alone
		got, _, _ := takeIn(limiter, frames)
		for _, d := range got {
			var again Message
			written := d.appendProperties(nil)
			if again.Headers, _ = ParseTable(again.readProperties(&fields{rest: written})); !bytes.Equal(again.appendProperties(nil), written) {
				t.Errorf("%v came back as %v", d, again)
			}
		}
	})
}
