// Package move moves a queue's backlog once, on the engine that runs links.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/inspect"
	"github.com/wanbridge/wanbridge/internal/probe"
	"github.com/wanbridge/wanbridge/internal/rabbit"
)

const (
	// name is one that no link can have, so no link's pause applies.
	name = "move.once"
	tick = 50 * time.Millisecond
)

var errDry = errors.New("the queue ran out of messages")

// Job is what to move, and where.
type Job struct {
	From        config.Source
	To          config.Destination
	Count       int           // at most; 0 is all that the queue holds at the start
	Timeout     time.Duration // of trouble with nothing moved
	TrustUserID bool
}

// Progress is how far a move has come.
type Progress struct {
	Moved, Total int
	Bytes        int64
	PerSecond    float64 // of late
	Trouble      string
}

// Run moves the messages, and calls report many times a second. It returns nil only when all that it
// took is confirmed, routed and acked. However it ends, a message is at the destination or still at the source.
func (j Job) Run(ctx context.Context, network broker.Network, report func(Progress)) (Progress, error) {
	link := j.link()
	total, err := backlog(ctx, link, network)
	if total = min(total, cmp.Or(j.Count, total)); err != nil || total == 0 {
		return Progress{}, err
	}
	inspector, err := inspect.NewUnguarded(link)
	if err != nil {
		return Progress{}, err
	}
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	log := engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	from := &source{Source: rabbit.NewSource(rabbit.NewHome(link, network, log)), count: total, fail: end}
	mover := engine.New(engine.Spec{
		Link: link, Source: from, Destination: &destination{Destination: rabbit.NewDestination(link, network, log), fail: end},
		Parking: noParking{fail: end}, Inspector: inspector, Log: log,
	})

	var group sync.WaitGroup
	group.Go(func() { mover.Run(running) })
	end(j.follow(running, mover, from, report))
	group.Wait()

	progress, err := progressOf(mover.Snapshot(), total), context.Cause(running)
	switch {
	case progress.Moved == total, errors.Is(err, errDry) && progress.Moved == from.taken():
		err = nil
	case ctx.Err() != nil:
		err = errors.New("interrupted; the rest are still in the source queue")
	}
	if unacked := from.acked(); unacked != nil && progress.Moved > 0 {
		err = errors.Join(err, fmt.Errorf("some of the moved messages may still be at the source too: %w", unacked))
	}
	return progress, err
}

func (j Job) link() config.Link {
	j.From.Declare = config.DeclareNothing // so there is no lease, and no queue of its own
	j.From.AllowAutoDelete = true          // backlog has seen that it has another consumer
	link := config.NewLink(name, j.From, j.To)
	link.TrustUserID, link.StallTimeout = j.TrustUserID, j.Timeout
	return link
}

func backlog(ctx context.Context, link config.Link, network broker.Network) (int, error) {
	conn, err := network.Source(link, "count").Connect(ctx)
	if err != nil {
		return 0, fmt.Errorf("source: %w", err)
	}
	defer conn.Close()
	queue, err := conn.Queue(ctx, link.From.Name)
	switch {
	case broker.Code(err) == amqp.NotFound:
		return 0, fault.With(err, "Correct the queue's name, or the vhost in the URI.")
	case err == nil && queue.Consumers == 0 && queue.Messages > 0 && probe.Queue(ctx, conn, network.Dialer, link.From.Endpoint, queue.Name).AutoDelete:
		return 0, fault.With(fmt.Errorf("queue %q is auto-delete: it would go, with its messages, when the move let go of it", queue.Name),
			"Keep another consumer on it meanwhile.")
	}
	return queue.Messages, err
}

// follow reports on the move until it is complete, or has been in trouble for too long.
func (j Job) follow(ctx context.Context, mover *engine.Link, from *source, report func(Progress)) error {
	var moved int
	var troubled time.Duration // since the last message moved
	for last := time.Now(); backoff.Sleep(ctx, tick); last = time.Now() {
		snap := mover.Snapshot()
		progress := progressOf(snap, from.count)
		report(progress)
		if progress.Moved > moved {
			moved, troubled = progress.Moved, 0
		} else if snap.State != engine.Running {
			troubled += time.Since(last)
		}
		switch {
		case moved == from.count:
			return nil
		case moved == from.taken() && from.dry.Load() && snap.State == engine.Running:
			return errDry
		case snap.State == engine.Stalled, troubled >= j.Timeout:
			return fault.With(fmt.Errorf("nothing has moved for %v: %s", j.Timeout, cmp.Or(snap.Reason, "still connecting")), snap.Remedy)
		}
	}
	return nil
}

func progressOf(snap engine.Snapshot, total int) Progress {
	return Progress{
		Moved: int(snap.Forwarded), Total: total, Bytes: snap.ForwardedBytes, PerSecond: snap.MessagesPerSecond, Trouble: snap.Reason,
	}
}
