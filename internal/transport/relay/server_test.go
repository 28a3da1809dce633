package relay

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"
	"golang.org/x/sync/semaphore"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/seed"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a relay, with bare listeners in place of its brokers' ports.
type site struct {
	*Server
	t       *testing.T
	pki     lab.PKI
	address string
	amqp    *net.TCPListener
	streams [2]*net.TCPListener
	cluster config.Cluster
	stop    func()
}

func listen(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	lab.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func service(listeners ...*net.TCPListener) (s config.Service) {
	for _, listener := range listeners {
		s.Addresses = append(s.Addresses, config.Address{HostPort: listener.Addr().String()})
	}
	return s
}

func startSite(t *testing.T, adjust ...func(*site)) *site {
	t.Parallel()
	s := &site{
		Server: NewServer(dial.New(nil), slog.New(slog.DiscardHandler), nil),
		t:      t, pki: lab.NewPKI(t), amqp: listen(t), streams: [2]*net.TCPListener{listen(t), listen(t)},
	}
	s.cluster = config.Cluster{Name: "us", AMQP: service(s.amqp), Stream: service(s.streams[:]...)}
	s.cluster.Relay.TLS = s.files(lab.Certificate{Name: "us"})
	for _, f := range adjust {
		f(s)
	}
	s.start()
	return s
}

// replica starts another relay of the same cluster.
func (s *site) replica() *site {
	other := *s
	other.Server = NewServer(dial.New(nil), slog.New(slog.DiscardHandler), nil)
	other.start()
	return &other
}

func (s *site) start() {
	t := s.t
	listener := listen(t)
	s.address = listener.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.serve(ctx, listener, s.cluster)
	}()
	s.stop = func() { cancel(); <-done }
	t.Cleanup(s.stop)
}

func (s *site) files(certificate lab.Certificate) config.TLS {
	pair := s.pki.Issue(s.t, certificate)
	return config.TLS{CAFile: s.pki.CAFile, CertFile: pair.CertFile, KeyFile: pair.KeyFile}
}

func (s *site) dial(d *dial.Dialer, files config.TLS, p dial.Protocol, turn int) (dial.Conn, error) {
	conn, err := d.Dial(s.t.Context(), config.Cluster{Name: "us", Relay: config.Relay{Addresses: []string{s.address}, TLS: files}}, p, turn)
	if err == nil {
		s.keep(conn)
	}
	return conn, err
}

// keep bounds every call on a connection, and closes it when the test ends.
func (s *site) keep(conn net.Conn) net.Conn {
	lab.Must(s.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *site) accept(listener *net.TCPListener) net.Conn {
	lab.Must(s.t, listener.SetDeadline(time.Now().Add(lab.Patience)))
	conn, err := listener.Accept()
	lab.Must(s.t, err)
	return s.keep(conn)
}

// pair returns both ends of a relayed AMQP connection.
func (s *site) pair() (client dial.Conn, broker net.Conn) {
	client, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.AMQP, 0)
	lab.Must(s.t, err)
	client.Compress()
	return client, s.accept(s.amqp)
}

func (s *site) socket() net.Conn {
	socket, err := net.Dial("tcp", s.address)
	lab.Must(s.t, err)
	return s.keep(socket)
}

func (s *site) waitOpen(n float64) {
	lab.Eventually(s.t, "the count of connections", func() bool { return testutil.ToFloat64(s.open) == n })
}

// wantRefused also requires that no broker has heard of the peer.
func (s *site) wantRefused(why reason, n float64) {
	s.t.Helper()
	lab.Eventually(s.t, "refusals as "+string(why), func() bool {
		return testutil.ToFloat64(s.refusals.counter.WithLabelValues(string(why))) == n
	})
	_ = s.amqp.SetDeadline(time.Now().Add(20 * time.Millisecond))
	if _, err := s.amqp.Accept(); err == nil {
		s.t.Error("the peer reached the broker")
	}
}

func wantCause(t *testing.T, err error, want dial.Cause) {
	t.Helper()
	if got, ok := errors.AsType[*dial.Error](err); !ok || got.Cause != want {
		t.Errorf("got %v, want %q", err, want)
	}
}

