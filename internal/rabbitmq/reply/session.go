package reply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// tick is how often addresses expire, and the share of memory is adjusted, while there are any.
	tick = 250 * time.Millisecond
	// provenAfter is when a session would have met any refusal of the consumers that it began with.
	provenAfter = 2 * time.Second
	// cleanUpTimeout bounds how long a stop takes over the queues. Those that are left expire.
	cleanUpTimeout = 3 * time.Second
)

var (
	errUnneeded = errors.New("the link has no use for the connections")
	errStalled  = fault.With(errors.New("the broker does not confirm a reply"), "Look for a caller's queue that has lost its quorum.")
)

// session is a connection at each end. The one at the destination consumes all the reply queues, and never publishes.
type session struct {
	*Returner
	conn    *amqp091.Conn
	ch      *amqp.Channel
	limiter *amqp091.InflightLimiter
	share   *memory.Share
	path    publish.ReturnPath
	opened  time.Time

	arrived   chan *reply   // from the consumers, to send
	cancelled chan *address // whose consumer has ended
	workers   sync.WaitGroup

	// Only subscribe's goroutine uses these three.
	consumed    map[*address]bool
	oldest      *reply // in sent, at the last look
	oldestSince time.Time

	sentMu sync.Mutex
	sent   fifo.Queue[*reply] // and without an outcome
}

// serve returns replies until a connection fails, ctx ends, or there is no more use for the connections.
func (r *Returner) serve(ctx context.Context, budget *memory.Budget) error {
	s := &session{
		Returner: r, limiter: amqp091.NewInflightLimiter(r.link.MaxInflightBytes), share: budget.Join(r.link.MaxInflightBytes),
		arrived: make(chan *reply, maxBatch), cancelled: make(chan *address), consumed: map[*address]bool{},
	}
	defer s.share.Close()
	s.limiter.DrawOn(s.share, nil)
	if err := s.open(ctx); err != nil {
		return err
	}
	s.opened = time.Now()
	live, end := context.WithCancelCause(context.WithoutCancel(ctx))
	s.workers.Go(func() { end(s.returnReplies(live)) })
	// A write to a broker has no timeout of its own.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpTimeout, func() { s.conn.Abort(ctx.Err()) }) })()

	err := s.subscribe(ctx, live)
	if ctx.Err() != nil || errors.Is(err, errUnneeded) {
		s.cleanUp(live)
		err = nil
	}
	end(nil)
	s.path.Close()
	s.conn.Close()
	s.workers.Wait()
	return err
}

func (s *session) open(ctx context.Context) error {
	var source errgroup.Group
	source.Go(func() (err error) {
		s.path, err = s.paths.Open(ctx)
		return err
	})
	conn, err := s.consumer.ConnectWithin(ctx, s.limiter)
	if s.conn = conn; err == nil {
		if s.ch, err = conn.OpenChannel(ctx); err == nil {
			err = conn.Guard(ctx, func() error { return s.ch.Qos(prefetch, 0, false) })
		}
	}
	sourceErr := source.Wait()
	if err == nil && sourceErr == nil {
		return nil
	}
	if conn != nil {
		conn.Close()
	}
	if sourceErr != nil {
		return s.atSource(sourceErr)
	}
	s.path.Close()
	return s.atDestination(err)
}

func (s *session) atSource(err error) error {
	return fmt.Errorf("source %s: %w", s.link.From.Cluster.Name, err)
}

func (s *session) atDestination(err error) error {
	if s.ch != nil {
		err = s.conn.Explain(err)
	}
	return fmt.Errorf("destination %s: %w", s.link.To.Cluster.Name, amqp091.WithPermissionRemedy(err, "configure and read"))
}

// subscribe keeps a consumer on each address's queue, and deletes the other queues. With no address it does not wake.
func (s *session) subscribe(ctx, live context.Context) error {
	closed := s.ch.NotifyClose(make(chan *amqp.Error, 1))
	for {
		needed := s.expire(time.Now())
		if err := s.syncQueues(live); err != nil && !s.ch.IsClosed() {
			return s.atDestination(err)
		} else if !needed {
			return errUnneeded
		}
		if s.stalled(time.Now()) {
			s.trouble(s.atSource(errStalled))
			return s.atSource(errStalled)
		}
		var due <-chan time.Time
		young := time.Since(s.opened) < provenAfter
		if s.checkPath(); len(s.consumed) > 0 || s.share.Held() > 0 || young {
			due = wake.After(tick)
		}
		select {
		case <-s.changed:
		case <-due:
		case a := <-s.cancelled:
			delete(s.consumed, a) // somebody has deleted the queue, or its node has failed
		case reason := <-closed:
			return s.atDestination(amqp091.CloseError(reason))
		case <-live.Done():
			return context.Cause(live)
		case <-ctx.Done():
			return nil
		}
	}
}

// syncQueues waits for no answer, so that a new address costs no round trip. A refusal closes the channel.
func (s *session) syncQueues(ctx context.Context) (err error) {
	var added, removed []*address
	s.locked(func(t *addresses) {
		for e := t.byUse.Front(); e != nil; e = e.Next() {
			if a := addressAt(e); !s.consumed[a] {
				added = append(added, a)
			}
		}
		removed = slices.DeleteFunc(slices.Collect(maps.Keys(s.consumed)), func(a *address) bool { return a.place != nil })
	})
	for _, a := range added {
		// The publisher declares the queue too, but on another connection, which may be behind this one.
		if err := s.Declare(s.ch, a.queue); err != nil {
			return err
		}
		deliveries, err := s.conn.ConsumeBuffered(s.ch, amqp091.Subscription{Queue: a.queue, Tag: a.queue, NoWait: true}, prefetch)
		if err != nil {
			return err
		}
		s.consumed[a] = true
		s.workers.Go(func() { s.consume(ctx, a, deliveries) })
	}
	return s.deleteQueues(removed)
}

func (s *session) deleteQueues(addresses []*address) error {
	for _, a := range addresses {
		delete(s.consumed, a)
		if _, err := s.ch.QueueDelete(a.queue, false, false, true); err != nil {
			return err
		}
	}
	return nil
}

// cleanUp lets the replies on their way be confirmed, and deletes the queues.
func (s *session) cleanUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	for s.share.Held() > 0 && backoff.Sleep(ctx, poll) { //nolint:revive // the condition waits
	}
	if s.deleteQueues(slices.Collect(maps.Keys(s.consumed))) == nil {
		_ = s.conn.Guard(ctx, s.ch.Close) // its answer follows the deletions
	}
}

// checkPath fits the link's health and the share of memory to whether the source takes replies.
func (s *session) checkPath() {
	standing := memory.Moving
	if alarm := s.path.Blocked(); alarm != "" && s.share.Held() > 0 {
		standing = memory.CutOff
		s.trouble(s.atSource(fault.With(fmt.Errorf("the broker has an alarm: %s", alarm), "Free memory or disk on it.")))
	} else if time.Since(s.opened) >= provenAfter {
		s.log.Clear(topic)
	}
	s.share.Adjust(time.Now(), standing)
}
