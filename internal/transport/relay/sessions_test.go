package relay

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/session"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// sessionPair returns both ends of an AMQP connection that is in a session with the relay at the first address.
func (s *site) sessionPair(addresses ...string) (client dial.Conn, broker net.Conn) {
	cluster := config.Cluster{Name: "us", Heartbeat: time.Minute, Relay: config.Relay{Addresses: addresses, TLS: s.files(lab.Certificate{Name: "eu"})}}
	client, err := dial.New(nil).DialResuming(s.t.Context(), cluster, dial.AMQP, 0, dial.ResumeOutages)
	lab.Must(s.t, err)
	s.keep(client)
	return client, s.accept(s.amqp)
}

// ask sends a hello as the holder of a certificate with the given name.
func (s *site) ask(name string, hello tunnel.Hello) error {
	secure, err := dial.RelayTLSConfig(s.files(lab.Certificate{Name: name}), "localhost", tunnel.Version, tunnel.SessionVersion)
	lab.Must(s.t, err)
	return tunnel.Ask(tls.Client(s.socket(), secure), tunnel.Request{Service: tunnel.AMQP}, &hello)
}

func TestSessionKeepsItsBrokerConnectionThroughACut(t *testing.T) {
	s := startSite(t)
	line := wan.New(t, wan.Shape{})
	client, broker := s.sessionPair(line.Route(s.address))
	wantCarried(t, client, broker, []byte("before"))

	line.Cut()
	lab.Eventually(t, "the cut to be noticed", func() bool { return client.Cut() != nil })
	_, err := broker.Write([]byte("during"))
	lab.Must(t, err)
	line.Heal()

	wantCarried(t, client, broker, []byte("after"))
	_ = broker.Close()
	if got, err := io.ReadAll(client); string(got) != "during" || err != nil {
		t.Errorf("the client read %q, and then %v", got, err)
	}
	s.waitOpen(0)
}

func TestClosingASessionClosesItsBrokerConnection(t *testing.T) {
	s := startSite(t)
	client, broker := s.sessionPair(s.address)
	_ = client.Close()
	if _, err := broker.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the broker read %v", err)
	}
	s.waitOpen(0)
}

func TestSessionEndsWhenItsRelayStops(t *testing.T) {
	s := startSite(t)
	client, _ := s.sessionPair(s.address)
	s.stop()
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the client read %v", err)
	}
}

func TestSessionIsGivenUpIfOnlyAnotherRelayAnswers(t *testing.T) {
	s := startSite(t)
	other, line := s.replica(), wan.New(t, wan.Shape{})
	client, _ := s.sessionPair(line.Route(s.address), other.address)
	line.Cut()
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, session.ErrUnknown) {
		t.Errorf("the client read %v", err)
	}
}

func TestOnlyTheSameNameWithTheTokenJoinsASession(t *testing.T) {
	s := startSite(t)
	hello := tunnel.Hello{Token: [16]byte{1}, Heartbeat: 60_000, ResumeTimeout: 60_000}
	lab.Must(t, s.ask("eu", hello))
	if s.ask("eu", hello) == nil {
		t.Error("a second session took the token of the first")
	}
	hello.Join = true
	guess := hello
	guess.Token[15] = 1
	for who, err := range map[string]error{"another site": s.ask("asia", hello), "another token": s.ask("eu", guess)} {
		if refusal, ok := errors.AsType[*tunnel.Refusal](err); !ok || refusal.Reason != tunnel.UnknownSession {
			t.Errorf("%s got %v", who, err)
		}
	}
	lab.Must(t, s.ask("eu", hello)) // with a certificate that was issued anew
}

func TestPeerCannotOutstayTheRelaysResumeTimeout(t *testing.T) {
	s := startSite(t, func(s *site) { s.cluster.Relay.ResumeTimeout = time.Second })
	line := wan.New(t, wan.Shape{})
	_, broker := s.sessionPair(line.Route(s.address))
	lab.Must(t, broker.SetDeadline(time.Now().Add(config.DefaultResumeTimeout/2)))
	line.Cut()
	if _, err := broker.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the broker read %v", err)
	}
}
