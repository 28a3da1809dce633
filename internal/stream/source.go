package stream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
)

// Keeper looks after the queues that every link has at its source, which the stream protocol cannot reach.
type Keeper interface {
	// Lease makes this replica the active one, or returns engine.ErrStandby.
	Lease(ctx context.Context) (Lease, error)
	// Watch reports the depth of the parked queue and whether the link is paused, about once a second.
	Watch(ctx context.Context, report func(engine.Sample))
}

// Lease is the right to run a link.
type Lease interface {
	// Done is closed when the lease is lost, and Err then says why.
	Done() <-chan struct{}
	Err() error
	Close()
}

// Source reads a stream.
type Source struct {
	link     config.Link
	endpoint *endpoint
	keeper   Keeper
	journal  engine.Journal
	latest   atomic.Pointer[feed] // which may have ended
	standby  atomic.Bool
}

// NewSource returns the source of a link from a stream.
func NewSource(link config.Link, access Access, keeper Keeper, journal engine.Journal) *Source {
	return &Source{link: link, endpoint: access.source(link), keeper: keeper, journal: journal}
}

// Open takes the lease and reads the link's position.
func (s *Source) Open(ctx context.Context) (engine.Feed, error) {
	lease, err := s.keeper.Lease(ctx)
	s.standby.Store(errors.Is(err, engine.ErrStandby))
	if err != nil {
		return nil, err
	}
	conn, err := s.endpoint.open(ctx, tracking)
	if err != nil {
		lease.Close()
		return nil, err
	}
	f, err := s.openFeed(ctx, shelf{conn, s.endpoint.Name}, lease)
	if err != nil {
		conn.Close()
		lease.Close()
		return nil, err
	}
	s.latest.Store(f)
	return f, nil
}

func (s *Source) openFeed(ctx context.Context, stored shelf, lease Lease) (*feed, error) {
	const action = "read the link's position in"
	book, err := openBookmark(ctx, stored, s.link)
	if err != nil {
		return nil, s.endpoint.explain(action, err)
	}
	at, err := book.read(ctx)
	if err != nil {
		return nil, s.endpoint.explain(action, err)
	}
	f := newFeed(s, book, lease, at)
	if s.mirrored() {
		return f, nil
	}
	// A queue or an exchange cannot say which stream it was fed from, so only this process remembers.
	if before := s.latest.Load(); before != nil && before.book.mark != book.mark && !s.accepts(book.mark) {
		return nil, recreated(s.endpoint, book.mark, "")
	}
	f.reach, err = book.reach(ctx)
	return f, s.endpoint.explain(action, err)
}

// mirrored says that the destination is a stream, which deduplicates and has a position of its own.
func (s *Source) mirrored() bool { return s.link.To.Kind == config.Stream }

func (s *Source) accepts(m mark) bool {
	return slices.Contains(s.link.From.AcceptRecreated, m.String())
}
