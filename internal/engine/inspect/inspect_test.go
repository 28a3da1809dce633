package inspect_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/loopguard"
)

const receivedFrom = "x-received-from"

type fakeMessage struct {
	route      engine.Route
	headers    message.Table
	body       []byte
	unreadable error
}

func (*fakeMessage) Size() int                { return 0 }
func (m *fakeMessage) Route() engine.Route    { return m.route }
func (m *fakeMessage) Header(name string) any { return m.headers[name] }

func (m *fakeMessage) Checksum() loopguard.Checksum { return loopguard.ChecksumOf(m.body, nil) }

func (m *fakeMessage) Publishing() (message.Publishing, error) {
	return message.Publishing{Headers: m.headers, Body: m.body}, m.unreadable
}

func published(key string, headers message.Table) *fakeMessage {
	return &fakeMessage{route: engine.Route{Exchange: "X", Key: key}, headers: headers}
}

type notices []string

func (j *notices) Notice(text string)               { *j = append(*j, text) }
func (j *notices) Raise(_ string, c health.Concern) { j.Notice(c.Reason) }
func (*notices) Clear(string)                       {}
func (j *notices) Gap(text string, _ int64)         { j.Notice(text) }

// stage is an inspector whose brokers report rabbit@ and their names in the file.
type stage struct {
	*inspect.Inspector
	t       *testing.T
	brokers engine.Brokers
	notices *notices
}

func exchangeLink(from, to string) config.Link {
	end := func(cluster string) config.Endpoint {
		return config.Endpoint{Cluster: config.Cluster{Name: cluster}, VHost: "/", Kind: config.Exchange, Name: "X"}
	}
	return config.Link{From: config.Source{Endpoint: end(from)}, To: config.Destination{Endpoint: end(to)}, MaxHops: 8}
}

func newStage(t *testing.T, link config.Link) stage {
	return stageWith(t, link, inspect.NewNames(slog.New(slog.DiscardHandler)))
}

func stageWith(t *testing.T, link config.Link, names *inspect.Names) stage {
	t.Helper()
	j := new(notices)
	inspector, err := inspect.New(plan.For(link).Inspection(), names, j)
	if err != nil {
		t.Fatal(err)
	}
	return stage{inspector, t, engine.Brokers{Source: "rabbit@" + link.From.Cluster.Name, Destination: "rabbit@" + link.To.Cluster.Name}, j}
}

// forward returns the message as the destination would publish it.
func (s stage) forward(m *fakeMessage) *fakeMessage {
	s.t.Helper()
	verdict := s.Inspect(m, s.brokers)
	if verdict.Edit == nil {
		s.t.Fatalf("not forwarded: %+v", verdict)
	}
	headers := message.Table{}
	maps.Copy(headers, m.headers)
	for _, h := range verdict.Edit.Headers {
		if headers[h.Name] = h.Value; h.Value == nil {
			delete(headers, h.Name)
		}
	}
	if verdict.Edit.Checksum {
		headers[loopguard.Header] = loopguard.WithChecksum(headers[loopguard.Header].(string), m.Checksum())
	}
	if err := headers.Validate(); err != nil {
		s.t.Fatal(err)
	}
	return &fakeMessage{route: verdict.Edit.Route, headers: headers, body: m.body}
}

