package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// restartWith replaces a sidecar, so that nothing but the brokers remembers the earlier file.
func restartWith(t *testing.T, car *sidecar.Sidecar, file string) *sidecar.Sidecar {
	car.Stop()
	return sidecar.Start(t, file)
}

func (s *streamSites) named(name, to, more string) string {
	return s.file(fmt.Sprintf("name: %s, from: {cluster: eu, stream: audit}, to: {cluster: us, %s}, %s", name, to, more))
}

func TestRenamedStreamLinkCarriesOnWhereItStood(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"stream", "queue"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s, ledger, to := newStreamSites(t), lab.NewLedger(), kind+": copy"
			const long = "a-name-that-takes-several-numbers-to-store"
			var car *sidecar.Sidecar
			for i, step := range []struct{ name, key string }{
				{long, ""}, {"b", "renamed_from: " + long}, {"b", "renamed_from: " + long}, {"b", ""},
				{"c", "renamed_from: b"}, {long, "renamed_from: c"}, {"b", "renamed_from: " + long},
			} {
				s.atEU.Send(ledger, "audit", 20, 0)
				car = sidecar.Start(t, s.named(step.name, to, step.key))
				streamWaitForwarded(car, step.name, 20)
				if link := car.WaitIdle(step.name); link.ForwardedMessages != 20 {
					t.Fatalf("step %d forwarded %d messages", i, link.ForwardedMessages)
				}
				car.Stop()
			}
			// The first name is free again, for a link that shares nothing with the renamed one.
			car = sidecar.Start(t, s.file(
				"name: b, renamed_from: "+long+", from: {cluster: eu, stream: audit}, to: {cluster: us, "+to+"}",
				"name: "+long+", from: {cluster: eu, stream: audit}, to: {cluster: us, stream: other}"))
			s.atEU.Send(ledger, "audit", 20, 0)
			streamWaitForwarded(car, "b", 20)
			streamWaitForwarded(car, long, 160)
			s.wantExactly(t, "other", ledger)
			if kind == "stream" {
				s.wantExactly(t, "copy", ledger)
				return
			}
			s.us.Receive("copy", ledger)
			ledger.WantExactlyOnce(t)
		})
	}
}

func TestStreamLinkRenamedAfterACrashRepeatsNothing(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	car := sidecar.Start(t, s.named("old", "stream: audit", ""))
	car.WaitRunning()
	s.line.Silence(wan.Back)
	s.atEU.Send(ledger, "audit", 10, 0)
	s.wantExactly(t, "audit", ledger) // stored, but the link cannot know
	car.Kill()
	s.line.Heal()
	s.atEU.Send(ledger, "audit", 10, 0)
	car = sidecar.Start(t, s.named("audit", "stream: audit", "renamed_from: old, rate_limit: {messages: 9999}"))
	streamWaitForwarded(car, "audit", 20)
	s.wantCopied(t, car, ledger)
	if parked := car.Metric("wanbridge_parked_messages_total"); parked != 0 {
		t.Errorf("%v messages that the destination has were parked", parked)
	}
}

func TestStreamLinkRefusesToRepeatWhatAFormerNameSent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ to, more string }{
		{"stream: copy", ""}, {"stream: copy", "run_at: destination"}, {"queue: copy", ""}, {"queue: copy", "run_at: destination"},
	} {
		t.Run(c.to+" "+c.more, func(t *testing.T) {
			t.Parallel()
			s, ledger := newStreamSites(t), lab.NewLedger()
			s.atEU.Send(ledger, "audit", 100, 0)
			car := sidecar.Start(t, s.named("old", c.to, c.more))
			streamWaitForwarded(car, "old", 100)
			car.Stop()
			for range 150 { // a chunk each, so the former link's last trace is some way back
				s.eu.Send(ledger, "audit", 1)
			}
			car = sidecar.Start(t, s.named("new", c.to, c.more))
			streamWantDown(car, "new", `from a link named "old"`, "renamed_from: old")
			car.Reload(s.named("new", c.to, "renamed_from: old, "+c.more))
			streamWaitForwarded(car, "new", 150)
			if strings.HasPrefix(c.to, "stream") {
				s.wantExactly(t, "copy", ledger)
				return
			}
			s.us.Receive("copy", ledger)
			ledger.WantExactlyOnce(t)
		})
	}
}

func TestStreamLinkStartsBesideOtherWritersOfItsDestination(t *testing.T) {
	t.Parallel()
	s, own, other, odd, even := newStreamSites(t), lab.NewLedger(), lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
	s.atUS.Create("audit")
	s.atUS.Send(own, "audit", 20, 0)
	s.atEU.Create("other")
	s.atEU.Send(other, "other", 20, 0)
	s.eu.Send(even, "audit", 20)
	s.eu.Publish(odd, lab.Traffic{Key: "audit", Count: 20, Edit: func(_ int, m *amqp.Publishing) { m.Headers = amqp.Table{"odd": true} }})
	car := sidecar.Start(t, s.file("name: other, from: {cluster: eu, stream: other}, to: {cluster: us, stream: audit}"))
	streamWaitForwarded(car, "other", 20)

	half := func(name, test string) string {
		return fmt.Sprintf("name: %s, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}, filter: 'headers.odd %s true'", name, test)
	}
	car = restartWith(t, car, s.file(half("odd", "==")))
	streamWaitForwarded(car, "odd", 20)
	car = restartWith(t, car, s.file(half("odd", "=="), half("even", "!=")))
	streamWaitForwarded(car, "even", 20)
	s.wantExactly(t, "audit", own, other, odd, even)

	// A second copy can be asked for.
	car = restartWith(t, car, s.mirror("", "", ""))
	remedy := streamWantDown(car, "audit", "already has", "from.accept_recreated").Remedy
	car.Reload(s.mirror("accept_recreated: "+regexp.MustCompile(`m-[0-9a-f]+`).FindString(remedy), "", ""))
	streamWaitForwarded(car, "audit", 40)
}

