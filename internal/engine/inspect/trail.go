package inspect

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	"github.com/wanbridge/wanbridge/loopguard"
)

// FreshTrail removes a message's hops, so that its next hop is its first. A user id that a link would
// have passed on stays good.
func FreshTrail(p *amqp.Publishing) {
	arrived := loopguard.Message{Trail: trailOf(p.Headers[loopguard.Header]), Checksum: amqp10.Checksum(p)}
	if !arrived.Carried() {
		delete(p.Headers, engine.UserIDHeader)
	}
	delete(p.Headers, loopguard.Header)
	delete(p.Headers, receivedFrom)
	if p.Headers != nil && (p.UserId != "" || p.Headers[engine.UserIDHeader] != nil) {
		p.Headers[loopguard.Header] = loopguard.NoHops
	}
}

// trailOf returns the hop header as text. Streams turn a long string into bytes.
func trailOf(header any) string {
	switch header := header.(type) {
	case nil:
		return ""
	case string:
		return header
	case []byte:
		return string(header)
	}
	return "not a string" // which the guard counts as an unreadable hop
}

// checksummer is a message that need not be converted to have its checksum taken.
type checksummer interface {
	Checksum() loopguard.Checksum
}

func checksumOf(m engine.Message) loopguard.Checksum {
	if stored, ok := m.(checksummer); ok {
		return stored.Checksum()
	}
	p, err := m.Publishing()
	if err != nil {
		return loopguard.Checksum{}
	}
	return amqp10.Checksum(&p)
}
