package scripts

import (
	"fmt"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/move"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// From 4.2.7, rabbit_stream_reader.erl refuses an Open beyond any connection limit with the code of a missing vhost.
func TestAStreamLinkNamesTheConnectionLimitThatRefusedIt(t *testing.T) {
	t.Parallel()
	for want, overAMQP := range map[string]string{
		"the vhost's max-connections (5) is reached": "NOT_ALLOWED - access to vhost '/' refused for user 'app': connection limit (5) is reached",
		"the user's max-connections (5) is reached":  "NOT_ALLOWED - connection refused for user 'app': user connection limit (5) is reached",
		"Create the vhost":                           "NOT_ALLOWED - vhost / not found",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
			eu.Queue("out", stream)
			us.On("stream.open", scripted.Always(scripted.StreamCode(codeVHostAccess)))
			us.On("connection.open", scripted.Always(scripted.CloseConnection(amqp.NotAllowed, overAMQP)))
			run(t, eu.Cluster("app"), us.Cluster("app"), streamLink).says(want)
		})
	}
}

func TestAConnectionClosedAtTheLeasesConsumerKeepsTheBrokersWords(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	eu.On("basic.consume", scripted.Always(scripted.InTurn(scripted.Usual, scripted.CloseConnection(amqp.ConnectionForced, "CONNECTION_FORCED - too many consumers"))))
	home := plan.For(load(t, eu.Cluster("app"), us.Cluster("app"), queueLink).Links[0]).ControlQueues(network(), nil)
	for range 20 { // the close races with the link's next call
		_, err := home.Open(t.Context(), nil, func(conn *amqp091.Conn) error { return conn.Exchange(t.Context(), "x") })
		wantText(t, fmt.Sprint(err), "too many consumers")
	}
}

// The texts are those of rabbit_reader.erl, rabbit_queue_type.erl and CloudAMQP's help pages.
func TestALimitOfANodeOrAHostIsTheLinksReason(t *testing.T) {
	t.Parallel()
	for want, refusal := range map[string]struct {
		method string
		answer scripted.Answer
	}{
		"the node's connection_max (5)": {"connection.open", scripted.CloseConnection(amqp.NotAllowed,
			"NOT_ALLOWED - connection refused: node connection limit (5) is reached")},
		"channel_max_per_node (5)": {"channel.open", scripted.CloseConnection(amqp.NotAllowed,
			"NOT_ALLOWED - number of channels opened on node 'n' has reached the maximum allowed limit of 5")},
		"cluster_queue_limit (5)": {"queue.declare", scripted.CloseChannel(amqp.PreconditionFailed,
			"PRECONDITION_FAILED - cannot declare queue 'q': queue limit in cluster (5) is reached")},
		"max_prefetch": {"basic.consume", scripted.InTurn(scripted.Usual, scripted.CloseConnection(amqp.ConnectionForced,
			"CONNECTION_FORCED - Too many unacked messages (max 1000)"))},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
			eu.Queue("out", quorum)
			eu.On(refusal.method, func(c scripted.Call) scripted.Answer {
				if c.Method == "basic.consume" && c.Name != "out" {
					return nil // the lease's consumer holds no message
				}
				return refusal.answer
			})
			run(t, eu.Cluster("app"), us.Cluster("app"), queueLink).says(want)
		})
	}
}

func TestMoveKeepsItsRoundsWithinMaxPrefetch(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", quorum)
	sent := eu.Send("out", 100)
	link := load(t, eu.Cluster("app"), us.Cluster("app"), queueLink).Links[0]
	job := move.Job{From: link.From, To: link.To, Timeout: patience, MaxPrefetch: 20}
	if result, err := job.Run(t.Context(), network(), func(move.Progress) {}); err != nil || !slices.Equal(us.Look("in").Bodies(), sent) {
		t.Fatalf("moved %d: %v", result.Moved, err)
	}
	largest := slices.MaxFunc(eu.Calls("basic.qos"), func(a, b scripted.Call) int { return a.Count - b.Count })
	if largest.Count != job.MaxPrefetch {
		t.Errorf("the largest prefetch was %d, want %d", largest.Count, job.MaxPrefetch)
	}
}
