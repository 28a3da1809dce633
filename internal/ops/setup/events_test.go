package setup

import (
	"fmt"
	"strings"
	"testing"
)

const calls = `
clusters:
  a: {uri: "amqp://u:c4nary@a/v"}
  b: {uri: "amqp://u:c4nary@b/v", management: "http://b", %s}
links: [{name: l, from: {cluster: a, exchange: x, bindings: follow}, to: {cluster: b}, replies: true}]
`

func TestEventsAreGrantedOnlyWhereTheFileAsksForThem(t *testing.T) {
	for keys, vhosts := range map[string]int{"": 1, "events_vhost: false": 1, "events_vhost: true": 2, "events_vhost: /": 2} {
		p := mustPlan(t, fmt.Sprintf(calls, keys), Options{Site: "b"})
		if noted := strings.Contains(fmt.Sprint(p.Notes), "Nothing here lets `bindings"); len(p.Permissions) != vhosts || noted != (keys == "") {
			t.Fatalf("with %q: %+v", keys, p)
		}
		if events := p.Permissions[0]; vhosts == 2 {
			wantMatches(t, events.Read, []string{"amq.rabbitmq.event", "wanbridge.@events.A"}, []string{"x", "amq.rabbitmq.log"})
			wantMatches(t, events.Write, []string{"wanbridge.@events.A"}, []string{"amq.default", "amq.rabbitmq.event"})
		}
	}
}

func TestReplyQueuesAreGrantedWithoutTheQueuesOfANamesake(t *testing.T) {
	granted := mustPlan(t, fmt.Sprintf(calls, ""), Options{Site: "b"}).Permissions[0]
	for _, pattern := range []string{granted.Configure, granted.Read} {
		wantMatches(t, pattern, []string{"wanbridge.l.reply.A"}, []string{"wanbridge.l", "wanbridge.l.parked", "wanbridge.other.reply.A"})
	}
}
