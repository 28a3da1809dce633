package parking

import (
	"bytes"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/loopguard"
)

func restoreEncodedBody(body string) *Message {
	headers := amqp.Table{publish.ParkedFormatHeader: publish.ParkedEncodedFormat, publish.ParkedKeyHeader: "in", publish.ResentHeader: true}
	return restore(&amqp091.Delivery{Message: amqp091.Message{Publishing: amqp.Publishing{Headers: headers, Body: []byte(body)}}}, 1)
}

func TestAMQP10MessageIsListedConvertedAndReplayedWhole(t *testing.T) {
	const (
		hops = "\x00\x53\x72\xc1\x18\x02\xa3\x10x-wanbridge-hops\xa1\x03a,b"
		bare = "\x00\x53\x73\xc0\x0a\x04\xa1\x02id\x40\x40\xa1\x01s" + "\x00\x53\x74\xc1\x09\x02\xa1\x01c\x73\x00\x00\x00a" + "\x00\x53\x75\xa0\x04body"
	)
	m := restoreEncodedBody(hops + bare)
	if m.Unrestorable != nil || m.MessageId != "id" || string(m.Body) != "body" || m.Headers[loopguard.Header] != "a,b" || string(m.Encoded()) != hops+bare {
		t.Fatalf("restored %+v", m)
	}
	inspect.FreshTrail(&m.Publishing, m.ForEngine().Checksum())
	replayed := m.ForEngine().(*publish.Encoded)
	if !bytes.HasSuffix(replayed.Bytes(), []byte(bare)) || replayed.Header(loopguard.Header) != nil ||
		replayed.Header(publish.ResentHeader) != true || replayed.Route().Key != "in" {
		t.Errorf("replays %q to %v", replayed.Bytes(), replayed.Route())
	}
}

func TestUnreadableAMQP10MessageStaysParked(t *testing.T) {
	if m := restoreEncodedBody("{}"); m.Unrestorable == nil || string(m.Body) != "{}" {
		t.Errorf("restored %+v", m)
	}
}
