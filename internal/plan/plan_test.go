package plan

import (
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
