// Package tunnel is the protocol between a sidecar and another site's relay: a request for a service of
// the relay's cluster, a reply, and then that service's bytes in frames, compressed where it pays.
package tunnel

import (
	"encoding/binary"
	"fmt"
	"io"
)

// The protocol's names in TLS's negotiation (ALPN). Every release offers Version, so that sites can upgrade
// one at a time.
const (
	Version        = "wanbridge-relay/1" // the frames go straight over TLS
	SessionVersion = "wanbridge-relay/2" // the frames go through a session
)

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

// Hello follows the request under SessionVersion.
type Hello struct {
	Token         [16]byte // random, and chosen by the peer
	Join          bool     // the connection is for the session that has this token, and not for a new one
	Heartbeat     uint32   // in milliseconds
	ResumeTimeout uint32   // in milliseconds
}

// UnknownSession is the reason for refusing a join, if the relay has no such session for the peer.
const UnknownSession = "unknown session"

// Refusal is a relay's reason for not serving a request.
type Refusal struct {
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

// Ask sends a request, and a hello unless that is nil, and waits for the reply. If the relay declines, the
// error is a *Refusal.
func Ask(relay io.ReadWriter, request Request, hello *Hello) error {
	question, _ := binary.Append(nil, binary.BigEndian, request) // fails only for a type of no fixed size
	if hello != nil {
		question, _ = binary.Append(question, binary.BigEndian, hello)
	}
	if _, err := relay.Write(question); err != nil {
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

// ReadRequest reads what Ask sent, under the version that was agreed.
func ReadRequest(peer io.Reader, version string) (request Request, hello *Hello, err error) {
	if err = binary.Read(peer, binary.BigEndian, &request); err == nil && version == SessionVersion {
		hello = new(Hello)
		err = binary.Read(peer, binary.BigEndian, hello)
	}
	return request, hello, err
}

// Reply answers a request: with an empty reason to accept it, or else with why not.
func Reply(peer io.Writer, reason string) error {
	reason = fmt.Sprintf("%.1000s", reason)
	_, err := peer.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reason))), reason...))
	return err
}
