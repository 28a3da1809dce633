package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/plan"
	streamlink "github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

func TestStreamCopiesExactlyOnceThroughEveryFault(t *testing.T) {
	t.Parallel()
	node := spares.Take(t, 1)[0]
	s, ledger := streamSitesOn(t, node, node), lab.NewLedger()
	s.euAccess = streamAccess(s.line.URI(s.eu), s.line.StreamURI(s.eu)) + ", heartbeat: 1s"
	s.usAccess += ", heartbeat: 1s"
	s.line.Reshape(wan.Shape{RTT: 40 * time.Millisecond})
	file := s.mirror("", "", "rate_limit: {messages: 10000}")
	active := sidecar.Start(t, file)
	active.WaitRunning()
	standby := sidecar.Start(t, file)
	standby.WaitState("audit", "standby")

	// The rate limit makes each share last long enough for its fault to strike in the middle.
	strike := func(harm func()) {
		before := active.Link("audit").ForwardedMessages
		s.atEU.Send(ledger, "audit", 20_000, 64)
		streamWaitForwarded(active, "audit", before+1)
		harm()
		active.WaitIdle("audit")
	}
	strike(func() { // a takeover
		active.Kill()
		active = standby
	})
	strike(s.line.Reset)
	strike(func() {
		reconnects := active.Link("audit").Reconnects
		s.line.Silence(wan.Both...)
		active.WaitLink("audit", "a reconnect", func(l bridge.LinkStatus) bool { return l.Reconnects > reconnects })
	})
	strike(func() {
		active.Kill()
		active.Restart()
	})
	strike(func() {
		_, _ = s.atEU.Close(), s.atUS.Close()
		node.Restart(t)
		s.atUS = streams.Connect(t, s.us)
	})
	s.wantCopied(t, active, ledger)
	if gaps := active.Metric("wanbridge_gaps_total"); gaps != 0 {
		t.Errorf("%v gaps were reported", gaps)
	}
}

func TestStreamResendsUnconfirmedMessagesWithoutDuplicates(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	car := sidecar.Start(t, s.mirror("", "", ""))
	car.WaitRunning()
	for _, harm := range []func(){s.line.Reset, func() { car.Kill(); car.Restart() }} {
		s.line.Silence(wan.Back)
		s.atEU.Send(ledger, "audit", 10, 0)
		s.wantExactly(t, "audit", ledger) // stored, but the link cannot know
		harm()
		s.atEU.Send(ledger, "audit", 10, 0)
		s.wantCopied(t, car, ledger)
		if log := car.Log(); strings.Contains(log, "lost messages") {
			t.Errorf("the link took an intact destination for a damaged one:\n%s", log)
		}
	}
}

