package amqp091

import (
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wake"
)

func confirm(m method, number uint64, multiple byte) []byte {
	return methodFrame(m, string(append(binary.BigEndian.AppendUint64(nil, number), multiple)))
}

// publishingOn returns a channel whose broker is yet to answer confirm.select.
func publishingOn(s *socket, returned func(*Message)) *PublishingChannel {
	p := &PublishingChannel{Channel: &amqp.Channel{}, socket: s, answered: wake.New(), returned: returned}
	s.publishing.Store(p)
	return p
}

func TestEachPublishKeepsItsFirstAnswer(t *testing.T) {
	// One letter for each of four publishes: Acked, Nacked, or neither.
	for want, frames := range map[string][][]byte{
		".A..": {confirm(basicAck, 2, 0)},
		"AAA.": {confirm(basicAck, 3, 1)},
		"ANA.": {confirm(basicNack, 2, 0), confirm(basicAck, 3, 1)},
		"ANAN": {confirm(basicAck, 3, 0), confirm(basicAck, 1, 0), confirm(basicNack, 4, 1)},
		"AAN.": {confirm(basicAck, 2, 1), confirm(basicNack, 2, 1), confirm(basicNack, 3, 0)},
		"....": {confirm(basicAck, 0, 1), confirm(basicAck, 5, 1)},
		"A...": {confirm(basicAck, 1, 0), methodFrame(channelClose, ""), confirm(basicAck, 2, 0)},
	} {
		s := intakeOf(nil, slices.Concat(methodFrame(confirmSelectOK, ""), slices.Concat(frames...)))
		p, confirms := publishingOn(s, nil), make([]Confirmation, 4)
		for i := range confirms {
			p.waiting.Push(&confirms[i])
		}
		_, err := io.ReadAll(s)
		var got string
		for i := range confirms {
			got += string(".AN"[confirms[i].Answer()])
		}
		if got != want || err != nil {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}

func TestReturnIsHandedOverBeforeItsConfirm(t *testing.T) {
	s := intakeOf(nil, slices.Concat(methodFrame(confirmSelectOK, ""),
		methodFrame(basicReturn, "\x01\x38\x08NO_ROUTE\x01x\x01k"), header(nil, 1), frame(frameBody, []byte("1")), confirm(basicAck, 1, 0)))
	var c Confirmation
	var got []string
	publishingOn(s, func(m *Message) { got = append(got, m.Exchange, m.Key, string(m.Body), string(".AN"[c.Answer()])) }).waiting.Push(&c)
	if _, err := io.ReadAll(s); strings.Join(got, "") != "xk1." || c.Answer() != Acked || err != nil {
		t.Errorf("returned %q, then answered %v, and ended with %v", got, c.Answer(), err)
	}
}

func TestNothingIsPublishedOnceTheBrokerHasClosedTheChannel(t *testing.T) {
	s := intakeOf(nil, slices.Concat(methodFrame(confirmSelectOK, ""), methodFrame(channelClose, "")))
	p := publishingOn(s, nil)
	if rest, _ := io.ReadAll(s); len(rest) != 24 || p.Publish(&Message{}, true, &Confirmation{}) {
		t.Errorf("it published, or the library got only %q", rest)
	}
}

func TestPublishNeverCutsIntoAFrameOfTheLibrary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, w := tuned(0, 60)
		p, long, before := publishingOn(s, nil), methodFrame(channelClose, "long"), len(w.bytes)
		_, _ = s.Write(long[:9])
		go p.Publish(&Message{}, true, &Confirmation{})
		time.Sleep(time.Second)
		_, _ = s.Write(long[9:])
		synctest.Wait()
		if want := slices.Concat(long, appendHead(nil, 0, &Message{}, true)); !slices.Equal(w.bytes[before:], want) {
			t.Errorf("wrote %q, want %q", w.bytes[before:], want)
		}
	})
}

func TestMessageThatWouldCostTheConnectionIsInvalid(t *testing.T) {
	long := strings.Repeat("x", 256)
	headers := func(value any) Message { return Message{Publishing: amqp.Publishing{Headers: amqp.Table{"h": value}}} }
	for name, m := range map[string]Message{
		"a key": {Key: long}, "a property": {Publishing: amqp.Publishing{AppId: long}},
		"a nested name": headers([]any{amqp.Table{long: 1}}), "a nested type": headers([]any{uint64(1), 1}), "large headers": headers(make([]byte, 4096)),
	} {
		if m.Validate(4096) == nil {
			t.Errorf("%s is valid", name)
		}
	}
	if m := headers(tableOfEveryType); m.Validate(4096) != nil {
		t.Errorf("every type: %v", m.Validate(4096))
	}
}
