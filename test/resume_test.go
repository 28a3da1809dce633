package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func TestReturnsThatNobodyTookDoNotHoldUpTheNextChannel(t *testing.T) {
	t.Parallel()
	file, err := config.Load(sidecar.WriteConfig(t, newDesk(t).file(deskQueueLink)), config.Options{})
	lab.Must(t, err)
	conn, err := amqp091.Network{Dialer: dial.New(nil)}.Source(file.Links[0], "test").Connect(t.Context())
	lab.Must(t, err)
	defer conn.Close()
	ch, returns, err := conn.PublishingChannel()
	lab.Must(t, err)
	for range 200 {
		lab.Must(t, ch.Publish("", "nowhere", true, false, amqp.Publishing{}))
	}
	lab.Eventually(t, "the returns to stop the socket", func() bool { return len(returns) > 128 })
	lab.Must(t, conn.Guard(t.Context(), func() error {
		_, _, err := conn.PublishingChannel()
		return err
	}))
}
