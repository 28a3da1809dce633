package bindings

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

func link() config.Link {
	end := func(cluster string) config.Endpoint {
		return config.Endpoint{Cluster: config.Cluster{Name: cluster}, VHost: "/", Name: "x"}
	}
	return config.Link{From: config.Source{Endpoint: end("eu")}, To: config.Destination{Endpoint: end("us")}, MaxHops: 3, StallTimeout: 30 * time.Second}
}

func TestWhichBindingsAreCopied(t *testing.T) {
	plugin := func(cluster, vhost string, hops int64) config.Table {
		return config.Table{"cluster-name": cluster, "vhost": vhost, "hops": hops}
	}
	ours := func(site, cluster, exchange string) config.Table {
		return config.Table{"cluster-name": cluster, "vhost": "/", "hops": int64(3), "exchange": "/:" + exchange, siteKey: site}
	}
	for name, c := range map[string]struct {
		trail       any
		destination string // the source reports "A"
		hops        byte   // 0 if it is not copied
	}{
		"an application's":           {nil, "B", 3},
		"a malformed trail":          {[]any{"junk"}, "B", 3},
		"one hop is spent":           {[]any{plugin("C", "/", 3)}, "B", 2},
		"our limit is lower":         {[]any{plugin("C", "/", 9)}, "B", 3},
		"no hop is left":             {[]any{plugin("C", "/", 1)}, "B", 0},
		"the plugin's, from source":  {[]any{plugin("C", "/", 3), plugin("A", "/", 4)}, "B", 0},
		"from another vhost":         {[]any{plugin("A", "other", 3)}, "B", 2},
		"ours, from a renamed one":   {[]any{ours("eu", "old", "x")}, "B", 0},
		"ours, from another file":    {[]any{ours("local", "A", "x")}, "B", 0},
		"ours, another exchange":     {[]any{ours("eu", "A", "y")}, "B", 2},
		"all report the same name":   {[]any{ours("ap", "A", "x")}, "A", 2},
		"the same name, from source": {[]any{ours("eu", "A", "x")}, "A", 0},
	} {
		copied, needed := bindingCopier{link(), "A", c.destination}.copy(management.Binding{Arguments: management.Table{boundFrom: c.trail}})
		_, hops, _ := strings.Cut(copied.Arguments, "hopsl")
		if needed != (c.hops > 0) || needed && hops[7] != c.hops {
			t.Errorf("%s: copied is %v with %q, want %d hops", name, needed, copied.Arguments, c.hops)
		}
	}
}

func TestOnlyATrustedListingRemovesABinding(t *testing.T) {
	f, start := newFollower(link(), nil, "A", nil), time.Now()
	one := []amqp091.Binding{amqp091.NewBinding("x", "key", nil)}
	f.inherit(amqp091.NewBinding("an earlier source", "key", nil))
	for _, step := range []struct {
		second int
		listed []amqp091.Binding
		err    error
		kept   int
	}{
		{0, one, nil, 1}, {2, nil, nil, 1}, {5, nil, nil, 0},
		{6, one, nil, 1}, {22, nil, nil, 1}, // one listing that lacks it is not enough, however long after the last
		{23, one, nil, 1}, {500, nil, errors.New("away"), 1}, {1000, nil, nil, 1}, {1029, nil, nil, 1}, {1031, nil, nil, 0},
	} {
		f.update(start.Add(time.Duration(step.second)*time.Second), step.listed, step.err)
		if kept, _ := f.bindings(); len(kept) != step.kept {
			t.Errorf("at %d s: %d bindings, want %d", step.second, len(kept), step.kept)
		}
	}
}
