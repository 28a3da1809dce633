package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// relayRecipe runs the commands in docs/relay.md for each name, and returns their directory.
func relayRecipe(t *testing.T, names ...string) string {
	doc, err := os.ReadFile("../docs/relay.md")
	lab.Must(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(doc), -1)
	if len(blocks) != 2 {
		t.Fatalf("the page has %d scripts, want one for the authority and one for a site", len(blocks))
	}
	dir := t.TempDir()
	run := func(script, name string) {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "NAME="+name)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
	}
	run(blocks[0][1], "")
	for _, name := range names {
		run(blocks[1][1], name)
	}
	return dir
}

// relayRig is a site, near, whose only way to the cluster far is that site's relay across a line.
type relayRig struct {
	t               *testing.T
	near, far       *lab.VHost
	line            *wan.Line
	listen, address string
	certificates    string
	farURI          string // as its own sidecar has it
	deadURI         string // as other sites have it
	link            string
}

var relayPlacements = map[string]string{
	"source":      `from: {cluster: near, queue: out}, to: {cluster: far, queue: in}`,
	"destination": `from: {cluster: far, queue: out}, to: {cluster: near, queue: in}, run_at: destination`,
}

func newRelayRig(t *testing.T, far *lab.Node, placement string) (r *relayRig, source, destination *lab.VHost) {
	r = &relayRig{
		t: t, near: euNode.VHost(t), far: far.VHost(t), line: wan.New(t, wan.Shape{RTT: 20 * time.Millisecond}),
		listen: lab.FreeAddress(), certificates: relayRecipe(t, "localhost", "near", "stranger"), link: relayPlacements[placement],
	}
	r.address, r.farURI = strings.Replace(r.line.Route(r.listen), "127.0.0.1", "localhost", 1), r.far.URI()
	r.deadURI = r.far.URIAt(lab.FreeAddress())
	source, destination = r.near, r.far
	if placement == "destination" {
		source, destination = destination, source
	}
	source.Queue("out", lab.Classic)
	return r, source, destination
}

func (r *relayRig) yaml(certificate string) string {
	return fmt.Sprintf(`
clusters:
  near: {uri: %q}
  far:
    uri: %q # nothing listens there
    local: {uri: %q}
    relay: {address: %q, listen: %q, allow: near}
relay_tls: {ca_file: %[6]s/ca.pem, cert_file: %[6]s/site.pem, key_file: %[6]s/site.key}
links: [{name: a, %[7]s}]
`, r.near.URI(), r.deadURI, r.farURI, r.address, r.listen, filepath.Join(r.certificates, certificate), r.link)
}

func (r *relayRig) startRelay() *sidecar.Sidecar {
	s := sidecar.Start(r.t, r.yaml("localhost"), "--site", "far")
	s.WaitLog("Relay is listening")
	return s
}

func (r *relayRig) startLink(certificate string) *sidecar.Sidecar {
	return sidecar.Start(r.t, r.yaml(certificate), "--site", "near")
}

func relayInBothPlacements(t *testing.T, test func(t *testing.T, r *relayRig, source, destination *lab.VHost)) {
	t.Parallel()
	for placement := range relayPlacements {
		t.Run("at the "+placement, func(t *testing.T) {
			t.Parallel()
			r, source, destination := newRelayRig(t, usNode, placement)
			test(t, r, source, destination)
		})
	}
}

func TestTheRelayCarriesEveryMessageInFewerBytes(t *testing.T) {
	relayInBothPlacements(t, func(t *testing.T, r *relayRig, source, destination *lab.VHost) {
		const count, size = 2000, 1024
		relay, s, ledger := r.startRelay(), r.startLink("near"), lab.NewLedger()
		source.Publish(ledger, lab.Traffic{Key: "out", Count: count, Size: size})
		destination.Receive("in", ledger)
		ledger.WantExactlyOnce(t)

		onTheLine := float64(r.line.Bytes(wan.Out) + r.line.Bytes(wan.Back))
		if onTheLine > count*size/4 {
			t.Errorf("%.0f bytes crossed for %d of padding", onTheLine, count*size)
		}
		for _, end := range []*sidecar.Sidecar{relay, s} {
			plain := end.Metric("wanbridge_relay_bytes_total", "cluster=far", "form=plain")
			compressed := end.Metric("wanbridge_relay_bytes_total", "cluster=far", "form=compressed")
			if plain < count*size || compressed == 0 || compressed > onTheLine {
				t.Errorf("counted %.0f plain and %.0f compressed bytes, and %.0f crossed", plain, compressed, onTheLine)
			}
		}
		s.Stop()
		relay.WaitMetric(0, "wanbridge_relay_connections")
		relay.Stop()
	})
}

func TestFaultsOfTheLineOrTheRelayLoseNothing(t *testing.T) {
	relayInBothPlacements(t, func(t *testing.T, r *relayRig, source, destination *lab.VHost) {
		relay, s, ledger := r.startRelay(), r.startLink("near"), lab.NewLedger()
		stop := source.Flow(ledger, lab.Traffic{Key: "out", Count: lab.Forever, Size: 512, Rate: 200})
		for _, fault := range []func(){r.line.Reset, relay.Restart, func() { r.line.Silence(wan.Both...) }} {
			sent := ledger.Sent()
			lab.Eventually(t, "traffic", func() bool { return s.Link("a").ForwardedMessages > int64(sent+50) })
			fault()
		}
		sent := ledger.Sent()
		lab.Eventually(t, "traffic into the silence", func() bool { return ledger.Sent() > sent+50 })
		stop()
		destination.Receive("in", ledger)
		ledger.WantInOrder(t)
	})
}

func TestALinkSaysWhyTheRelayRefusesItAndHeals(t *testing.T) {
	t.Parallel()
	r, source, destination := newRelayRig(t, usNode, "source")
	r.farURI = r.deadURI
	relay, s, ledger := r.startRelay(), r.startLink("stranger"), lab.NewLedger()
	source.Send(ledger, "out", 10)
	wantDown := func(reason, cause string) {
		t.Helper()
		lab.Until(t, "the link to say "+cause, func() error {
			if link := s.Link("a"); link.State != "down" || !strings.Contains(link.Reason, cause) || link.Remedy == "" {
				return fmt.Errorf("%s: %s (%s)", link.State, link.Reason, link.Remedy)
			}
			return nil
		})
		relay.WaitLog("reason=" + reason)
		if relay.Metric("wanbridge_relay_refused_connections_total", "reason="+reason) == 0 {
			t.Errorf("no refusal was counted as %s", reason)
		}
	}
	wantDown("not_allowed", "refused the client certificate")

	s.Reload(r.yaml("near"))
	wantDown("broker", "nothing is listening")

	r.farURI = r.far.URI()
	relay.Reload(r.yaml("localhost"))
	destination.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}

func TestAnAlarmBehindTheRelayBlocksTheLinkAndLosesNothing(t *testing.T) {
	t.Parallel()
	far := spares.Take(t, 1)[0]
	r, source, destination := newRelayRig(t, far, "source")
	r.startRelay()
	s, ledger := r.startLink("near"), lab.NewLedger()
	s.WaitRunning()
	clearAlarm := far.Alarm(t, lab.Memory)
	source.Publish(ledger, lab.Traffic{Key: "out", Count: 100, Size: 256 << 10})
	if link := s.WaitState("a", "blocked"); !strings.Contains(link.Reason, "memory") {
		t.Errorf("blocked because %q", link.Reason)
	}
	clearAlarm()
	destination.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}