// shortLived makes "audit" a stream that keeps only its last few segments.
func (s *streamSites) shortLived(t *testing.T) {
	lab.Must(t, s.atEU.DeleteStream("audit"))
	s.eu.Queue("audit", amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": int64(200_000), "x-stream-max-segment-size-bytes": int64(50_000)})
}

// outlive publishes until retention has removed the offsets up to one.
func (s *streamSites) outlive(t *testing.T, offset uint64, publish func()) {
	conn := streamDial(t, s.eu)
	lab.Eventually(t, "retention", func() bool {
		publish()
		first, _, err := conn.Peek(t.Context(), "audit", streamwire.First)
		lab.Must(t, err)
		return first.First > offset
	})
}

func TestStreamPositionOutlivesRetention(t *testing.T) {
	t.Parallel()
	s, kept, filtered := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	s.shortLived(t)
	car := sidecar.Start(t, s.mirror("start: next", "", `filter: 'headers.skip != true'`))
	car.WaitRunning()
	s.eu.Send(kept, "audit", 10)
	// The start, the destination's position and the mark all fall behind the stream's first offset. The
	// later segments then begin with the broker's own pruned record of stored offsets.
	for _, offset := range []uint64{20, 400} {
		s.outlive(t, offset, func() {
			s.eu.Publish(filtered, lab.Traffic{Key: "audit", Count: 60, Size: 1000, Edit: func(_ int, m *amqp.Publishing) {
				m.Headers = amqp.Table{"skip": true}
			}})
			car.WaitMetric(float64(filtered.Sent()), "wanbridge_dropped_messages_total")
		})
	}
	car.Stop()
	_, prefix := s.identity(t)
	for _, entry := range []string{"start.next", "scan", "confirmed"} {
		if _, err := s.atEU.QueryOffset(prefix+"."+entry, "audit"); err != nil {
			t.Errorf("the stored %s is gone: %v", entry, err)
		}
	}
	s.eu.Send(kept, "audit", 10)
	car.Restart()
	streamWaitForwarded(car, "audit", 10)
	s.wantCopied(t, car, kept)
	if link := car.Link("audit"); len(link.Notices) > 0 || link.DroppedMessages["filtered"] > 0 || link.ForwardedMessages != 10 {
		t.Errorf("the link did not resume where it stopped: %+v", link)
	}
}

func TestStreamReportsAndCountsWhatRetentionRemoved(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.shortLived(t)
	car := sidecar.Start(t, s.mirror("", "", ""))
	s.atEU.Send(ledger, "audit", 10, 0)
	s.wantCopied(t, car, ledger)
	car.Stop()
	s.outlive(t, 200, func() { s.atEU.Send(ledger, "audit", 60, 1000) })
	car.Restart()
	streamWaitForwarded(car, "audit", 1)
	car.WaitLog("retention removed offsets")
	link := car.WaitIdle("audit")

	// Stored offsets and the start of each segment take up an offset too.
	lost := float64(int64(ledger.Sent()) - 10 - link.ForwardedMessages)
	if counted := car.Metric("wanbridge_gap_messages_total"); lost < 100 || counted < lost || counted > lost*1.1 {
		t.Errorf("%v messages were lost, and %v counted", lost, counted)
	}
}

func TestRecreatedSourceStreamIsDownUntilTheOperatorChooses(t *testing.T) {
	t.Parallel()
	s, old, fresh := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	file := func(accept string) string {
		return s.file(
			"name: audit, from: {cluster: eu, stream: audit, "+accept+"}, to: {cluster: us, stream: audit}",
			"name: afresh, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: afresh}",
			"name: queue, from: {cluster: eu, stream: audit, "+accept+"}, to: {cluster: us, queue: in}",
			"name: guest, from: {cluster: eu, stream: audit, declare: false}, to: {cluster: us, queue: guest}")
	}
	if found := streamCheck(t, file("")); len(found) > 0 {
		t.Errorf("the check of a sound file found %v", found)
	}
	car := sidecar.Start(t, file(""))
	s.atEU.Send(old, "audit", 200, 0)
	for _, link := range []string{"audit", "afresh", "queue", "guest"} {
		streamWaitForwarded(car, link, 200)
	}
	lab.Must(t, s.atEU.DeleteStream("audit"))
	streamWantDown(car, "audit", "no such stream", "Create it")
	s.atEU.Create("audit")
	s.atEU.Send(fresh, "audit", 50, 0) // at offsets that the destination has seen
	streamWantDown(car, "guest", "deleted and created again", "from.accept_recreated")

	car.Stop()
	car.Restart()
	var marks []string
	for _, name := range []string{"audit", "queue"} {
		link := streamWantDown(car, name, "deleted and created again", "from.accept_recreated")
		marks = append(marks, regexp.MustCompile(`m-[0-9a-f]+`).FindString(link.Remedy))
	}
	s.wantExactly(t, "audit", old)
	if found := streamCheck(t, file(""))["audit"]; !strings.Contains(found, marks[0]) {
		t.Errorf("the check found %q", found)
	}

	car.Reload(file("accept_recreated: [" + strings.Join(marks, ", ") + "]"))
	s.wantCopied(t, car, old, fresh)
	s.us.WaitDepth("in", 250)
	streamWantDown(car, "afresh", "deleted and created again", "another destination stream")
	car.Reload(strings.Replace(file(""), "stream: afresh", "stream: apart", 1))
	streamWaitForwarded(car, "afresh", 50)
	s.wantExactly(t, "apart", fresh)
}

// identity returns the mark that the link "audit" has stored, and its name as a producer.
func (s *streamSites) identity(t *testing.T) (stored int64, producer string) {
	stored, err := s.atEU.QueryOffset("wanbridge.v1.audit.mark", "audit")
	lab.Must(t, err)
	return stored, fmt.Sprintf("wanbridge.v1.audit.m-%012x", stored&^(1<<62))
}

func TestSourceStreamThatWentBackInTimeIsNotSwallowed(t *testing.T) {
	t.Parallel()
	for sign, since := range map[string]int{"ends before offset": 10, "has another message at offset": 300} {
		t.Run(sign, func(t *testing.T) {
			t.Parallel()
			s, ledger := newStreamSites(t), lab.NewLedger()
			car := sidecar.Start(t, s.mirror("", "", ""))
			s.atEU.Send(ledger, "audit", 100, 0)
			s.wantCopied(t, car, ledger)
			car.Stop()

			// An early backup would hold the mark, and none of the messages.
			mark, _ := s.identity(t)
			lab.Must(t, s.atEU.DeleteStream("audit"))
			s.atEU.Create("audit")
			lab.Must(t, s.atEU.StoreOffset("wanbridge.v1.audit.mark", "audit", mark))
			s.atEU.Send(lab.NewLedger(), "audit", since, 0)
			car.Restart()
			car.WaitLog(sign)
			streamWantDown(car, "audit", "restored", "from.accept_recreated")
		})
	}
}

func TestDestinationStreamThatLostItsNewestMessagesGetsThemAgain(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 100, 0)
	car := sidecar.Start(t, s.mirror("", "", ""))
	s.wantCopied(t, car, ledger)

	// What is left of the destination is its first message.
	s.line.Cut()
	survivor := streamamqp.NewMessage(s.atUS.Take("audit", nil, 1)[0].GetData())
	survivor.SetPublishingId(1)
	_, producer := s.identity(t)
	lab.Must(t, s.atUS.DeleteStream("audit"))
	s.atUS.Create("audit")
	s.atUS.Post("audit", stream.NewProducerOptions().SetProducerName(producer), survivor)
	s.line.Heal()
	car.WaitLog("copied again from offset 1")
	s.wantCopied(t, car, ledger)
}

