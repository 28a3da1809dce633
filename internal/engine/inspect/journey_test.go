package inspect_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/loopguard"
)

func withBody(m *fakeMessage, body string) *fakeMessage {
	return &fakeMessage{route: m.route, headers: m.headers, body: []byte(body)}
}

func TestMessagesThatDifferOnlyInTheirChecksumsShareAVerdict(t *testing.T) {
	out, on, back := newStage(t, exchangeLink("eu", "us")), newStage(t, exchangeLink("us", "ap")), newStage(t, exchangeLink("us", "eu"))
	edits := map[*engine.Edit]bool{}
	for i := range 10 {
		m := out.forward(withBody(published("k", nil), fmt.Sprint(i)))
		edits[on.Inspect(m, on.brokers).Edit] = true
		back.wantStopped(m, config.Drop, engine.ReasonCycle)
	}
	wantEqual(t, len(edits), 1)

	echo := out.forward(published("k", nil))
	back.forward(withBody(echo, "an answer"))
	back.wantStopped(echo, config.Drop, engine.ReasonCycle)
}

func died(exchange, key string, count int64) *fakeMessage {
	return published("k", message.Table{"x-death": []any{
		message.Table{"exchange": "later", "routing-keys": []any{"k"}, "count": count, "time": time.Unix(1, 0)},
		message.Table{"exchange": exchange, "routing-keys": []any{key}, "count": count, "time": time.Unix(1, 0)},
		message.Table{"exchange": "X", "routing-keys": []any{message.Table{}}}, nil,
	}})
}

func (s stage) wantForwarded(m *fakeMessage, flagged bool) {
	s.t.Helper()
	if v := s.Inspect(m, s.brokers); v.Edit == nil || v.Edit.Resent != flagged {
		s.t.Errorf("got %+v with %+v, want it forwarded with the flag %v", v, v.Edit, flagged)
	}
}

func TestOnlyARetryOfWhatTheLinkForwardedIsDropped(t *testing.T) {
	s := newStage(t, exchangeLink("eu", "us"))
	s.wantForwarded(died("X", "k", 1), true)
	s.wantStopped(died("X", "k", 2), config.Drop, engine.ReasonRetry)
	s.wantForwarded(died("X", "k", 1), true) // redelivered, since it was never confirmed

	s.wantForwarded(published("k", nil), false)
	s.wantStopped(died("X", "k", 1), config.Drop, engine.ReasonRetry)
	s.wantForwarded(withBody(died("X", "k", 1), "an answer"), true)
	for _, delayed := range []*fakeMessage{died("delay", "k", 1), died("X", "k.delay", 1), died("", "k", 1)} {
		s.wantForwarded(delayed, false)
	}
}

func TestAMessageThatWasFilteredOutHasNotBeenForwarded(t *testing.T) {
	link := exchangeLink("eu", "us")
	link.Filter = `"x-death" in headers`
	s := newStage(t, link)
	s.wantStopped(published("k", nil), config.Drop, engine.ReasonFiltered)
	s.wantForwarded(died("X", "k", 1), true)
}

func TestAHopLimitIsLoggedOnlyWhereTheFileShowsNoOtherWay(t *testing.T) {
	for file, c := range map[string]struct{ maxHops, lines int }{
		"eu>us us>ap eu>ap":             {1, 0},
		"eu>us us>ap ap>eu":             {1, 1},
		"eu>us us>ap eu>af af>ap":       {1, 1},
		"eu>us us>ap eu>af af>ap ap>af": {2, 0},
	} {
		var links []config.Link
		for i, way := range strings.Fields(file) {
			links = append(links, exchangeLink(way[:2], way[3:]))
			if links[i].MaxHops = c.maxHops; way == "us>ap" {
				links[i].MaxHops = 1
			}
		}
		names := inspect.NewNames(slog.New(slog.DiscardHandler))
		names.Define(plan.Topology(&config.Config{Links: links}))
		s := stageWith(t, links[1], names)
		s.wantStopped(newStage(t, links[0]).forward(published("k", nil)), config.Drop, engine.ReasonHopLimit)
		if len(*s.notices) != c.lines {
			t.Errorf("%s logged %q", file, *s.notices)
		}
	}
}

func TestAUserIDStaysOnlyOnTheMessageThatAHopBroughtItWith(t *testing.T) {
	brought := newStage(t, exchangeLink("eu", "us")).forward(published("k", nil))
	brought.headers[engine.UserIDHeader] = "alice"
	deadLetter := &fakeMessage{route: engine.Route{Exchange: "dead"}, headers: brought.headers}
	unguarded, _ := inspect.NewUnguarded(plan.For(exchangeLink("us", "ap")).Inspection())
	for _, s := range []stage{newStage(t, exchangeLink("us", "ap")), {Inspector: unguarded, t: t}} {
		for m, want := range map[*fakeMessage]any{
			brought: "alice", deadLetter: "alice", withBody(brought, "another"): nil,
			published("k", message.Table{engine.UserIDHeader: "admin"}):                           nil,
			published("k", message.Table{engine.UserIDHeader: "admin", loopguard.Header: "junk"}): nil,
		} {
			wantEqual(t, s.forward(m).headers[engine.UserIDHeader], want)
		}
	}
}