func wantCarried(t *testing.T, from, to net.Conn, want []byte) {
	t.Helper()
	go func() { _, _ = from.Write(want) }()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the bytes did not arrive as sent: %v", err)
	}
}

func TestBothDirectionsAreCompressedAndCounted(t *testing.T) {
	s, registry := startSite(t), prometheus.NewRegistry()
	client, err := s.dial(dial.New(registry), s.files(lab.Certificate{}), dial.AMQP, 0)
	lab.Must(t, err)
	broker, text := s.accept(s.amqp), bytes.Repeat([]byte("order paid"), 100_000)
	client.Compress()
	wantCarried(t, broker, client, text)
	_, err = client.Write(text)
	lab.Must(t, err)

	families, err := registry.Gather()
	lab.Must(t, err)
	if len(families[0].GetMetric()) != 4 {
		t.Fatalf("got %v", families)
	}
	for _, series := range families[0].GetMetric() {
		n, plain := int(series.GetCounter().GetValue()), series.GetLabel()[2].GetValue() == "plain"
		if plain && n != len(text) || !plain && (n == 0 || n > len(text)/10) {
			t.Errorf("for %d bytes: %v", len(text), series)
		}
	}
}

func TestTheTurnChoosesAmongStreamAddresses(t *testing.T) {
	s := startSite(t)
	for turn := range 3 {
		client, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.Stream, turn)
		lab.Must(t, err)
		wantCarried(t, client, s.accept(s.streams[turn%2]), []byte("hello"))
	}
}

func TestOnlyAValidAllowedCertificateReachesTheBroker(t *testing.T) {
	s := startSite(t, func(s *site) { s.cluster.Relay.Allow = []string{"eu", "ap.example"} })
	try := func(files config.TLS) error {
		_, err := s.dial(dial.New(nil), files, dial.AMQP, 0)
		return err
	}
	foreign := lab.NewPKI(t).Issue(t, lab.Certificate{Name: "eu"})
	wantCause(t, try(config.TLS{CAFile: s.pki.CAFile, CertFile: foreign.CertFile, KeyFile: foreign.KeyFile}), dial.CertificateRefused)
	wantCause(t, try(s.files(lab.Certificate{Name: "eu", NotAfter: time.Now().Add(-time.Hour)})), dial.CertificateRefused)
	anonymous, err := dial.TLSConfig(config.TLS{CAFile: s.pki.CAFile}, "localhost")
	lab.Must(t, err)
	anonymous.NextProtos = []string{tunnel.Version}
	if tunnel.Ask(tls.Client(s.socket(), anonymous), tunnel.Request{Service: tunnel.AMQP}, nil) == nil {
		t.Error("a peer with no certificate was served")
	}
	s.wantRefused(reasonCertificate, 3)

	wantCause(t, try(s.files(lab.Certificate{Name: "sa"})), dial.CertificateRefused)
	wantCause(t, try(s.files(lab.Certificate{Hosts: []string{"*.example"}})), dial.CertificateRefused)
	s.wantRefused(reasonNotAllowed, 2)

	lab.Must(t, try(s.files(lab.Certificate{Name: "eu"})))
	lab.Must(t, try(s.files(lab.Certificate{Hosts: []string{"ap.example"}})))
}

func TestARotatedCertificateNeedsNoRestart(t *testing.T) {
	s := startSite(t, func(s *site) { s.cluster.Relay.TLS = s.files(lab.Certificate{NotAfter: time.Now().Add(-time.Hour)}) })
	renewed := s.files(lab.Certificate{})
	_, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.AMQP, 0)
	wantCause(t, err, dial.Expired)
	lab.Must(t, os.Rename(renewed.CertFile, s.cluster.Relay.TLS.CertFile))
	lab.Must(t, os.Rename(renewed.KeyFile, s.cluster.Relay.TLS.KeyFile))
	s.pair()
}

func TestVersionsAreNegotiated(t *testing.T) {
	s := startSite(t)
	ask := func(service tunnel.Service, versions ...string) error {
		secure, err := dial.RelayTLSConfig(s.files(lab.Certificate{}), "localhost", tunnel.Version)
		lab.Must(t, err)
		secure.NextProtos = versions
		return tunnel.Ask(tls.Client(s.socket(), secure), tunnel.Request{Service: service}, nil)
	}
	if ask(tunnel.AMQP, "wanbridge-relay/3") == nil || ask(tunnel.AMQP) == nil || ask('m', "wanbridge-relay/1") == nil {
		t.Error("a request of another version was served")
	}
	s.wantRefused(reasonVersion, 3)
	lab.Must(t, ask(tunnel.AMQP, "wanbridge-relay/3", "wanbridge-relay/1"))
}

