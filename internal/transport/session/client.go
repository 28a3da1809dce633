package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

// ErrUnknown is what a Join returns if the session no longer exists at the far end.
var ErrUnknown = errors.New("the relay no longer has the session")

// Join opens another connection of a client's session.
type Join func(ctx context.Context) (Path, error)

// joinCeiling bounds the wait between joins, and so how long a healed line stands idle.
const joinCeiling = time.Second

// Client starts the end that dials, on its first connection. Its goroutines end within a second of the session.
func Client(first Path, join Join, options Options) *Conn {
	c := newConn(first, options, false)
	p := c.attach(first)
	go func() {
		ctx, cancel := context.WithCancel(context.Background())
		j := joiner{conn: c, join: join, retry: backoff.Backoff{Ceiling: joinCeiling}}
		j.running.Go(func() { c.carry(p) })
		c.run(func(now time.Time) { j.keepPaths(ctx, now) })
		cancel()
		j.running.Wait()
	}()
	return c
}

// A joiner opens a client's connections. The session's mutex guards it.
type joiner struct {
	conn    *Conn
	join    Join
	running sync.WaitGroup
	joining int
	retry   backoff.Backoff
	retryAt time.Time
}

// keepPaths dials until the session has the connections that the server allows, which are those that
// either end wants. The server gives up any that are too many.
func (j *joiner) keepPaths(ctx context.Context, now time.Time) {
	c := j.conn
	want := int(min(max(c.heard.paths, 1), uint64(c.options.MaxPaths)))
	if len(c.paths) == 0 {
		want = 1
	}
	for ; len(c.paths)+j.joining < want && !now.Before(j.retryAt); j.joining++ {
		j.running.Go(func() { j.dial(ctx) })
	}
}

func (j *joiner) dial(ctx context.Context) {
	c := j.conn
	conn, err := j.join(ctx)
	if err != nil {
		c.change(func() { j.failed(err) })
		return
	}
	p := c.attach(conn)
	c.change(func() {
		j.joining--
		j.retry.Reset()
		c.wake.Send()
	})
	c.carry(p)
}

func (j *joiner) failed(err error) {
	c := j.conn
	j.joining--
	j.retryAt = time.Now().Add(j.retry.Next())
	if len(c.paths) > 0 {
		return
	}
	if c.cut = err; errors.Is(err, ErrUnknown) {
		c.end(err)
	}
}
