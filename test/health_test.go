package test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const fanLink = `{name: fan, from: {cluster: eu, exchange: x, bindings: ["#"]}, to: {cluster: us, exchange: x}, reconnect_delay: 200ms, stall_timeout: 5s}`

// fanSites has the exchanges of fanLink, and the queue "in" bound for one key.
func fanSites(t *testing.T, runAt string) *sites {
	t.Helper()
	s := newSites(t, runAt)
	s.eu.Exchange("x", "topic")
	s.us.Exchange("x", "topic")
	s.us.Queue("in", lab.Classic)
	s.us.Bind("in", "x", "wanted")
	return s
}

// waitHealth waits until a link has a health for exactly these causes, and checks that the metrics agree.
func waitHealth(running *sidecar.Sidecar, link, health string, causes ...string) bridge.LinkStatus {
	status := running.WaitLink(link, fmt.Sprint(health, causes), func(l bridge.LinkStatus) bool {
		return l.Health == health && slices.EqualFunc(l.Attention, causes, func(a bridge.Attention, cause string) bool { return a.Cause == cause })
	})
	running.WaitMetric(1, "wanbridge_link_health", "link="+link, "health="+health)
	for _, cause := range causes {
		running.WaitMetric(1, "wanbridge_link_attention", "link="+link, "cause="+cause)
	}
	return status
}

func TestAGapShowsOnAStandbyAndAfterEveryReplicaHasDied(t *testing.T) {
	t.Parallel()
	const record = "wanbridge.fan.events"
	s := fanSites(t, atSource)
	user := s.eu.logInAs(t, "secret", "")
	s.eu.Permit(user, `^wanbridge\.fan(\..+)?$`, `^(amq\.default|wanbridge\.fan(\..+)?)$`, `^(x|wanbridge\.fan(\..+)?)$`)
	active := s.run(fanLink)
	standby := s.start(fanLink)
	standby.WaitState("fan", "standby")
	waitHealth(active, "fan", "ok")
	if _, err := s.eu.Inspect(record); err == nil {
		t.Error("a healthy link keeps a queue for events")
	}

	s.eu.Delete("queues", "wanbridge.fan")
	var reasons string // either replica may have the lease by now, and find the gap
	for _, replica := range []*sidecar.Sidecar{active, standby} {
		reasons += waitHealth(replica, "fan", "attention", "gap").Attention[0].Reason
	}
	wantText(t, reasons, "was deleted")

	t.Log("The record is written again if it goes, and outlasts a policy that would discard any message.")
	s.eu.Delete("queues", record)
	lab.Eventually(t, "the record, with a consumer", func() bool {
		queue, err := s.eu.Inspect(record)
		return err == nil && queue.Consumers > 0
	})
	s.eu.Put("policies", "all", lab.Object{"pattern": `\.events$`, "definition": lab.Object{"message-ttl": 1, "max-length": 0}})
	killed := time.Now().Truncate(time.Second)
	standby.Kill()
	active.Kill()
	active.Restart()
	if link := active.WaitState("fan", "running"); link.Health != "attention" || !link.Attention[0].Time.Before(killed) {
		t.Errorf("after the restart the link is %s for %+v, want a gap before %v", link.Health, link.Attention, killed)
	}
}

func TestARecordedLossOutlastsAnExpiresPolicyAndIsPruned(t *testing.T) {
	t.Parallel()
	// A broker's refusal has no room for the time beside the longer name.
	for _, name := range []string{"move", strings.Repeat("m", 150)} {
		t.Run(fmt.Sprint(len(name)), func(t *testing.T) {
			t.Parallel()
			s, record := fanSites(t, atSource), "wanbridge."+name+".events"
			s.eu.Queue("out", lab.Classic)
			s.eu.Put("policies", "all", lab.Object{"pattern": `\.events$`, "definition": lab.Object{"expires": 1000}})
			running := s.run(fmt.Sprintf(`{name: %s, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: x}, on_unroutable: drop}`, name))
			s.eu.Post("", "out", amqp.Publishing{})
			held := func() error {
				queue, err := s.eu.Inspect(record)
				if err == nil && queue.Consumers == 0 {
					err = errors.New("the record has no consumer")
				}
				return err
			}
			lab.Until(t, "the record", held)
			lab.Pause(t, 2*time.Second) // with no look, which could itself keep the queue
			lab.Until(t, "the record", held)

			s.eu.Delete("policies", "all")
			running.Stop()
			running.Restart()
			waitHealth(running, name, "attention", "discarding")
			running.Stop()
			running.Rewrite(s.file(fanLink))
			lab.Eventually(t, "prune to delete the record", func() bool {
				running.Run("prune", name, "--cluster", "eu")
				_, err := s.eu.Inspect(record)
				return err != nil
			})
		})
	}
}

func TestAnEventOfOverAnHourAgoIsForgottenWithItsQueue(t *testing.T) {
	t.Parallel()
	s := fanSites(t, atSource)
	s.eu.Queue("wanbridge.fan.events", amqp.Table{
		"x-expires": time.Hour.Milliseconds(), "x-max-length": time.Now().Add(-61 * time.Minute).Unix(), "x-max-length-bytes": int64(0),
	})
	waitHealth(s.run(fanLink), "fan", "ok")
	if _, err := s.eu.Inspect("wanbridge.fan.events"); err == nil {
		t.Error("the queue is still there")
	}
}

