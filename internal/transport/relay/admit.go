package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// admit authenticates a peer and reads its request. No broker hears of a peer that fails here.
func (s *Server) admit(ctx context.Context, p *peer, cluster config.Cluster) *refusal {
	if !s.handshakes.TryAcquire(1) {
		return &refusal{reasonBusy, errors.New("too many handshakes are under way")}
	}
	defer s.handshakes.Release(1)

	if err := p.socket.ChooseCongestion(cluster.TCP.Congestion); err != nil {
		return &refusal{reasonHandshake, err}
	}
	_ = p.socket.SetDeadline(time.Now().Add(s.handshakeTimeout))
	reached := reasonProbe // how far the handshake has got, and so what a failure means
	encrypted := tls.Server(p.socket, &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			secure, err := serverTLS(cluster.Relay) // read at each handshake, so that a rotation needs no restart
			switch {
			case err != nil:
				reached = reasonHandshake
			case slices.Contains(hello.SupportedProtos, tunnel.Version):
				reached = reasonCertificate
			default:
				reached = reasonVersion
			}
			return secure, err
		},
	})
	if err := encrypted.HandshakeContext(ctx); err != nil {
		return handshakeRefusal(reached, err)
	}
	state := encrypted.ConnectionState()
	if state.NegotiatedProtocol == "" {
		return &refusal{reasonVersion, errors.New("the peer named no protocol")}
	}
	request, hello, err := tunnel.ReadRequest(encrypted, state.NegotiatedProtocol)
	if err != nil {
		return &refusal{reasonHandshake, err}
	}
	_ = p.socket.SetDeadline(time.Time{})
	p.tls, p.name, p.request, p.hello = encrypted, cmp.Or(namesOf(state.PeerCertificates[0])...), request, hello
	return nil
}

func serverTLS(relay config.Relay) (*tls.Config, error) {
	secure, err := dial.RelayTLSConfig(relay.TLS, "", tunnel.SessionVersion, tunnel.Version) // in order of preference
	if err != nil {
		return nil, err
	}
	secure.ClientAuth = tls.RequireAndVerifyClientCert
	secure.ClientCAs = secure.RootCAs
	secure.SessionTicketsDisabled = true // every connection shows a certificate to the files as they are now
	secure.VerifyConnection = func(state tls.ConnectionState) error {
		return allow(relay.Allow, state.PeerCertificates[0])
	}
	return secure, nil
}

// allow compares whole names, so a wildcard certificate stands for none of the names that it covers.
func allow(allowed []string, certificate *x509.Certificate) error {
	names := namesOf(certificate)
	if len(allowed) == 0 || slices.ContainsFunc(names, func(name string) bool { return name != "" && slices.Contains(allowed, name) }) {
		return nil
	}
	return &refusal{reasonNotAllowed, fmt.Errorf("relay.allow lists none of its certificate's names %q", slices.Compact(names))}
}

func namesOf(certificate *x509.Certificate) []string {
	names := append([]string{certificate.Subject.CommonName}, certificate.DNSNames...)
	for _, uri := range certificate.URIs {
		names = append(names, uri.String())
	}
	return names
}
