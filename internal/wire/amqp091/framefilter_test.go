package amqp091

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const testFrameSize = 128 << 10

func frame(kind byte, payload []byte) []byte {
	return append(append(binary.BigEndian.AppendUint32([]byte{kind, 0, 1}, uint32(len(payload))), payload...), 0xCE)
}

// delivery has a content type before its header table, and a delivery mode after it.
func delivery(table []byte, body string) []byte {
	flags := uint16(flagContentType | flagDeliveryMode)
	if table != nil {
		flags |= flagHeaders
	}
	header := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, uint64(len(body))), flags)
	frames := slices.Concat(frame(frameMethod, basicDeliver), frame(frameHeader, slices.Concat(header, []byte{1, 'a'}, table, []byte{2})))
	if body != "" {
		frames = append(frames, frame(frameBody, []byte(body))...)
	}
	return frames
}

type closable struct{ dial.Conn }

func (closable) Close() error                        { return net.ErrClosed }
func (closable) ExpectHeartbeats(int, time.Duration) {}

// filtered returns what the client library would read in place of the frames.
func filtered(limiter *InflightLimiter, frames []byte) []byte {
	s := newSocket(closable{}, 0, nil)
	s.frameSize.Store(testFrameSize)
	out, _ := io.ReadAll(&frameFilter{in: bufio.NewReader(bytes.NewReader(frames)), socket: s, limiter: limiter})
	return out
}

func nested(depth int) amqp.Table {
	if depth == 0 {
		return amqp.Table{}
	}
	return amqp.Table{"in": nested(depth - 1)}
}

func TestFrameFilterTakesOutOnlyHeadersThatTheLibraryCannotRead(t *testing.T) {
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
			limiter, after := NewInflightLimiter(1<<20), delivery(nil, "next")
			got, info := filtered(limiter, slices.Concat(delivery(c.table, "body"), after)), limiter.Next()
			want := delivery(c.table, "body")
			if c.cause != "" {
				want = delivery(nil, "body")
				if info.Undecodable == nil || !strings.Contains(info.Undecodable.Error(), c.cause) || !bytes.Equal(info.RawHeaders, c.table) {
					t.Errorf("the info says %v, and keeps %d of %d bytes", info.Undecodable, len(info.RawHeaders), len(c.table))
				}
			}
			if !bytes.Equal(got, slices.Concat(want, after)) {
				t.Errorf("the library would read %d bytes that are not the %d wanted", len(got), len(want)+len(after))
			}
		})
	}
}

func TestMarkersDeliveryIsNotCounted(t *testing.T) {
	limiter := NewInflightLimiter(10)
	stray := bytes.Replace(delivery(nil, "stray"), frame(frameMethod, basicDeliver), frame(frameMethod, markerDeliver), 1)
	frames := slices.Concat(stray, delivery(nil, "1"))
	if got := filtered(limiter, frames); !bytes.Equal(got, frames) || limiter.Pending() != 1 || limiter.Next().Size != 1 {
		t.Errorf("got %q, or other infos than the second delivery's", got)
	}
}

func TestFullLimiterPausesAndThenEmptiesAllThatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, began := NewInflightLimiter(2*memory.PerMessage+200), time.Now()
		got := filtered(limiter, slices.Concat(delivery(nil, "12345678"), delivery(nil, strings.Repeat("x", 200)), delivery(nil, "1")))
		if want := slices.Concat(delivery(nil, "12345678"), delivery(nil, ""), delivery(nil, "")); !bytes.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		// The last would fit, but keeping it would put it ahead of the one before.
		if overflow := []bool{limiter.Next().Overflow, limiter.Next().Overflow, limiter.Next().Overflow}; !slices.Equal(overflow, []bool{false, true, true}) {
			t.Errorf("overflow: %v", overflow)
		}
		if paused := time.Since(began); paused != maxPause {
			t.Errorf("paused for %v, want %v", paused, maxPause)
		}
	})
}

func TestMessageOverTheBoundPassesOnceItIsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, began := NewInflightLimiter(10), time.Now()
		time.AfterFunc(time.Second, func() { limiter.Release(limiter.Next().Cost) })
		frames := slices.Concat(delivery(nil, "1"), delivery(nil, strings.Repeat("x", 50)))
		if got := filtered(limiter, frames); !bytes.Equal(got, frames) || time.Since(began) != time.Second {
			t.Errorf("after %v, got %q", time.Since(began), got)
		}
	})
}

// FuzzFrameFilter checks that no input panics, and that filtering its own output changes nothing.
func FuzzFrameFilter(f *testing.F) {
	f.Add(delivery(AppendTable(nil, tableOfEveryType), "body"))
	f.Add(delivery(AppendTable(nil, nested(33)), ""))
	f.Fuzz(func(t *testing.T, frames []byte) {
		unpaused := func() *InflightLimiter {
			limiter := NewInflightLimiter(1 << 20)
			limiter.NeverPause(true)
			return limiter
		}
		once := filtered(unpaused(), frames)
		if twice := filtered(unpaused(), once); !bytes.Equal(once, twice) {
			t.Errorf("%q became %q", once, twice)
		}
	})
}