func TestRecreatedDestinationStreamIsFilledAgain(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	car := sidecar.Start(t, s.mirror("", "", ""))
	s.atEU.Send(ledger, "audit", 300, 0)
	s.wantCopied(t, car, ledger)

	// The link is holding later messages when it finds out.
	s.line.Cut()
	s.atEU.Send(ledger, "audit", 300, 0)
	car.WaitLink("audit", "messages in hand", func(l bridge.LinkStatus) bool { return l.InflightMessages > 0 })
	lab.Must(t, s.atUS.DeleteStream("audit"))
	s.line.Heal()
	s.wantCopied(t, car, ledger)
	car.WaitLog("filled again")

	car.Stop()
	lab.Must(t, s.atUS.DeleteStream("audit"))
	car.Restart()
	s.wantCopied(t, car, ledger)
}

func TestStreamMessageWaitingToBeParkedSurvivesAKill(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	user := s.eu.Node.AddUser(t, "secret", "")
	s.eu.Permit(user, ".*", "^audit$", ".*") // so parking is refused
	as := strings.NewReplacer(lab.User+":"+lab.Password, user+":secret")
	s.euAccess = as.Replace(s.euAccess)
	s.atEU.Post("audit", nil, streams.Raw([]byte("not AMQP")))
	s.atEU.Send(ledger, "audit", 100, 0)
	car := sidecar.Start(t, s.mirror("", "", ""))
	streamWaitForwarded(car, "audit", 100)
	car.WaitLink("audit", "the others settled", func(l bridge.LinkStatus) bool { return l.InflightMessages == 1 && l.LagSeconds > 2 })
	car.Kill()

	s.eu.Permit(user, ".*", ".*", ".*")
	car.Restart()
	if parked := s.eu.Take("wanbridge.audit.parked", 1)[0]; string(parked.Body) != "not AMQP" {
		t.Errorf("parked %q", parked.Body)
	}
	s.wantCopied(t, car, ledger)
}

func TestStreamLinkWaitsOutAnAlarmAtTheDestination(t *testing.T) {
	t.Parallel()
	node := spares.Take(t, 1)[0]
	s, ledger := streamSitesOn(t, euNode, node), lab.NewLedger()
	s.usAccess += ", heartbeat: 1s"
	car := sidecar.Start(t, s.mirror("", "", ""))
	car.WaitRunning()
	clearAlarm := node.Alarm(t, lab.Disk)
	s.atEU.Send(ledger, "audit", 1000, 100)
	car.WaitState("audit", "blocked")
	clearAlarm()
	s.wantCopied(t, car, ledger)
}

