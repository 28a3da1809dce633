// Package tunnel is the protocol between a sidecar and another site's relay: a request for a service of
// the relay's cluster, a reply, and then that service's bytes in frames, compressed where it pays.
package tunnel

import (
	"encoding/binary"
	"fmt"
	"io"
)

// Version is the protocol's name in TLS's negotiation (ALPN). A release that changes the protocol must
// offer this one too, so that sites can upgrade one at a time.
const Version = "wanbridge-relay/1"

// Service is a port of the relay's cluster. A peer can name no other destination.
type Service uint8

// The services.
const (
	AMQP   Service = 'a'
	Stream Service = 's'
)

// Request is the first thing that a peer sends.
type Request struct {
	Service Service
	Turn    uint16 // chooses among the addresses that the relay has for the service
}

// Refusal is a relay's reason for not serving a request.
type Refusal struct {
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

// Ask sends a request and waits for the reply. If the relay declines, the error is a *Refusal.
func Ask(relay io.ReadWriter, request Request) error {
	if err := binary.Write(relay, binary.BigEndian, request); err != nil {
		return err
	}
	var length uint16
	if err := binary.Read(relay, binary.BigEndian, &length); err != nil || length == 0 {
		return err
	}
	reason := make([]byte, length)
	if _, err := io.ReadFull(relay, reason); err != nil {
		return err
	}
	return &Refusal{Reason: string(reason)}
}

// ReadRequest reads what Ask sent.
func ReadRequest(peer io.Reader) (Request, error) {
	var request Request
	err := binary.Read(peer, binary.BigEndian, &request)
	return request, err
}

// Reply answers a request: with an empty reason to accept it, or else with why not.
func Reply(peer io.Writer, reason string) error {
	reason = fmt.Sprintf("%.1000s", reason)
	_, err := peer.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reason))), reason...))
	return err
}