func TestRenamedSuperStreamLinkCarriesEachPartitionOver(t *testing.T) {
	t.Parallel()
	s, ledgers := newStreamSites(t), []*lab.Ledger{lab.NewLedger(), lab.NewLedger()}
	streamSuper(t, s.eu, "sales", "0", "1")
	streamSuper(t, s.us, "sales", "0", "1")
	for _, step := range []struct{ name, key string }{{"old", ""}, {"new", "renamed_from: old"}} {
		car := sidecar.Start(t, s.file("name: "+step.name+", from: {cluster: eu, super_stream: sales}, to: {cluster: us}, "+step.key))
		for i, ledger := range ledgers {
			s.atEU.Send(ledger, fmt.Sprint("sales-", i), 20, 0)
			s.wantExactly(t, fmt.Sprint("sales-", i), ledger)
		}
		car.Stop()
	}
}

func TestStreamLinkWithAnotherDestinationSkipsNothing(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 50, 0)
	car := sidecar.Start(t, s.mirror("", "", ""))
	streamWaitForwarded(car, "audit", 50)

	// A queue cannot say what it has, so the operator says where it begins.
	s.atEU.Send(ledger, "audit", 30, 0)
	car.Stop()
	s.atEU.Send(ledger, "audit", 30, 0)
	car = sidecar.Start(t, s.named("audit", "queue: in", ""))
	streamWantDown(car, "audit", "another destination", "Change from.start")
	car.Reload(s.file("name: audit, from: {cluster: eu, stream: audit, start: 1970-01-01T00:00:00Z}, to: {cluster: us, queue: in}"))
	s.us.WaitDepth("in", 110)

	// The stream gets what only the queue has had, and is not told that it lost anything.
	car = restartWith(t, car, s.mirror("", "", ""))
	s.wantCopied(t, car, ledger)
	if notices := car.Link("audit").Notices; len(notices) > 0 {
		t.Errorf("the link says %v", notices)
	}
}

func TestStreamLinkCarriesOnWhenItsClustersAreRenamedInTheFile(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	file := s.file(
		"name: audit, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}",
		"name: queue, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}")
	renamed := strings.NewReplacer("{eu: ", "{paris: ", ", us: ", ", ohio: ", "cluster: eu", "cluster: paris", "cluster: us", "cluster: ohio")
	for _, file := range []string{file, renamed.Replace(file)} {
		s.atEU.Send(ledger, "audit", 50, 0)
		car := sidecar.Start(t, file)
		streamWaitForwarded(car, "queue", 50)
		s.wantCopied(t, car, ledger)
		car.Stop()
	}
	s.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

func TestMissingStreamIsCreatedLikeItsSource(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	like := amqp.Table{"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": int64(5_000_000_000)}
	s.eu.Queue("kept", like)
	s.eu.Queue("sales-0", like)
	ch := s.eu.Channel()
	lab.Must(t, ch.ExchangeDeclare("sales", "direct", true, false, false, false, amqp.Table{"x-super-stream": true}))
	lab.Must(t, ch.QueueBind("sales-0", "0", "sales", false, amqp.Table{"x-stream-partition-order": int64(0)}))
	car := sidecar.Start(t, s.file("name: blind, from: {cluster: eu, stream: kept}, to: {cluster: us, stream: blind}"))
	car.WaitLog(`on us with no retention`)

	s.euAccess += fmt.Sprintf(", management: %q", s.eu.Node.ManagementURL())
	links := []string{
		"name: like, from: {cluster: eu, stream: kept}, to: {cluster: us}",
		"name: own, from: {cluster: eu, stream: kept}, to: {cluster: us, stream: own, retention: {max_age: 1h}}",
	}
	want := map[string]string{"kept": "7D", "own": "3600s"}
	if s.since(t, 3, 13) {
		links, want["sales-0"] = append(links, "name: sales, from: {cluster: eu, super_stream: sales}, to: {cluster: us}"), "7D"
	}
	restartWith(t, car, s.file(links...)).WaitRunning()
	for name, age := range want {
		var queue struct{ Arguments map[string]any }
		s.us.Node.Get(t, s.us.Path("queues", name), &queue)
		if queue.Arguments["x-max-age"] != age || queue.Arguments["x-max-length-bytes"] != 5e9 {
			t.Errorf("%s has the arguments %v", name, queue.Arguments)
		}
	}
	s.us.Queue("kept", like) // as the application declares it
}
