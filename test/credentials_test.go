package test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// secretFile is a file that a test rotates.
type secretFile struct {
	t    *testing.T
	path string
}

func newSecretFile(t *testing.T, content string) secretFile {
	f := secretFile{t, filepath.Join(t.TempDir(), "secret")}
	f.write(content)
	return f
}

func (f secretFile) write(content string) {
	lab.Must(f.t, os.WriteFile(f.path+".new", []byte(content), 0o600))
	lab.Must(f.t, os.Rename(f.path+".new", f.path))
}

func contentOf(t *testing.T, paths ...string) string {
	var all []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		lab.Must(t, err)
		all = append(all, content...)
	}
	return string(all)
}

// startWithDestination runs moveLink to a cluster with these keys, with messages waiting.
func (s *sites) startWithDestination(keys string, args ...any) (*sidecar.Sidecar, *lab.Ledger) {
	ledger := lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 100)
	return sidecar.Start(s.t, fmt.Sprintf("clusters:\n  eu: {uri: %q}\n  us: {%s}\nlinks: [%s]",
		s.eu.URI(), fmt.Sprintf(keys, args...), withKeys(moveLink, "reconnect_delay: 200ms"))), ledger
}

// wantDownUntil checks that a link with bad credentials says why, does not fill the log, and heals.
func (s *sites) wantDownUntil(running *sidecar.Sidecar, ledger *lab.Ledger, reason string, fix func()) {
	s.t.Helper()
	waitReason(s.t, running, "move", "down", "destination us", reason)
	logged := strings.Count(running.Log(), "\n")
	lab.Throughout(s.t, 3*time.Second, func() error { return stateIs(running.Link("move"), "down") })
	if more := strings.Count(running.Log(), "\n") - logged; more > 1 {
		s.t.Errorf("a dozen attempts logged %d lines", more)
	}
	running.Get("/readyz")

	fix()
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(s.t)
}

func TestFaultBadLoginIsDownUntilFixed(t *testing.T) {
	t.Parallel()
	start := func(s *sites) (*sidecar.Sidecar, *lab.Ledger) {
		ledger := lab.NewLedger()
		s.eu.Queue("out", lab.Classic)
		s.eu.Send(ledger, "out", 100)
		return s.start(withKeys(moveLink, "reconnect_delay: 200ms")), ledger
	}
	t.Run("wrong password", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atSource)
		user := s.us.logInAs(t, "in-the-file", "")
		usNode.SetUser(t, user, "at-the-broker", "")
		running, ledger := start(s)
		s.wantDownUntil(running, ledger, "login refused", func() { usNode.SetUser(t, user, "in-the-file", "") })
	})
	t.Run("unknown vhost", func(t *testing.T) {
		t.Parallel()
		s := newSites(t, atSource)
		usNode.Delete(t, "vhosts/"+s.us.Name)
		running, ledger := start(s)
		s.wantDownUntil(running, ledger, "vhost", func() {
			usNode.Put(t, "vhosts/"+s.us.Name, lab.Object{})
			s.us.Permit(lab.User, ".*", ".*", ".*")
		})
	})
}

func TestFaultBadCertificateIsDownUntilFixed(t *testing.T) {
	t.Parallel()
	t.Run("unknown CA", func(t *testing.T) {
		t.Parallel()
		s, ca := newSites(t, atSource), newSecretFile(t, contentOf(t, lab.NewPKI(t).CAFile))
		running, ledger := s.startWithDestination("uri: amqps://%s/%s, tls: {ca_file: %q}", usNode.AMQPS, s.us.Name, ca.path)
		s.wantDownUntil(running, ledger, "unknown authority", func() { ca.write(contentOf(t, usNode.PKI.CAFile)) })
	})
	for reason, certificate := range map[string]lab.Certificate{
		"another name": {Hosts: []string{"other.example"}},
		"expired":      {NotAfter: time.Now().Add(-time.Hour)},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			s, pki := newSites(t, atSource), lab.NewPKI(t)
			front := s.us.meddle(t)
			front.ServeTLS(pki.Issue(t, certificate))
			running, ledger := s.startWithDestination("uri: amqps://%s/%s, tls: {ca_file: %q}", front.Address, s.us.Name, pki.CAFile)
			s.wantDownUntil(running, ledger, reason, func() { front.ServeTLS(pki.Issue(t, lab.Certificate{})) })
		})
	}
}

func TestTLSIsVerifiedByDefault(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	running, _ := s.startWithDestination("uri: amqps://%s/%s", usNode.AMQPS, s.us.Name)
	waitReason(t, running, "move", "down", "certificate")
}

