package test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

var throughRelay = flag.Bool("relay", false, "cross the WAN through the far site's relay, in the tests that use sites")

// The values of run_at.
const (
	atSource      = "source"
	atDestination = "destination"
)

// moveLink is the link of most tests.
const moveLink = `{name: move, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}`

// sites is eu and us with a WAN between them, for links from eu to us.
type sites struct {
	t      *testing.T
	eu, us *site
	line   *wan.Line
	runAt  string
	relay  string // the file's relay_tls, if the far site has a relay
	served bool   // the far site's sidecar has been started
}

// site is a vhost, and how a file reaches it.
type site struct {
	*lab.VHost
	address string // of the broker, or of something in its place
	login   string
	vhost   string
	more    []string // of the cluster's keys
	route   string   // to address, across the WAN
}

// newSites joins vhosts of the shared nodes by a short line.
func newSites(t *testing.T, runAt string) *sites {
	t.Helper()
	return sitesOn(t, runAt, euNode, usNode)
}

func sitesOn(t *testing.T, runAt string, eu, us *lab.Node) *sites {
	t.Helper()
	newSite := func(node *lab.Node) *site {
		v := node.VHost(t)
		return &site{VHost: v, address: node.AMQP, login: lab.User + ":" + lab.Password, vhost: v.Name}
	}
	s := &sites{t: t, eu: newSite(eu), us: newSite(us), line: wan.New(t, wan.Shape{RTT: 20 * time.Millisecond}), runAt: runAt}
	if *throughRelay {
		s.useRelay()
	}
	return s
}

// inEachPlacement runs a test with the link beside its source, and beside its destination.
func inEachPlacement(t *testing.T, test func(t *testing.T, s *sites)) {
	t.Helper()
	for _, runAt := range []string{atSource, atDestination} {
		t.Run("at "+runAt, func(t *testing.T) {
			t.Parallel()
			test(t, newSites(t, runAt))
		})
	}
}

// useRelay makes the link cross the WAN through a sidecar at the far site.
func (s *sites) useRelay() {
	if s.relay != "" {
		return
	}
	pki, listen := lab.NewPKI(s.t), lab.FreeAddress()
	files := pki.Issue(s.t, lab.Certificate{Name: "site"})
	s.relay = fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}\n", pki.CAFile, files.CertFile, files.KeyFile)
	far := s.us
	if s.runAt == atDestination {
		far = s.eu
	}
	far.more = append(far.more, fmt.Sprintf("relay: {address: %q, listen: %q}", s.line.Route(listen), listen))
}

// file returns the YAML that both sites share.
func (s *sites) file(links ...string) string {
	return fmt.Sprintf("clusters:\n  eu: %s\n  us: %s\n%sdefaults: {run_at: %s}\nlinks:\n  - %s\n",
		s.eu.cluster(s.line), s.us.cluster(s.line), s.relay, s.runAt, strings.Join(links, "\n  - "))
}

func (s *site) cluster(line *wan.Line) string {
	if s.route == "" {
		s.route = line.Route(s.address)
	}
	uri := func(address string) string { return fmt.Sprintf(`uri: "amqp://%s@%s/%s"`, s.login, address, s.vhost) }
	return "{" + strings.Join(append([]string{uri(s.route), "local: {" + uri(s.address) + "}"}, s.more...), ", ") + "}"
}

// withoutReports leaves the brokers and the line to the links, for a test that counts or edits what passes.
func (s *sites) withoutReports() *sites {
	s.eu.withoutReports()
	s.us.withoutReports()
	return s
}

func (s *site) withoutReports() {
	if key := "reports: false"; !slices.Contains(s.more, key) {
		s.more = append(s.more, key)
	}
}

// meddle puts a meddler in place of the broker.
func (s *site) meddle(t *testing.T) *lab.Meddler {
	meddler := lab.NewMeddler(t, s.address)
	s.address = meddler.Address
	s.withoutReports()
	return meddler
}

// logInAs makes the file use a new user, who may do anything in the vhost.
func (s *site) logInAs(t *testing.T, password, tags string) (user string) {
	t.Helper()
	user = s.Node.AddUser(t, password, tags)
	s.Permit(user, ".*", ".*", ".*")
	s.login = user + ":" + password
	return user
}

// start starts a sidecar that runs the links, and the relay if there is to be one.
func (s *sites) start(links ...string) *sidecar.Sidecar {
	s.t.Helper()
	near, far := "eu", "us"
	if s.runAt == atDestination {
		near, far = far, near
	}
	if s.relay != "" && !s.served {
		s.served = true
		sidecar.Start(s.t, s.file(links...), "--site", far).WaitLog("Relay is listening")
	}
	return sidecar.Start(s.t, s.file(links...), "--site", near)
}

// run is start for links that should work.
func (s *sites) run(links ...string) *sidecar.Sidecar {
	s.t.Helper()
	running := s.start(links...)
	running.WaitRunning()
	return running
}

// drain waits until a link has nothing left that it could send again, and reads the destination queue "in".
func (s *sites) drain(running *sidecar.Sidecar, link string, ledgers ...*lab.Ledger) bridge.LinkStatus {
	s.t.Helper()
	s.us.Receive("in", ledgers...)
	status := running.WaitIdle(link)
	s.us.Receive("in", ledgers...)
	return status
}

// narrow makes the line slow enough for a fault to land among messages that are on their way.
func (s *sites) narrow() {
	s.line.Reshape(wan.Shape{RTT: 20 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
}

// noise is traffic for a queue or exchange that no relay can compress: about 400 messages a second on a narrow line.
func noise(exchange, key string, count int) lab.Traffic {
	return lab.Noise(exchange, key, count, 1000)
}

// deliveryLimit is for a quorum queue that discards what is given back more than limit times, so
// that the ledger shows any redelivery beyond it as a loss.
func deliveryLimit(limit int64) amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limit}
}

// withKeys adds keys to a link that is written on one line.
func withKeys(link, keys string) string { return strings.TrimSuffix(link, "}") + ", " + keys + "}" }

// waitReason waits until a link is in a state for a reason that has all the words, and checks that it offers a remedy.
func waitReason(t *testing.T, running *sidecar.Sidecar, link, state string, words ...string) bridge.LinkStatus {
	t.Helper()
	status := running.WaitLink(link, fmt.Sprintf("%s because of %q", state, words), func(l bridge.LinkStatus) bool {
		return l.State == state && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(l.Reason, word) })
	})
	if status.Remedy == "" {
		t.Errorf("the link is %s (%s) with no remedy", state, status.Reason)
	}
	return status
}

// waitForwarded waits until a link has forwarded at least count messages.
func waitForwarded(running *sidecar.Sidecar, link string, count int64) {
	running.WaitLink(link, fmt.Sprint(count, " forwarded"), func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= count })
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in %q", part, text)
		}
	}
}

func wantNothingSetAside(t *testing.T, link bridge.LinkStatus) {
	t.Helper()
	for what, counts := range map[string]map[string]int64{"parked": link.ParkedMessages, "dropped": link.DroppedMessages} {
		for reason, count := range counts {
			if count > 0 {
				t.Errorf("%d messages were %s as %s, want none", count, what, reason)
			}
		}
	}
}
