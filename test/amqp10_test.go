package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const amqp10Link = `{name: move, from: {cluster: eu, queue: out, protocol: amqp10}, to: {cluster: us, queue: in, protocol: amqp10}}`

func amqp10Sites(t *testing.T, runAt string) *sites {
	t.Helper()
	needAMQP10(t)
	return newSites(t, runAt)
}

func needAMQP10(t *testing.T) {
	t.Helper()
	if !euNode.Version(t).AtLeast(4) || !usNode.Version(t).AtLeast(4) {
		t.Skip("RabbitMQ speaks AMQP 1.0 from version 4.0")
	}
}

// asBus describes a vhost as a broker that knows only AMQP 1.0.
func asBus(v *lab.VHost, address string) string {
	return fmt.Sprintf(`protocol: amqp10, uri: "amqp://%s:%s@%s", hostname: "vhost:%s"`, lab.User, lab.Password, address, v.Name)
}

// fromBus is a file whose link "move" takes eu's queue "out" as an address, across the line.
func (s *sites) fromBus(to string) string {
	return fmt.Sprintf("clusters:\n  eu: {%s}\n  us: {uri: %q}\nlinks: [{name: move, from: {cluster: eu, address: /queues/out}, to: {cluster: us, %s}}]",
		asBus(s.eu.VHost, s.line.Route(s.eu.address)), s.us.URI(), to)
}

func TestAMQP10KeepsOrderAndRepeatsNothingAcrossAStop(t *testing.T) {
	t.Parallel()
	for runAt, kind := range map[string]amqp.Table{atSource: lab.Classic, atDestination: lab.Quorum} {
		t.Run(runAt, func(t *testing.T) {
			t.Parallel()
			s, ledger := amqp10Sites(t, runAt), lab.NewLedger()
			s.eu.Queue("out", kind)
			s.eu.Publish(ledger, noise("", "out", 700))
			s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 2, Size: 150_000}) // each takes several frames
			s.narrow()
			running := s.run(amqp10Link)
			waitForwarded(running, "move", 50)
			running.Stop()

			running = s.run(amqp10Link)
			wantNothingSetAside(t, s.drain(running, "move", ledger))
			ledger.WantExactlyOnce(t)
			s.eu.WaitDepth("out", 0)
		})
	}
}

func TestAMQP10LosesNothingAndFlagsRepeatsThroughACutAndACrash(t *testing.T) {
	t.Parallel()
	needAMQP10(t)
	inEachPlacement(t, func(t *testing.T, s *sites) {
		ledger := lab.NewLedger()
		s.eu.Queue("out", lab.Quorum)
		s.eu.Publish(ledger, noise("", "out", 800))
		s.narrow()
		running := s.run(amqp10Link)
		waitForwarded(running, "move", 100)
		s.line.Reset()
		waitForwarded(running, "move", 300)
		running.Signal(syscall.SIGKILL)
		_ = running.Wait()

		s.drain(s.run(amqp10Link), "move", ledger)
		ledger.WantAll(t)
	})
}

func TestLinkFromAnAddressKeepsItsLeaseAndPauseAtTheDestination(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atDestination), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 200)
	running := sidecar.Start(t, s.fromBus("queue: in"), "--site", "us")
	waitForwarded(running, "move", 200)
	if link := running.Link("move"); link.LagKnown || link.BacklogKnown || link.Health != "ok" {
		t.Errorf("want a healthy link whose lag and backlog are lower bounds, got %+v", link)
	}
	standby := sidecar.Start(t, s.fromBus("queue: in"), "--site", "us")
	standby.WaitState("move", "standby")

	wantSuccess(t, running.Run("pause", "move"))
	running.WaitState("move", "paused")
	s.eu.Send(ledger, "out", 200)
	lab.Throughout(t, 500*time.Millisecond, func() error {
		if depth := s.eu.Depth("out"); depth != 200 {
			return fmt.Errorf("a paused link left %d of 200 messages", depth)
		}
		return nil
	})
	wantSuccess(t, running.Run("resume", "move"))
	waitForwarded(running, "move", 400)

	running.Stop()
	s.eu.Send(ledger, "out", 200)
	waitForwarded(standby, "move", 200)
	s.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

func TestAMQP10ParksWhatIsReleasedAndReplaysIt(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atDestination), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.us.Exchange("x/y", "direct")
	s.us.Queue("in", nil)
	s.eu.Send(ledger, "out", 20)
	running := sidecar.Start(t, s.fromBus(`exchange: x/y, routing_key: "a b", protocol: amqp10`))
	s.us.WaitDepth("wanbridge.move.parked", 20)
	wantSuccess(t, running.Run("parked", "list", "move"), "unroutable", "20 messages")
	wantFailure(t, running.Run("parked", "replay", "move"), "20 could not be replayed")

	s.us.Bind("in", "x/y", "a b")
	wantSuccess(t, running.Run("parked", "replay", "move"), "replayed 20 messages", `exchange "x/y" at us`)
	s.us.Receive("in", ledger)
	ledger.WantAll(t)
}

func TestAMQP10ParksAMessageOverTheMaximumSize(t *testing.T) {
	t.Parallel()
	s := amqp10Sites(t, atSource)
	const limit = lab.MaxMessageSize
	s.eu.Queue("out", lab.Classic)
	s.eu.Post("", "out", amqp.Publishing{Body: make([]byte, limit-10)}, amqp.Publishing{Body: []byte("next")})
	running := s.run(`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in, protocol: amqp10}}`)
	waitForwarded(running, "move", 1)
	parked := s.eu.Take("wanbridge.move.parked", 1)[0]
	wantText(t, fmt.Sprint(parked.Headers), "refused", fmt.Sprint("maximum message size is ", limit))
	if len(parked.Body) != limit-10 || string(s.us.Take("in", 1)[0].Body) != "next" {
		t.Errorf("%d bytes were parked, or the next message did not cross", len(parked.Body))
	}
}

