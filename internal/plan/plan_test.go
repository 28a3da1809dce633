package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestThePlanFollowsFromTheKindsOfTheEnds(t *testing.T) {
	type decisions struct {
		expands, buffered, fromStream, mirror bool
		sourceQueue                           string
	}
	for _, c := range []struct {
		from, to config.Kind
		pattern  string
		want     decisions
	}{
		{config.Queue, config.Queue, "", decisions{sourceQueue: "out"}},
		{config.Queue, config.Stream, "", decisions{sourceQueue: "out"}}, // a stream is written over AMQP, unless it is a mirror
		{config.Queue, config.Queue, "^o", decisions{expands: true, sourceQueue: "out"}},
		{config.Exchange, config.Exchange, "", decisions{buffered: true, sourceQueue: "wanbridge.orders"}},
		{config.Stream, config.Queue, "", decisions{fromStream: true}},
		{config.Stream, config.Stream, "", decisions{fromStream: true, mirror: true}},
		{config.SuperStream, config.Exchange, "", decisions{expands: true, fromStream: true}},
		{config.SuperStream, config.SuperStream, "", decisions{expands: true, fromStream: true, mirror: true}},
	} {
		link := config.Link{Name: "orders"}
		link.From.Kind, link.From.Name, link.From.Pattern, link.To.Kind = c.from, "out", c.pattern, c.to
		p := For(link)
		if got := (decisions{p.Expands, p.Buffered, p.FromStream, p.Mirror, p.SourceQueue}); got != c.want {
			t.Errorf("%s %q to %s: got %+v, want %+v", c.from, c.pattern, c.to, got, c.want)
		}
	}
}

func TestALinkDeclaresOnlyTheQueuesThatItsKindNeeds(t *testing.T) {
	for _, c := range []struct {
		from, to          config.Kind
		ordered, onDemand bool
		want              string // apart from the parked queue, the pause queue and the leases
	}{
		{config.Queue, config.Queue, true, false, ""},
		{config.Queue, config.Queue, false, false, ""},
		{config.Queue, config.Queue, true, true, "wanbridge.l.active"},
		{config.Exchange, config.Exchange, true, false, "wanbridge.l wanbridge.l.bindings"},
		{config.Stream, config.Stream, true, false, "wanbridge.l.active"},
		{config.Stream, config.Queue, true, false, "wanbridge.l.origin wanbridge.l.active"},
	} {
		link := config.Link{Name: "l", Ordered: c.ordered, OnDemand: c.onDemand}
		link.From.Kind, link.To.Kind = c.from, c.to
		queues := slices.DeleteFunc(For(link).OwnQueues(), func(name string) bool {
			return name == "wanbridge.l.parked" || name == "wanbridge.l.pause" || strings.HasPrefix(name, "wanbridge.l.lease")
		})
		if got := strings.Join(queues, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestLinkThatIsToDeclareNothingHearsEventsOnlyIfAsked(t *testing.T) {
	link := config.NewLink("l", config.Source{FollowBindings: true}, config.Destination{})
	if !For(link).HearsEvents() {
		t.Error("it does not listen by default")
	}
	if link.To.Declare = config.DeclareNothing; For(link).HearsEvents() {
		t.Error("it would declare a queue for events")
	}
	if link.To.Cluster.Events.VHost = "/"; !For(link).HearsEvents() {
		t.Error("it does not listen in the vhost that the file names")
	}
}
