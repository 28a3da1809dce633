package scripts

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

const streamLink = "{name: l, from: {cluster: eu, stream: out, start: first}, to: {cluster: us, stream: in}}"

func TestQueueLinkMovesEverythingInOrder(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	sent := eu.Send("out", 500)
	run(t, eu.ManagedCluster("app"), us.ManagedCluster("app"), queueLink)
	wantBodies(t, us, "in", sent)
	wantEmptied(t, eu, "out")
}

func TestExchangeLinkCopiesWhatItIsBoundFor(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Exchange("x", "topic")
	us.Exchange("x", "topic")
	us.Queue("in", nil)
	us.Bind("in", "x", "#")
	s := run(t, eu.Cluster("app"), us.Cluster("app"), "{name: l, from: {cluster: eu, exchange: x, bindings: [a.*]}, to: {cluster: us, exchange: x}}")
	s.await("the link runs", func(link bridge.LinkStatus) bool { return link.State == "running" })
	eventually(t, "a message crosses", func() bool {
		eu.Publish(scripted.Message{Exchange: "x", Key: "b.1"}, scripted.Message{Exchange: "x", Key: "a.1"})
		return len(us.Look("in").Ready) > 0
	})
	if first := us.Look("in").Ready[0]; first.Key != "a.1" || len(first.Headers()) == 0 {
		t.Errorf("got the key %q with the headers %v, want a.1 with a hop", first.Key, first.Headers())
	}
}

func TestStreamLinkCopiesEverythingOnce(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", stream)
	sent := eu.Send("out", 100)
	run(t, eu.Cluster("app"), us.Cluster("app"), streamLink)
	wantStored(t, us, "in", sent)
}

func wantStored(t *testing.T, b *scripted.Broker, stream string, want []string) {
	t.Helper()
	eventually(t, "all are in "+stream, func() bool { return len(b.Stored(stream)) >= len(want) })
	for i, message := range b.Stored(stream) {
		if i >= len(want) || !bytes.HasSuffix(message, []byte(want[i])) {
			t.Fatalf("offset %d of %q holds %q", i, stream, message)
		}
	}
}

// The answers are those of the AMQP 0-9-1 specification, and of RabbitMQ's guide to confirms.
func TestLinkOutlivesAnyAnswerToOnePublish(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]scripted.Answer{
		"nack":             scripted.Nack,
		"hang-up":          scripted.HangUp,
		"channel error":    scripted.CloseChannel(404, "NOT_FOUND - no exchange"),
		"connection error": scripted.CloseConnection(320, "CONNECTION_FORCED - shutdown"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
			eu.Queue("out", nil)
			var answered atomic.Bool
			us.On("basic.publish", func(c scripted.Call) scripted.Answer {
				if c.Key != "in" || answered.Swap(true) {
					return nil
				}
				return answer
			})
			sent := eu.Send("out", 1)
			run(t, eu.Cluster("app"), us.Cluster("app"), queueLink)
			wantBodies(t, us, "in", sent)
			wantEmptied(t, eu, "out")
		})
	}
}