func TestAMQP10WaitsForAFullQueue(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", amqp.Table{"x-max-length": 30, "x-overflow": "reject-publish"})
	s.eu.Send(ledger, "out", 50)
	running := s.start(amqp10Link)
	waitReason(t, running, "move", "blocked", "full")
	wantNothingSetAside(t, s.drain(running, "move", ledger))
	ledger.WantAll(t)
}

func TestAMQP10StaysWithinItsMemoryWhenMessagesGrow(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atSource), lab.NewLedger()
	const room = 256 << 10
	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 50)
	s.eu.Publish(ledger, lab.Traffic{Key: "out", Count: 60, Size: 50_000})
	running := s.run(withKeys(amqp10Link, fmt.Sprint("prefetch: 200, max_inflight_bytes: ", room)))
	running.WaitLink("move", "done", func(l bridge.LinkStatus) bool {
		if l.MemoryBytes > room {
			t.Fatalf("the link holds %d bytes", l.MemoryBytes)
		}
		return l.ForwardedMessages == 110
	})
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestAMQP10NamesADetachAndCarriesOn(t *testing.T) {
	t.Parallel()
	s, ledger := amqp10Sites(t, atDestination), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	running := sidecar.Start(t, strings.Replace(s.fromBus("queue: in, protocol: amqp10"), "name: move", "name: move, reconnect_delay: 200ms", 1))
	running.WaitRunning()
	s.eu.Delete("queues", "out")
	waitReason(t, running, "move", "down", "source eu", "amqp:not-found", "/queues/out")

	s.eu.Queue("out", lab.Classic)
	running.WaitRunning()
	s.us.Delete("queues", "in")
	s.eu.Send(ledger, "out", 50)
	waitForwarded(running, "move", 50)
	s.us.Receive("in", ledger)
	ledger.WantAll(t)
	wantNothingSetAside(t, running.Link("move"))
}

func TestAMQP10OutlivesIdlenessAndNamesSilence(t *testing.T) {
	t.Parallel()
	s := amqp10Sites(t, atDestination)
	s.eu.Queue("out", lab.Classic)
	running := sidecar.Start(t, strings.Replace(s.fromBus("queue: in"), "protocol: amqp10", "protocol: amqp10, heartbeat: 1s", 1))
	running.WaitRunning()
	lab.Throughout(t, 3500*time.Millisecond, func() error {
		if link := running.Link("move"); link.Reconnects > 0 {
			return fmt.Errorf("an idle link reconnected: %s", link.Reason)
		}
		return nil
	})
	s.line.Blackhole(wan.Both...)
	waitReason(t, running, "move", "connecting", "source eu", "idle timeout")
}

func TestLoopGuardStopsACycleOverAMQP10(t *testing.T) {
	t.Parallel()
	s := amqp10Sites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", lab.Classic)
	s.eu.Post("", "out", amqp.Publishing{Body: []byte("once")})
	running := sidecar.Start(t, s.file(amqp10Link,
		`{name: back, from: {cluster: us, queue: in, protocol: amqp10}, to: {cluster: eu, queue: out, protocol: amqp10}}`))
	running.WaitLink("back", "parking a cycle", func(l bridge.LinkStatus) bool { return l.ParkedMessages["cycle"] == 1 })
}

// startToBus runs moveLink to us as a broker that knows only AMQP 1.0, and is reached with these keys.
func (s *sites) startToBus(keys string, args ...any) (*sidecar.Sidecar, *lab.Ledger) {
	ledger := lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.us.Queue("in", lab.Classic)
	s.eu.Send(ledger, "out", 100)
	return sidecar.Start(s.t, fmt.Sprintf(`clusters: {eu: {uri: %q}, us: {protocol: amqp10, hostname: "vhost:%s", %s}}
links: [{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, address: /queues/in}, reconnect_delay: 200ms}]`,
		s.eu.URI(), s.us.Name, fmt.Sprintf(keys, args...))), ledger
}

func TestAMQP10LogsInEachWay(t *testing.T) {
	t.Parallel()
	t.Run("PLAIN with a rotating password", func(t *testing.T) {
		t.Parallel()
		s, password := amqp10Sites(t, atSource), newSecretFile(t, "wrong\n")
		user := s.us.logInAs(t, "old", "")
		running, ledger := s.startToBus(`uri: "amqp://%s@%s", password_file: %q`, user, s.line.Route(usNode.AMQP), password.path)
		waitReason(t, running, "move", "down", "login refused for user")
		password.write("old\n")
		s.drain(running, "move", ledger)
		usNode.SetUser(t, user, "new", "")
		password.write("mistyped\n")
		running.WaitMetric(0, "wanbridge_credentials_valid", "cluster=us")
		password.write("new\n")
		running.WaitMetric(1, "wanbridge_credentials_valid", "cluster=us")
	})
	t.Run("EXTERNAL through a proxy", func(t *testing.T) {
		t.Parallel()
		s, proxy := amqp10Sites(t, atSource), lab.HTTPProxy(t, "me", "secret")
		files := usNode.PKI.Issue(t, lab.Certificate{Name: s.us.logInAs(t, "unused", "")})
		running, ledger := s.startToBus(`uri: "amqps://%s", auth: external, tls: {ca_file: %q, cert_file: %q, key_file: %q}, proxy: "http://me:secret@%s"`,
			usNode.AMQPS, usNode.PKI.CAFile, files.CertFile, files.KeyFile, proxy.Address)
		s.drain(running, "move", ledger)
		ledger.WantExactlyOnce(t)
		wantText(t, proxy.Log(), usNode.AMQPS)
	})
}