func TestClientCertificateLogsInAndItsRotationIsTriedAtOnce(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	user := s.us.logInAs(t, "unused", "")
	issue := func(pki lab.PKI, expiry time.Time) string {
		files := pki.Issue(t, lab.Certificate{Name: user, NotAfter: expiry})
		return contentOf(t, files.CertFile, files.KeyFile)
	}
	soon, later := time.Now().Add(24*time.Hour), time.Now().Add(48*time.Hour)
	identity := newSecretFile(t, issue(usNode.PKI, soon))
	running, ledger := s.startWithDestination("uri: amqps://%s/%s, auth: external, tls: {ca_file: %q, cert_file: %[4]q, key_file: %[4]q}",
		s.line.Route(usNode.AMQPS), s.us.Name, usNode.PKI.CAFile, identity.path)
	s.drain(running, "move", ledger)
	running.WaitMetric(float64(soon.Unix()), "wanbridge_certificate_expiry_timestamp_seconds", "file="+identity.path)

	s.wantRotationTried(running, ledger, identity, issue(lab.NewPKI(t), later), issue(usNode.PKI, later))
	running.WaitMetric(float64(later.Unix()), "wanbridge_certificate_expiry_timestamp_seconds", "file="+identity.path)
}

func TestPasswordRotationIsTriedAtOnce(t *testing.T) {
	t.Parallel()
	s, password := newSites(t, atSource), newSecretFile(t, "old\n")
	user := s.us.logInAs(t, "old", "")
	running, ledger := s.startWithDestination("uri: amqp://%s@%s/%s, password_file: %q", user, s.line.Route(usNode.AMQP), s.us.Name, password.path)
	s.drain(running, "move", ledger)

	usNode.SetUser(t, user, "n:e/w@", "")
	s.wantRotationTried(running, ledger, password, "mistyped\n", "n:e/w@\n")
}

// wantRotationTried checks that a bad file shows while the link still runs, and that the good one is used to reconnect.
func (s *sites) wantRotationTried(running *sidecar.Sidecar, ledger *lab.Ledger, file secretFile, bad, good string) {
	s.t.Helper()
	running.WaitMetric(1, "wanbridge_credentials_valid", "cluster=us")
	file.write(bad)
	running.WaitMetric(0, "wanbridge_credentials_valid", "cluster=us")
	running.WaitLog("changed credentials do not work")
	s.eu.Send(ledger, "out", 100)
	if link := s.drain(running, "move", ledger); link.Reconnects > 0 {
		s.t.Errorf("a bad file disturbed the running link: %+v", link)
	}

	file.write(good)
	running.WaitMetric(1, "wanbridge_credentials_valid", "cluster=us")
	s.line.Reset()
	s.eu.Send(ledger, "out", 100)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(s.t)
}

func TestCanaryPasswordAppearsNowhere(t *testing.T) {
	t.Parallel()
	const canary = "canary-7f3a9c"
	s := newSites(t, atSource)
	s.routeOK()
	s.eu.logInAs(t, canary, "")
	user := s.us.logInAs(t, canary, "")
	file := strings.Replace(s.file(routedLink,
		`{name: copy, from: {cluster: eu, exchange: any, bindings: [""]}, to: {cluster: us, exchange: routed}}`,
		`{name: nowhere, from: {cluster: eu, queue: out}, to: {cluster: away, queue: in}}`,
	), "clusters:\n", fmt.Sprintf("clusters:\n  away: {uri: \"amqp://u:%s@%s\"}\n", canary, lab.FreeAddress()), 1)
	running := sidecar.Start(t, file, "--log-level", "debug")
	running.WaitState("copy", "running")

	var seen strings.Builder
	look := func() {
		fmt.Fprintln(&seen, running.Get("/api/links"), running.Get("/metrics"), running.Get("/"))
	}
	s.eu.Post("any", "ok", amqp.Publishing{})
	s.eu.Post("any", "unroutable", amqp.Publishing{})
	for _, delivery := range append(s.us.Take("in", 2), s.eu.Take("wanbridge.move.parked", 1)...) {
		fmt.Fprintln(&seen, delivery.Headers)
	}
	var connections []lab.Object
	usNode.Get(t, "vhosts/"+s.us.Name+"/connections", &connections)
	fmt.Fprintln(&seen, connections, running.Run("check", "--expand"), running.Run("check", "--online"))
	look()

	usNode.SetUser(t, user, "changed", "")
	s.line.Reset()
	waitReason(t, running, "move", "down", "login refused")
	look()

	running.Rewrite(strings.ReplaceAll(file, canary+"@", canary+"/[%@"))
	running.WaitMetric(0, "wanbridge_config_last_reload_successful")
	fmt.Fprintln(&seen, running.Run("check"), sidecar.Run(t, "status", running.Address))
	look()
	running.Stop()

	for line := range strings.Lines(seen.String() + running.Log()) {
		if strings.Contains(line, canary) || strings.Contains(line, base64.StdEncoding.EncodeToString([]byte(user+":"+canary))) {
			t.Errorf("the password is in: %.500s", line)
		}
	}
}