func TestABufferThatFilledInAnOutageIsStillDiscardingAfterIt(t *testing.T) {
	t.Parallel()
	for runAt, limit := range map[string]string{atSource: "max_bytes: 10000", atDestination: "max_length: 10"} {
		t.Run(runAt, func(t *testing.T) {
			t.Parallel()
			s := fanSites(t, runAt)
			running := s.run(withKeys(fanLink, "prefetch: 1, buffer: {"+limit+", dead_letter_exchange: missing}"))
			waitHealth(running, "fan", "ok")
			s.line.Cut()
			waitHealth(running, "fan", "failing")
			s.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "x", Key: "wanted", Count: 50, Size: 1000})
			if runAt == atSource {
				waitHealth(running, "fan", "failing", "discarding")
			}
			s.line.Heal()
			waitForwarded(running, "fan", 9)
			waitHealth(running, "fan", "attention", "discarding")
			running.Stop()
			running.Restart()
			waitHealth(running, "fan", "attention", "discarding")
		})
	}
}

func TestOnlyDropsThatAreNotRoutineAreDiscarding(t *testing.T) {
	t.Parallel()
	s := fanSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.us.Exchange("unbound", "topic")
	running := s.run(withKeys(fanLink, "on_unroutable: drop"),
		`{name: void, from: {cluster: eu, exchange: x, bindings: ["#"]}, to: {cluster: us, exchange: unbound}, on_unroutable: drop}`,
		`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: x}, on_unroutable: drop}`)
	for _, key := range []string{"unwanted", "wanted", "unwanted"} {
		s.eu.Post("x", key, amqp.Publishing{})
	}
	s.eu.Post("", "out", amqp.Publishing{})

	waitHealth(running, "void", "attention", "discarding")
	wantText(t, waitHealth(running, "move", "attention", "discarding").Attention[0].Reason, "only copy")
	running.WaitMetric(2, "wanbridge_dropped_messages_total", "link=fan", "reason=unroutable")
	waitHealth(running, "fan", "ok")
}

func TestALinkWithoutTheLeaseThatItWantsIsUnprotected(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.more = append(s.eu.more, fmt.Sprintf("stream_uri: %q", s.eu.StreamURI()))
	s.eu.Queue("log", amqp.Table{"x-queue-type": "stream"})
	s.eu.Queue("plain", lab.Classic)
	s.eu.Queue("shared", lab.Classic)
	s.eu.Queue("single", amqp.Table{"x-single-active-consumer": true})
	link := func(kind, name string) string {
		return fmt.Sprintf("{name: %s, from: {cluster: eu, %s: %[1]s, declare: false}, to: {cluster: us, queue: in}}", name, kind)
	}
	running := s.run(link("stream", "log"), link("queue", "plain"), link("queue", "single"), withKeys(link("queue", "shared"), "ordered: false"))
	waitHealth(running, "log", "attention", "unprotected")
	waitHealth(running, "plain", "attention", "unprotected")
	waitHealth(running, "single", "ok")
	waitHealth(running, "shared", "ok")
}

func TestMessagesThatWaitForDemandAreShownAndAreNotLate(t *testing.T) {
	t.Parallel()
	eu, us := demandSites(t, lab.Classic)
	eu.Send(lab.NewLedger(), "jobs", 25)
	running := sidecar.Start(t, demandFile(fmt.Sprintf("{uri: %q}", eu.URI()), fmt.Sprintf("{uri: %q}", us.URI()), "eu-us"), "--site", "eu")
	running.WaitMetric(25, "wanbridge_awaiting_demand_messages")
	if link := waitHealth(running, "eu-us", "ok"); link.BacklogMessages != 0 {
		t.Errorf("the backlog is %d", link.BacklogMessages)
	}
	wantSuccess(t, sidecar.Run(t, "status", "--strict", running.Address), "eu-us has 25 waiting for demand")
}

func TestWhatWaitsForAPersonNeedsAttentionUntilItIsSeenTo(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.us.Exchange("unbound", "topic")
	running := s.run(`{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, exchange: unbound}, max_lag: 1s}`)
	running.Run("pause", "move")
	waitHealth(running, "move", "attention", "paused")
	lab.Eventually(t, "the consumer to go", func() bool {
		queue, err := s.eu.Inspect("out")
		return err == nil && queue.Consumers == 0
	})
	s.eu.Post("", "out", amqp.Publishing{})
	waitHealth(running, "move", "attention", "lag", "paused")
	running.Run("resume", "move")
	waitHealth(running, "move", "attention", "parked")
	lab.Must(t, s.eu.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueuePurge("wanbridge.move.parked", false)
		return err
	}))
	running.WaitMetric(0, "wanbridge_link_attention", "cause=parked")
}

func TestABadSecretAndARelayThatCannotListenNeedAttention(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	eu.Queue("out", lab.Classic)
	taken, err := net.Listen("tcp", lab.FreeAddress())
	lab.Must(t, err)
	defer taken.Close()
	pki, password := lab.NewPKI(t), filepath.Join(lab.TempDir(t), "password")
	pair := pki.Issue(t, lab.Certificate{Name: "site"})
	lab.Must(t, os.WriteFile(password, []byte(lab.Password), 0o600))
	running := sidecar.Start(t, fmt.Sprintf(`
clusters:
  eu: {uri: %q, relay: {address: %q, listen: %[2]q}}
  us: {uri: "amqp://%s/%s", username: %s, password_file: %q}
relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}
links: [%s]
`, eu.URI(), taken.Addr(), us.Node.AMQP, us.Name, lab.User, password, pki.CAFile, pair.CertFile, pair.KeyFile, moveLink), "--site", "eu")
	waitHealth(running, "move", "attention", "relay")

	lab.Must(t, os.WriteFile(password, []byte("mistyped"), 0o600))
	waitHealth(running, "move", "attention", "credentials", "relay")
	lab.Must(t, os.WriteFile(password, []byte(lab.Password), 0o600))
	lab.Must(t, taken.Close())
	waitHealth(running, "move", "ok")
}
