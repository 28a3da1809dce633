package amqp091_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// onlyCalling connects across a line, with a heartbeat interval of a second.
func onlyCalling(t *testing.T) (*amqp091.Conn, *scripted.Broker, *wan.Line) {
	t.Parallel()
	broker, line := scripted.Start(t, "4.2.5"), wan.New(t, wan.Shape{})
	login, address, _ := strings.Cut(strings.TrimRight(broker.URI("app"), "/"), "@")
	cfg, err := config.Parse("links.yaml", fmt.Appendf(nil, "clusters: {eu: {uri: '%s@%s', heartbeat: 1s}}\n"+
		"links: [{name: l, from: {cluster: eu, queue: out}, to: {cluster: eu, queue: in}}]", login, line.Route(address)), config.Options{})
	lab.Must(t, err)
	conn, err := amqp091.Network{Dialer: dial.New(nil)}.Source(cfg.Links[0], "watch").OnlyCalling().Connect(t.Context())
	lab.Must(t, err)
	t.Cleanup(conn.Close)
	lab.Must(t, conn.OpenCallChannel(t.Context()))
	return conn, broker, line
}

func TestConnectionForCallsMindsSilenceOnlyWhileACallWaits(t *testing.T) {
	conn, _, line := onlyCalling(t)
	line.Silence(wan.Both...)
	if time.Sleep(4 * time.Second); conn.Ended() {
		t.Fatalf("between calls it ended: %v", conn.Err())
	}
	if _, err := conn.Queue(t.Context(), "out"); err == nil || !strings.Contains(err.Error(), "nothing heard for 3s") {
		t.Errorf("the call ended with %v", err)
	}
}

func TestSlowCallHasTheBrokerShowThatItIsAlive(t *testing.T) {
	conn, broker, _ := onlyCalling(t)
	broker.On("queue.declare-passive", scripted.Always(scripted.Silence))
	go func() { _, _ = conn.Queue(t.Context(), "out") }()
	lab.Eventually(t, "three pings", func() bool { return len(broker.Calls("channel.open")) > 3 })
}
