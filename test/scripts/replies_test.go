package scripts

import (
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

var replyLink = strings.Replace(queueLink, "{", "{replies: true, ", 1)

func isReplyQueue(c scripted.Call) bool { return strings.Contains(c.Name, ".reply.") }

func request(replyTo string) scripted.Message {
	return scripted.Message{Key: "out", Properties: append([]byte{2, 0, byte(len(replyTo))}, replyTo...), Body: []byte("request")}
}

// The text follows rabbit_amqqueue.erl at v4.2.5, for a durable classic queue.
func TestReplyQueueOnADeadNodeIsReplaced(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	eu.Queue("out", nil)
	var dead atomic.Pointer[string]
	for _, method := range []string{"queue.declare", "basic.consume", "queue.delete"} {
		us.On(method, func(c scripted.Call) scripted.Answer {
			if !isReplyQueue(c) {
				return nil
			}
			if dead.CompareAndSwap(nil, &c.Name); c.Name != *dead.Load() {
				return nil
			}
			return scripted.CloseChannel(404, "NOT_FOUND - home node 'b' of durable queue '"+c.Name+"' in vhost '/' is down or inaccessible")
		})
	}
	eu.Publish(request("caller"))
	s := run(t, eu.Cluster("app"), us.Cluster("app"), replyLink)
	wantBodies(t, us, "in", []string{"request"})
	if sent := string(us.Look("in").Ready[0].Properties); !strings.Contains(sent, "wanbridge.l.reply.") || strings.Contains(sent, *dead.Load()) {
		t.Errorf("the request has the properties %q", sent)
	}
	s.await("attention", func(l bridge.LinkStatus) bool { return l.Health == "attention" && l.Replies["evicted"] > 0 })
}

// The text follows rabbit_amqqueue_process.erl at v4.2.5.
func TestRequestIsNotBlamedForAMetadataStoreThatTimesOut(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	eu.Queue("out", nil)
	var healed atomic.Bool
	us.On("queue.declare", func(c scripted.Call) scripted.Answer {
		if !isReplyQueue(c) || healed.Load() {
			return nil
		}
		return scripted.CloseConnection(541, "INTERNAL_ERROR - Could not declare queue '"+c.Name+"' in vhost '/' on node 'b' because the metadata store operation timed out")
	})
	eu.Publish(request("caller"), scripted.Message{Key: "out", Body: []byte("plain")})
	run(t, eu.Cluster("app"), us.Cluster("app"), replyLink).says("declare a reply queue")
	healed.Store(true)
	wantBodies(t, us, "in", []string{"request", "plain"})
}

func TestReplyThatIsNeverConfirmedHoldsUpNoOtherCaller(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	eu.Queue("out", nil)
	eu.Queue("caller", nil)
	eu.On("basic.publish", func(c scripted.Call) scripted.Answer {
		if c.Key == "no quorum" {
			return scripted.Silence
		}
		return nil
	})
	s := run(t, eu.Cluster("app"), us.Cluster("app"), strings.Replace(replyLink, "{", "{stall_timeout: 1s, ", 1))
	for i, call := range []struct{ replyTo, outcome string }{{"no quorum", "unconfirmed"}, {"caller", "returned"}} {
		eu.Publish(request(call.replyTo))
		eventually(t, "the request", func() bool { return len(us.Look("in").Ready) > i })
		queue := regexp.MustCompile(`wanbridge\.l\.reply\.[A-Z2-7]+`).Find(us.Look("in").Ready[i].Properties)
		us.Publish(scripted.Message{Key: string(queue), Body: []byte("reply")})
		s.await("the outcome "+call.outcome, func(l bridge.LinkStatus) bool { return l.Replies[call.outcome] == 1 && l.Health == "attention" })
	}
	wantBodies(t, eu, "caller", []string{"reply"})
}
