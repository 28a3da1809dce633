package amqp10

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	amqp "github.com/Azure/go-amqp"
)

func composite(descriptor byte, fields ...string) string {
	members := strings.Join(fields, "")
	return string([]byte{codeDescribed, codeSmallUlong, descriptor, codeList8, byte(len(members) + 1), byte(len(fields))}) + members
}

func frameOf(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(frameHeaderSize+len(body)))) + "\x02\x00\x00\x00" + body
}

func transferOf(more, aborted string) string {
	const null = "\x40"
	return composite(performTransfer, "\x43", null, null, null, null, more, null, null, null, aborted)
}

func filtered(input string) (passed string, messages []string, ends []error, err error) {
	f := frameFilter{
		in:        bufio.NewReaderSize(iotest.OneByteReader(strings.NewReader(input)), maxFrameSize),
		onMessage: func(raw []byte) { messages = append(messages, string(raw)) },
		onEnd:     func(cause error) { ends = append(ends, cause) },
	}
	all, err := io.ReadAll(&f)
	return string(all), messages, ends, err
}

func TestFilterLiftsWholeMessagesOutOfTransfers(t *testing.T) {
	const yes, no, longYes = "\x41", "\x42", "\x56\x01"
	input, want := "AMQP\x00\x01\x00\x00"+frameOf(""), "AMQP\x00\x01\x00\x00"+frameOf("")
	for _, frame := range [][2]string{
		{transferOf(no, no), "one"}, {transferOf(yes, no), "given "}, {transferOf(yes, yes), "up"},
		{transferOf(longYes, no), "t"}, {transferOf(yes, no), "w"}, {composite(performTransfer, "\x43"), "o"},
	} {
		input, want = input+frameOf(frame[0]+frame[1]), want+frameOf(frame[0])
	}
	if passed, messages, _, err := filtered(input); err != nil || passed != want || !slices.Equal(messages, []string{"one", "two"}) {
		t.Errorf("got messages %q and error %v, and the library read\n%q, want\n%q", messages, err, passed, want)
	}
}

func TestFilterNamesWhyAPeerEndsSomething(t *testing.T) {
	reason := composite(0x1d, "\xa3\x0eamqp:not-found", "\xa1\x04gone")
	for body, want := range map[string]string{
		composite(performDetach, "\x43", "\x42", reason): "the broker detached the link: amqp:not-found: gone",
		composite(performDetach, "\x43"):                 "the broker detached the link",
		composite(performEnd, reason):                    "the broker ended the session: amqp:not-found: gone",
		composite(performClose, reason):                  "the broker closed the connection: amqp:not-found: gone",
	} {
		if _, _, ends, _ := filtered(frameOf(body)); len(ends) != 1 || ends[0].Error() != want {
			t.Errorf("got %v, want %q", ends, want)
		}
	}
}

func TestFilterRefusesOtherProtocols(t *testing.T) {
	for _, input := range []string{
		"HTTP/1.1 400 Bad Request\r\n", "AMQP\x00\x00\x09\x01", "\x15\x03\x03\x00\x02\x02\x32\x00",
		"\x00\x00\x00\x08\xff\x00\x00\x00", frameOf("\x00\x53"), frameOf("\x00\x53\x14\xc0\xff"),
	} {
		if _, _, _, err := filtered(input); !errors.Is(err, errNotAMQP10) {
			t.Errorf("%q gives %v", input, err)
		}
	}
}

func TestLibrarySendsAMessageVerbatim(t *testing.T) {
	char := []byte("\x00\x53\x77\x73\x00\x00\x00A") // which the library cannot read or write
	if got, err := (&amqp.Message{Value: verbatim((*amqp.Message).Marshal, char)}).MarshalBinary(); err != nil || !bytes.Equal(got, char) {
		t.Errorf("got %q, %v", got, err)
	}
}