func TestStrangersAreBoundedInTimeAndNumber(t *testing.T) {
	s := startSite(t, func(s *site) { s.handshakeTimeout = time.Second })
	lab.Must(t, s.socket().Close()) // a health check
	if _, err := io.ReadAll(s.socket()); err != nil {
		t.Errorf("a silent stranger was not sent away: %v", err)
	}
	_, _ = io.WriteString(s.socket(), "AMQP\x00\x00\x09\x01")
	s.wantRefused(reasonHandshake, 2)

	lab.Must(t, s.handshakes.Acquire(t.Context(), maxHandshakes))
	s.socket()
	s.wantRefused(reasonBusy, 1)
}

func TestAFullRelaySaysSoAndRecovers(t *testing.T) {
	s := startSite(t, func(s *site) { s.connections = semaphore.NewWeighted(1) })
	first, _ := s.pair()
	_, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.AMQP, 0)
	wantCause(t, err, dial.RelayDeclined)
	s.wantRefused(reasonBusy, 1)

	lab.Must(t, first.Close())
	lab.Until(t, "a free place", func() error {
		_, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.AMQP, 0)
		return err
	})
}

func TestAnUnreachableBrokerIsReportedToThePeer(t *testing.T) {
	s := startSite(t, func(s *site) { s.cluster.AMQP.Addresses[0].HostPort = lab.FreeAddress() })
	_, err := s.dial(dial.New(nil), s.files(lab.Certificate{}), dial.AMQP, 0)
	wantCause(t, err, dial.RelayDeclined)
	if !strings.Contains(err.Error(), string(dial.Refused)) {
		t.Errorf("no cause in %q", err)
	}
	s.wantRefused(reasonBroker, 1)
}

func TestLastWordsAndTheCloseReachTheOtherEnd(t *testing.T) {
	s := startSite(t)
	client, broker := s.pair()
	client2, broker2 := s.pair()
	for from, to := range map[net.Conn]net.Conn{client: broker, broker2: client2} {
		_, _ = io.WriteString(from, "goodbye")
		lab.Must(t, from.Close())
		if got, err := io.ReadAll(to); string(got) != "goodbye" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	}
	s.waitOpen(0)
}

// fill writes until the connection takes no more.
func fill(t *testing.T, conn net.Conn) {
	noise := make([]byte, 1<<20)
	_, _ = seed.Noise(0).Read(noise)
	for range 64 { // more than all the sockets on the way can hold
		_ = conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		if _, err := conn.Write(noise); err != nil {
			return
		}
	}
	t.Error("the relay took 64 MiB that nobody read")
}

func TestBackPressurePassesThroughAndStoppingStaysPrompt(t *testing.T) {
	s := startSite(t)
	client, broker := s.pair()
	fill(t, client)
	wantCarried(t, broker, client, []byte("connection.blocked"))
	fill(t, broker)
	s.waitOpen(1)
	s.stop()
	s.waitOpen(0)
}

func TestAPeerThatNeverReadsIsDropped(t *testing.T) {
	s := startSite(t, func(s *site) { s.writeTimeout = 100 * time.Millisecond })
	_, broker := s.pair()
	if _, err := io.CopyN(broker, seed.Noise(0), 64<<20); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the broker's writes ended with %v", err)
	}
	s.waitOpen(0)
}

func TestRunRefusesToStartWithoutMutualTLSOrItsPort(t *testing.T) {
	s := startSite(t)
	taken := s.cluster
	taken.Relay.Listen = s.address
	trusting := s.cluster
	trusting.Relay.Listen, trusting.Relay.TLS.CAFile = lab.FreeAddress(), ""
	for _, cluster := range []config.Cluster{taken, trusting} {
		if err := s.Run(t.Context(), cluster); fault.Remedy(err) == "" {
			t.Errorf("got %v, want an error with a remedy", err)
		}
	}
}
