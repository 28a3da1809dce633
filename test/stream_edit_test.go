package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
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

func TestStreamLinksThatSwapTheirNamesRepeatNothing(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	link := func(name, to string) string {
		return "name: " + name + ", from: {cluster: eu, stream: audit}, to: {cluster: us, stream: " + to + "}"
	}
	s.atEU.Send(ledger, "audit", 20, 0)
	car := sidecar.Start(t, s.file(link("a", "one"), link("b", "two")))
	streamWaitForwarded(car, "a", 20)
	streamWaitForwarded(car, "b", 20)
	car.Reload(s.file(link("b", "one"), link("a", "two")))
	s.atEU.Send(ledger, "audit", 20, 0)
	s.wantExactly(t, "one", ledger)
	s.wantExactly(t, "two", ledger)
}

func TestStreamLinkRenamedByAReloadRepeatsNothing(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	file := s.mirror("", "", "rate_limit: {messages: 500}")
	s.atEU.Send(ledger, "audit", 1500, 0)
	car := sidecar.Start(t, file)
	streamWaitForwarded(car, "audit", 1)
	listed := strings.Replace(file, "cluster: us", "cluster: [us]", 1)
	car.Reload(listed)
	s.wantExactly(t, "audit", ledger)
	s.atEU.Send(ledger, "audit", 1, 0)
	s.wantExactly(t, "audit", ledger)
	restartWith(t, car, listed)
	s.atEU.Send(ledger, "audit", 20, 0)
	s.wantExactly(t, "audit", ledger)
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
			remedied := s.named("new", c.to, "renamed_from: old, "+c.more)
			if found := streamCheck(t, remedied); len(found) > 0 {
				t.Errorf("the check of the remedy found %v", found)
			}
			car.Reload(remedied)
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

func TestStreamMessageThatWasLeftOutIsNotTakenForCopied(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	user := s.eu.Node.AddUser(t, "secret", "")
	s.eu.Permit(user, ".*", "^audit$", ".*") // so parking is refused
	s.euAccess = strings.Replace(s.euAccess, lab.User+":"+lab.Password, user+":secret", 2)
	leftOut := lab.NewLedger()
	for range 3 {
		s.eu.Publish(leftOut, lab.Traffic{Key: "audit", Count: 1, Edit: func(_ int, m *amqp.Publishing) { m.Headers = amqp.Table{"skip": true} }})
		s.eu.Send(ledger, "audit", 100)
	}
	const edits = "set_headers: {site: eu, x-via: link}, "
	car := sidecar.Start(t, s.mirror("", "", edits+"filter: 'headers.skip != true', on_filtered: park"))
	car.WaitLink("audit", "the others settled", func(l bridge.LinkStatus) bool { return l.ForwardedMessages == 300 && l.InflightMessages == 3 })
	car.Kill()

	// Without the filter, and killed once more before it can park.
	car = sidecar.Start(t, s.mirror("", "", edits))
	car.WaitLink("audit", "the others settled", func(l bridge.LinkStatus) bool { return l.ForwardedMessages == 300 && l.InflightMessages == 3 })
	car.Kill()
	s.eu.Permit(user, ".*", ".*", ".*")
	car.Restart()
	s.eu.WaitDepth("wanbridge.audit.parked", 3)
	s.wantCopied(t, car, ledger)
	s.eu.Receive("wanbridge.audit.parked", leftOut)
	leftOut.WantExactlyOnce(t)
}

func TestPartitionRunsBesideALinkOfItsName(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	streamSuper(t, s.eu, "orders", "0", "1")
	streamSuper(t, s.us, "orders", "0", "1")
	const super = "name: orders, from: {cluster: eu, super_stream: orders}, to: {cluster: us}"
	beside := s.file(super,
		"name: orders-0, from: {cluster: eu, stream: audit}, to: {cluster: us}",
		"name: orders-1, from: {cluster: eu, stream: orders-1}, to: {cluster: us, stream: other}")
	ledgers := map[string]*lab.Ledger{"orders-0": lab.NewLedger(), "orders-1": lab.NewLedger(), "audit": lab.NewLedger()}
	s.atUS.Create("audit")
	s.atUS.Create("other")
	var car *sidecar.Sidecar
	for i, file := range []string{s.file(super), beside, s.file(super), beside} {
		if i == 0 {
			car = sidecar.Start(t, file)
		} else {
			car.Reload(file)
		}
		for name, ledger := range ledgers {
			if name != "audit" || file == beside {
				s.atEU.Send(ledger, name, 20, 0)
				s.wantExactly(t, name, ledger)
			}
		}
	}
	s.wantExactly(t, "other", ledgers["orders-1"])
	if result := car.Run("pause", "orders-0@member"); result.Code != 0 {
		t.Fatalf("pause: %+v", result)
	}
	car.WaitState("orders-0@member", "paused")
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