func (s stage) wantStopped(m *fakeMessage, action config.Action, reason engine.Reason) {
	s.t.Helper()
	if v := s.Inspect(m, s.brokers); v.Edit != nil || v.Action != action || v.Reason != reason || v.Detail == "" || len(v.Detail) > 1200 {
		s.t.Errorf("got %+v, want %s as %s", v, action, reason)
	}
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func pluginEntry(cluster string) message.Table {
	return message.Table{"uri": "amqp://h", "exchange": "X", "redelivered": false, "cluster-name": cluster, "vhost": "/"}
}

func TestRoutes(t *testing.T) {
	for want, to := range map[engine.Route]config.Destination{
		{Key: "Q"}:                  {Endpoint: config.Endpoint{Kind: config.Queue, Name: "Q"}},
		{Key: "S"}:                  {Endpoint: config.Endpoint{Kind: config.Stream, Name: "S"}},
		{Key: "S-0"}:                {Endpoint: config.Endpoint{Kind: config.SuperStream, Name: "S-0"}},
		{Exchange: "Y", Key: "k"}:   {Endpoint: config.Endpoint{Kind: config.Exchange, Name: "Y"}},
		{Exchange: "Y"}:             {Endpoint: config.Endpoint{Kind: config.Exchange, Name: "Y"}, RoutingKey: new("")},
		{Exchange: "X", Key: "k"}:   {KeepExchange: true},
		{Exchange: "X", Key: "new"}: {KeepExchange: true, RoutingKey: new("new")},
	} {
		link := exchangeLink("eu", "us")
		link.To = to
		wantEqual(t, newStage(t, link).forward(published("k", nil)).route, want)
	}
}

func TestKeptExchangesAreGuardedEachAsWhatItIs(t *testing.T) {
	keeping := func(from, to string) stage {
		link := exchangeLink(from, to)
		link.From.Kind, link.From.Name, link.To.Name, link.To.KeepExchange = config.Queue, "Q", "", true
		return newStage(t, link)
	}
	out, back := keeping("eu", "us"), keeping("us", "eu")
	back.wantStopped(out.forward(published("k", nil)), config.Drop, engine.ReasonCycle)
	back.wantStopped(out.forward(&fakeMessage{route: engine.Route{Key: "Q"}}), config.Park, engine.ReasonCycle)
}

func TestAnExchangeLinkWritesFederationsHeaderWithoutCredentials(t *testing.T) {
	link := exchangeLink("eu", "us")
	link.To.Name = "Y"
	link.From.Cluster.AMQP = config.Service{
		Addresses: []config.Address{{HostPort: "rabbit.eu:5671", TLS: true}},
		Login:     config.Login{Username: "user", Password: config.NewSecret("canary")},
	}
	got := newStage(t, link).forward(published("k", message.Table{receivedFrom: []any{pluginEntry("ap")}}))
	wantEqual(t, got.headers[receivedFrom], []any{
		message.Table{
			"uri": "amqps://rabbit.eu:5671/%2F", "exchange": "Y", "redelivered": false,
			"cluster-name": "rabbit@eu", "vhost": "/", "written-by": "wanbridge",
		},
		pluginEntry("ap"),
	})
}

func TestAQueueLinkOnlyRemovesAnOldJourneyFromFederationsHeader(t *testing.T) {
	link := exchangeLink("us", "ap")
	link.From.Kind = config.Queue
	s := newStage(t, link)
	wantEqual(t, s.forward(published("k", nil)).headers[receivedFrom], nil)

	request := newStage(t, exchangeLink("eu", "us")).forward(published("k", nil))
	wantEqual(t, s.forward(request).headers[receivedFrom], request.headers[receivedFrom])
	wantEqual(t, s.forward(published("reply", request.headers)).headers[receivedFrom], nil)
}

func TestSetHeadersAndProperties(t *testing.T) {
	link := exchangeLink("eu", "us")
	link.SetProperties.AppID = new("bridge")
	link.SetHeaders = config.Table{"gone": nil, "nested": config.Table{"list": []any{config.Table{"n": int64(1)}}}, loopguard.Header: nil}
	s := newStage(t, link)
	got := s.forward(published("k", message.Table{"gone": 1, "kept": "yes"}))
	newStage(t, exchangeLink("us", "eu")).wantStopped(got, config.Drop, engine.ReasonCycle)
	inspect.FreshTrail(&message.Publishing{Headers: got.headers}, got.Checksum())
	wantEqual(t, got.headers, message.Table{"kept": "yes", "nested": message.Table{"list": []any{message.Table{"n": int64(1)}}}})
	wantEqual(t, s.Inspect(got, s.brokers).Edit.Properties, &link.SetProperties)
}

func TestTheFilterJudgesEachMessageThatTheGuardPasses(t *testing.T) {
	link := exchangeLink("eu", "us")
	link.Filter, link.OnFiltered = `int(headers.amount) > 10`, config.Reject
	s := newStage(t, link)
	s.forward(published("k", message.Table{"amount": int32(11)}))
	s.wantStopped(published("k", message.Table{"amount": int32(9)}), config.Reject, engine.ReasonFiltered)
	s.wantStopped(published("k", message.Table{"amount": strings.Repeat("x", 100_000)}), config.Park, engine.ReasonFilterError)
	s.wantStopped(&fakeMessage{unreadable: errors.New("no body")}, config.Park, engine.ReasonUndecodable)
	s.wantStopped(published("k", message.Table{receivedFrom: []any{pluginEntry("rabbit@us")}}), config.Drop, engine.ReasonCycle)

	link.Filter = "nonsense"
	if _, err := inspect.New(plan.For(link).Inspection(), nil, nil); err == nil {
		t.Error("a bad filter was accepted")
	}
}

func TestMalformedHeadersCountAsHopsAndOnlyTheFirstDropIsLogged(t *testing.T) {
	link := exchangeLink("eu", "us")
	link.MaxHops = 1
	s := newStage(t, link)
	for _, headers := range []message.Table{
		{loopguard.Header: int32(7)},
		{loopguard.Header: []byte("junk")},
		{receivedFrom: []any{nil}},
		{receivedFrom: []any{message.Table{"vhost": "/"}}},
		{receivedFrom: []any{message.Table{"vhost": []any{}, "written-by": message.Table{}}}},
		{receivedFrom: []any{message.Table{"vhost": []any{}}}},
	} {
		s.wantStopped(published("k", headers), config.Drop, engine.ReasonHopLimit)
		s.wantStopped(published("k", headers), config.Drop, engine.ReasonHopLimit)
	}
	s.forward(published("k", message.Table{receivedFrom: "not a list"}))
	if len(*s.notices) != 1 || !strings.Contains((*s.notices)[0], "Raise max_hops") {
		t.Errorf("logged %q", *s.notices)
	}
}

func TestACachedVerdictAnswersOnlyTheSameQuestion(t *testing.T) {
	s := newStage(t, exchangeLink("eu", "us"))
	from := func(cluster string) *fakeMessage {
		return published("k", message.Table{receivedFrom: []any{pluginEntry(cluster)}})
	}
	s.forward(from("rabbit@ap"))
	s.wantStopped(from("rabbit@us"), config.Drop, engine.ReasonCycle)
	s.forward(from("rabbit@ap"))
	s.brokers.Destination = "rabbit@ap"
	s.wantStopped(from("rabbit@ap"), config.Drop, engine.ReasonCycle)
}

func TestFamiliarMessagesCostNoAllocation(t *testing.T) {
	s := newStage(t, exchangeLink("us", "ap"))
	messages := []*fakeMessage{
		published("a", nil),
		published("b", message.Table{receivedFrom: []any{pluginEntry("eu")}}),
		newStage(t, exchangeLink("eu", "us")).forward(published("a", nil)),
		newStage(t, exchangeLink("ap", "us")).forward(published("a", nil)),
	}
	wantEqual(t, testing.AllocsPerRun(10, func() {
		for _, m := range messages {
			s.Inspect(m, s.brokers)
		}
	}), 0.0)
}

func TestTwoClustersThatReportOneNameGetOneWarningAndPassTraffic(t *testing.T) {
	var log bytes.Buffer
	names := inspect.NewNames(slog.New(slog.NewTextHandler(&log, nil)))
	in, out := newStage(t, exchangeLink("eu", "hub")), stageWith(t, exchangeLink("hub", "us"), names)
	in.brokers.Source, out.brokers.Destination = "clone", "clone"
	m := in.forward(published("k", nil))
	out.wantStopped(m, config.Drop, engine.ReasonCycle) // for all it knows, eu is another file's name for us

	for _, cluster := range []string{"eu", "eu", "us", "ap"} {
		names.Observe(cluster, "clone")
	}
	out.forward(m)
	wantEqual(t, strings.Count(log.String(), "level=WARN"), 1)
}

func TestAnUnguardedInspectorMovesAnEchoAndLeavesNoTrail(t *testing.T) {
	echo := newStage(t, exchangeLink("eu", "us")).forward(published("k", message.Table{"kept": "yes"}))
	unguarded, err := inspect.NewUnguarded(plan.For(exchangeLink("us", "eu")).Inspection())
	if err != nil {
		t.Fatal(err)
	}
	s := stage{Inspector: unguarded, t: t}
	wantEqual(t, s.forward(echo), published("k", message.Table{"kept": "yes"}))
	wantEqual(t, s.forward(published("other", nil)).route.Key, "other")
}

func BenchmarkInspect(b *testing.B) {
	for _, keys := range []int{10, 100_000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			inspector, _ := inspect.New(plan.For(exchangeLink("eu", "us")).Inspection(), inspect.NewNames(slog.Default()), new(notices))
			messages := make([]*fakeMessage, 100_000)
			for i := range messages {
				messages[i] = withBody(published(fmt.Sprint("order.", i%keys), nil), fmt.Sprintf("%1024d", i))
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				inspector.Inspect(messages[i%len(messages)], engine.Brokers{Source: "a", Destination: "b"})
			}
		})
	}
}
