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

// Source reads a stream.
type Source struct {
	link     config.Link
	endpoint *endpoint
	home     *control.ControlQueues // for the lease and the link's own queues, which the stream protocol cannot reach
	journal  engine.Journal
	file     func() []config.Link // the links of the file, as it is now
	latest   atomic.Pointer[feed] // which may have ended
	standby  atomic.Bool
}

// NewSource returns the source of a link from a stream.
func NewSource(link config.Link, network amqp091.Network, home *control.ControlQueues, journal engine.Journal, file func() []config.Link) *Source {
	return &Source{link: link, endpoint: sourceOf(link, network), home: home, journal: journal, file: file}
}

// Open takes the lease and reads the link's position.
func (s *Source) Open(ctx context.Context) (engine.Feed, error) {
	_, err := s.home.Open(ctx, nil, func(lease *amqp091.Conn) error {
		conn, err := s.endpoint.open(ctx, tracking)
		if err != nil {
			return err
		}
		f, err := s.openFeed(ctx, shelf{conn, s.endpoint.Name}, lease)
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

func (s *Source) openFeed(ctx context.Context, stored shelf, lease *amqp091.Conn) (*feed, error) {
	const action = "read the link's position in"
	if err := s.awaitHeir(ctx, stored); err != nil {
		return nil, err
	}
	named := s.link
	if s.formerNameIsTaken() {
		named.RenamedFrom = "" // the destination decides; see reclaim
	}
	id, err := stored.identify(ctx, named, func() error { return s.forgetOrigins(ctx, lease, s.link.RenamedFrom, s.link.Name) })
	if err != nil {
		return nil, s.endpoint.explain(action, err)
	}
	book := &bookmark{shelf: stored, identity: id, link: s.link}
	at, err := book.read(ctx)
	if err != nil {
		return nil, s.endpoint.explain(action, err)
	}
	f := newFeed(s, book, lease, at)
	if s.mirrored() {
		return f, nil
	}
	if err := s.checkOrigin(ctx, lease, book.mark, at); err != nil {
		return nil, err
	}
	f.reach, err = book.reach(ctx, id)
	return f, s.endpoint.explain(action, err)
}

// mirrored says that the destination is a stream, which deduplicates and has a position of its own.
func (s *Source) mirrored() bool { return s.link.To.Kind == config.Stream }
