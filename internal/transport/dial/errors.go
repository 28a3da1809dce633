package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/tunnel"
)

// Cause is why a connection failed, in plain words.
type Cause string

// The causes.
const (
	Refused            Cause = "nothing is listening there"
	Timeout            Cause = "no answer in time"
	UnknownHost        Cause = "the host name does not resolve"
	Unreachable        Cause = "the address cannot be reached"
	UnknownCA          Cause = "its certificate is signed by an unknown authority"
	WrongName          Cause = "its certificate is for another name"
	Expired            Cause = "its certificate has expired or is not yet valid"
	NotTLS             Cause = "the port does not speak TLS"
	HungUp             Cause = "it hung up during the TLS handshake"
	CertificateRefused Cause = "it refused the client certificate"
	HandshakeFailed    Cause = "the TLS handshake failed"
	RelayVersion       Cause = "it is not a relay that speaks " + tunnel.Version
	RelayDeclined      Cause = "the relay could not pass the connection on"
	ProxyDeclined      Cause = "the proxy did not pass the connection on"
)

var remedies = map[Cause]string{
	Refused:            "Check that the server is running, and the host and port in the file.",
	Timeout:            "Check the address, and the routes and firewalls on the way to it.",
	UnknownHost:        "Check the host name in the file, and this machine's DNS.",
	Unreachable:        "Check the address, and the routes and firewalls on the way to it.",
	UnknownCA:          "Set ca_file to the certificate of the authority that signed the server's.",
	WrongName:          "Dial a name that the certificate lists, or set server_name to one.",
	Expired:            "Renew the server's certificate, or correct this machine's clock.",
	NotTLS:             "Dial the server's TLS port, or use the scheme without TLS.",
	HungUp:             "Check that this is the server's TLS port, and look in the server's log.",
	CertificateRefused: "Set cert_file and key_file to a current certificate that the server trusts and allows.",
	HandshakeFailed:    "Look in the server's log for the reason.",
	RelayVersion:       "Check that relay.address is another sidecar's relay.listen, and upgrade the older of the two.",
	RelayDeclined:      "Check the broker behind the relay, and look in the log of the sidecar beside it.",
	ProxyDeclined:      "Check the proxy's login, that the proxy allows this host and port, and that the server is running.",
}

// Error is a failure to connect. It carries a remedy for fault.Remedy.
type Error struct {
	Address string
	Cause   Cause
	Err     error
}

func (e *Error) Error() string {
	return fmt.Sprintf("connect to %s: %s (%v)", e.Address, e.Cause, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

func failure(address string, cause Cause, err error) error {
	return fault.With(&Error{Address: address, Cause: cause, Err: err}, remedies[cause])
}

func explain(address string, err error) error {
	return failure(address, causeOf(err, Unreachable), err)
}

func explainHandshake(address string, err error) error {
	return failure(address, causeOf(err, HandshakeFailed), err)
}

func causeOf(err error, otherwise Cause) Cause {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	network, isNetwork := errors.AsType[net.Error](err)
	switch {
	case is[*net.DNSError](err):
		return UnknownHost
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case errors.Is(err, context.DeadlineExceeded), isNetwork && network.Timeout():
		return Timeout
	case is[x509.UnknownAuthorityError](err):
		return UnknownCA
	case is[x509.HostnameError](err):
		return WrongName
	case isInvalid && invalid.Reason == x509.Expired:
		return Expired
	case is[tls.RecordHeaderError](err):
		return NotTLS
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return HungUp
	case is[*tunnel.Refusal](err):
		return RelayDeclined
	case errors.Is(err, errNoVersion), isAlert(err, noApplicationProtocol):
		return RelayVersion
	case isAlert(err, certificateAlerts...):
		return CertificateRefused
	case alertOf(err) != nil:
		return HandshakeFailed
	}
	return otherwise
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// alertOf returns the TLS alert that the peer sent, if err is one.
func alertOf(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err
	}
	return nil
}

// certificateAlerts are bad, unsupported, revoked, expired and unknown certificate, unknown CA,
// access denied and certificate required (RFC 8446, section 6).
var certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 49, 116}

const noApplicationProtocol tls.AlertError = 120

// isAlert compares names, because crypto/tls does not export the type of a received alert.
func isAlert(err error, alerts ...tls.AlertError) bool {
	alert := alertOf(err)
	return alert != nil && slices.ContainsFunc(alerts, func(known tls.AlertError) bool {
		return known.Error() == alert.Error()
	})
}
