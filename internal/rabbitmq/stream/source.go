// Package stream reads a stream for a link, over RabbitMQ's stream protocol. A Mirror copies it into another
// stream exactly once, and a Forwarder sends it to a queue or an exchange at least once. Both keep the link's
// position in the source stream, as stored offsets; names.go lists them.
package stream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Link is a link of the file, with what its plan has decided about its ends.
type Link struct {
	Config      config.Link
	Partitioned bool // the source is a super stream
	Mirrored    bool // the source is copied into a stream, or partition by partition into a super stream
}

// Options are what a Mirror or a Forwarder is made of.
type Options struct {
	Link     config.Link
	Network  amqp091.Network
	Control  *control.ControlQueues // the lease and the link's other queues, which the stream protocol cannot reach
	Reporter engine.Reporter
	// Links returns the links of the file and those that run, as they are now. They tell a link that
	// was renamed from one that shares this one's ends.
	Links func() []Link
}

// source is the end of a Mirror or a Forwarder that reads the stream.
type source struct {
	link     config.Link
	endpoint *endpoint
	control  *control.ControlQueues
	reporter engine.Reporter
	links    func() []Link
	// deduplicated says that the destination is a stream, which knows what it has. For any other the source
	// keeps an origin queue, and records how far it may have sent.
	deduplicated bool

	latest  atomic.Pointer[feed] // may have ended
	standby atomic.Bool
	fence   atomic.Pointer[fence] // nil unless a Mirror has found its destination promoted
}

func newSource(o Options, deduplicated bool) *source {
	return &source{link: o.Link, endpoint: sourceEndpoint(o.Link, o.Network), control: o.Control, reporter: o.Reporter, links: o.Links, deduplicated: deduplicated}
}

// Open takes the lease and reads the link's position.
func (s *source) Open(ctx context.Context) (engine.Feed, error) {
	_, err := s.control.Open(ctx, nil, func(lease *amqp091.Conn) error {
		conn, err := s.endpoint.open(ctx, tracking)
		if err != nil {
			return err
		}
		f, err := s.openFeed(ctx, offsetStore{conn, s.endpoint.Name}, lease)
		if err != nil {
			conn.Close()
			return err
		}
		s.latest.Store(f)
		return nil
	})
	s.standby.Store(errors.Is(err, engine.ErrStandby))
	if err != nil {
		return nil, err
	}
	return s.latest.Load(), nil
}

func (s *source) openFeed(ctx context.Context, offsets offsetStore, lease *amqp091.Conn) (*feed, error) {
	if err := s.checkPendingRename(ctx, offsets); err != nil {
		return nil, err
	}
	former := formerName(s.link)
	if s.formerNameIsTaken() {
		former = "" // the destination shows whose position it is; see feed.reclaim
	}
	key, err := offsets.resolveKey(ctx, ownName(s.link), former, func() error {
		return s.deleteOriginQueues(ctx, lease, s.link.RenamedFrom, s.link.Name)
	})
	if err != nil {
		return nil, s.endpoint.explain(readPosition, err)
	}
	stored := &positionStore{offsets: offsets, key: key, link: s.link}
	at, err := stored.read(ctx)
	if err != nil {
		return nil, s.endpoint.explain(readPosition, err)
	}
	f := newFeed(s, stored, lease, at)
	if err := f.loadEnd(ctx); err != nil {
		return nil, s.endpoint.explain(readPosition, err)
	}
	if s.deduplicated {
		return f, nil
	}
	if err := s.checkOriginQueue(ctx, lease, key.id, at); err != nil {
		return nil, err
	}
	f.sentBelow, err = stored.sentBelow(ctx, key)
	return f, s.endpoint.explain(readPosition, err)
}
