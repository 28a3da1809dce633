package test

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// A link reads and writes messages with one table of properties, so a mistake in it would not show across a link.
func TestMessagesAreReadAndWrittenAsTheLibraryDoes(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("codec", lab.Classic)
	file, err := config.Load(sidecar.WriteConfig(t, d.file(deskQueueLink)), config.Options{})
	lab.Must(t, err)
	conn, err := amqp091.Network{Dialer: dial.New(nil)}.Source(file.Links[0], "test").ConnectWithin(t.Context(), amqp091.NewInflightLimiter(1<<30))
	lab.Must(t, err)
	defer conn.Close()

	room := conn.FrameSize() - 8
	full := amqp.Publishing{
		ContentType: "type", ContentEncoding: "encoding", DeliveryMode: 2, Priority: 3, CorrelationId: "correlation", ReplyTo: "reply", Expiration: "600000",
		MessageId: "id", Timestamp: time.Unix(1700000000, 0), Type: "kind", UserId: lab.User, AppId: "app",
		Headers: amqp.Table{"b": "text", "a": []any{int64(1), amqp.Table{"t": true}}},
	}
	var sent []amqp.Publishing
	for _, size := range []int{0, 1, room, room + 1, 3 * room} {
		full.Body = bytes.Repeat([]byte("1234567"), size)[:size]
		sent = append(sent, full, amqp.Publishing{Body: full.Body})
	}

	publishing, err := conn.PublishingChannel(wake.New(), nil)
	lab.Must(t, err)
	for _, p := range sent {
		publishing.Publish(&amqp091.Message{Publishing: p, Key: "codec"}, false, &amqp091.Confirmation{})
	}
	for i, got := range d.eu.Take("codec", len(sent)) {
		if !reflect.DeepEqual(publish.FromDelivery(&got), sent[i]) {
			t.Errorf("message %d was written as %.100v", i, publish.FromDelivery(&got))
		}
	}

	ch, err := conn.OpenChannel(t.Context())
	lab.Must(t, err)
	deliveries, err := conn.ConsumeBuffered(ch, amqp091.Subscription{Queue: "codec", Tag: "c"}, len(sent))
	lab.Must(t, err)
	library := d.eu.Channel()
	for i, p := range sent {
		lab.Must(t, library.Publish("", "codec", false, false, p))
		if got := <-deliveries; !reflect.DeepEqual(got.Publishing, p) || got.Key != "codec" || got.Tag != uint64(i+1) {
			t.Errorf("message %d was read as %.100v", i, got)
		}
	}
}