// streamCheck returns the problems that `check --online` has with each link's streams.
func streamCheck(t *testing.T, file string) map[string]string {
	cfg, err := config.Parse("wanbridge.yaml", []byte(file), config.Options{})
	lab.Must(t, err)
	found := map[string]string{}
	for _, link := range cfg.Links {
		for _, problem := range streamlink.Check(t.Context(), plan.For(link).Stream(), amqp091.Network{Dialer: dial.New(nil)}) {
			found[link.Name] += problem.Error() + " " + fault.Remedy(problem) + "\n"
		}
	}
	return found
}

func TestStreamLinkSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	s := newStreamSites(t)
	s.us.Queue("plain", lab.Classic)
	s.atUS.Create("closed")
	reader := s.us.Node.AddUser(t, "secret", "")
	s.us.Permit(reader, "^$", "^$", ".*")
	as := func(login string) string { return strings.ReplaceAll(s.usAccess, lab.User+":"+lab.Password, login) }
	cases := []struct{ name, access, from, to, reason, remedy string }{
		{"typo", s.usAccess, "adit", "stream: audit", "no such stream", "correct its name"},
		{"undeclared", s.usAccess, "audit", "stream: absent, declare: false", "no such stream", "Create it"},
		{"queue", s.usAccess, "audit", "stream: plain", "plain", "another type"},
		{"password", as(reader + ":wrong-hunter2"), "audit", "stream: audit", "login was refused", "password"},
		{"configure", as(reader + ":secret"), "audit", "stream: audit", "access refused", "configure permission"},
		{"write", as(reader + ":secret"), "audit", "stream: closed", "access refused", "read and write"},
		{"vhost", s.usAccess, "audit", "stream: audit, vhost: absent", "vhost is missing", "Create the vhost"},
		{"off", streamAccess(s.us.URI(), s.us.StreamURIAt(lab.FreeAddress())), "audit", "stream: audit", "nothing is listening", "rabbitmq_stream plugin"},
		{"port", streamAccess(s.us.URI(), s.us.StreamURIAt(s.us.Node.AMQP)), "audit", "stream: audit", "log in", "stream_uri"},
	}
	clusters, links := "clusters:\n  eu: {"+s.euAccess+"}\n", "links:\n"
	for _, c := range cases {
		clusters += fmt.Sprintf("  %s: {%s}\n", c.name, c.access)
		links += fmt.Sprintf("  - {name: %[1]s, from: {cluster: eu, stream: %s}, to: {cluster: %[1]s, %[3]s}}\n", c.name, c.from, c.to)
	}
	car := sidecar.Start(t, clusters+links)
	for _, c := range cases {
		streamWantDown(car, c.name, c.reason, c.remedy)
	}
	// A check finds the same, but for what only creating the stream would show.
	found := streamCheck(t, clusters+links)
	for _, c := range cases {
		if c.name != "queue" && c.name != "configure" && !strings.Contains(found[c.name], c.reason) {
			t.Errorf("the check of %s found %q, want %q", c.name, found[c.name], c.reason)
		}
	}
	if strings.Contains(car.Log(), "hunter2") {
		t.Error("the log holds a password")
	}
}

func TestStreamLinkWorksOverTLSAndThroughTheRelay(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 2000, 1000)
	node, relay := s.us.Node, lab.FreeAddress()
	pair := node.PKI.Issue(t, lab.Certificate{Name: "site"})
	secure := strings.Replace(s.us.StreamURIAt(node.StreamTLS), "rabbitmq-stream:", "rabbitmq-stream+tls:", 1)
	s.usAccess = streamAccess(s.us.URI(), secure) + fmt.Sprintf(", tls: {ca_file: %q}", node.PKI.CAFile)
	car := sidecar.Start(t, s.mirror("", "", ""))
	s.wantCopied(t, car, ledger)
	car.Stop()

	s.atEU.Send(ledger, "audit", 2000, 1000)
	s.usAccess += fmt.Sprintf(", relay: {address: %q, listen: %q}", s.line.Route(relay), relay)
	file := s.mirror("", "", "") + fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}\n", node.PKI.CAFile, pair.CertFile, pair.KeyFile)
	sidecar.Start(t, file, "--site", "us")
	s.wantCopied(t, sidecar.Start(t, file, "--site", "eu"), ledger)
	if crossed := s.line.Bytes(wan.Out); crossed == 0 || crossed > 2000*1000/4 {
		t.Errorf("%d bytes crossed the line for 2 MB of very compressible messages", crossed)
	}
}
