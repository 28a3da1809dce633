package scripts

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// The text follows rabbit_amqqueue.erl at v4.2.5, for a durable classic queue.
func TestReplyQueueOnADeadNodeIsReplaced(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.2.5"), scripted.Start(t, "4.2.5")
	eu.Queue("out", nil)
	var dead atomic.Pointer[string]
	for _, method := range []string{"queue.declare", "basic.consume", "queue.delete"} {
		us.On(method, func(c scripted.Call) scripted.Answer {
			if !strings.Contains(c.Name, ".reply.") {
				return nil
			}
			if dead.CompareAndSwap(nil, &c.Name); c.Name != *dead.Load() {
				return scripted.Silence // the link asks for no answer
			}
			return scripted.CloseChannel(404, "NOT_FOUND - home node 'b' of durable queue '"+c.Name+"' in vhost '/' is down or inaccessible")
		})
	}
	eu.Publish(scripted.Message{Key: "out", Properties: []byte("\x02\x00\x06caller"), Body: []byte("request")})
	s := run(t, eu.Cluster("app"), us.Cluster("app"), strings.Replace(queueLink, "{", "{replies: true, ", 1))
	wantBodies(t, us, "in", []string{"request"})
	if sent := string(us.Look("in").Ready[0].Properties); !strings.Contains(sent, "wanbridge.l.reply.") || strings.Contains(sent, *dead.Load()) {
		t.Errorf("the request has the properties %q", sent)
	}
	s.await("attention", func(l bridge.LinkStatus) bool { return l.Health == "attention" && l.Replies["evicted"] > 0 })
}
