// Package move moves a queue's backlog once, on the engine that runs links.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/address"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/headcopy"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// linkName is one that no link can have, so no link's pause applies.
	linkName        = "move.once"
	pollInterval    = 50 * time.Millisecond
	defaultMaxRound = 10000
	// startTime covers the logins and declarations that come first. Unless one fails, that time does not count toward the timeout.
	startTime = 10 * time.Second
	// uncounted is the depth of an address, which AMQP 1.0 does not tell.
	uncounted = math.MaxInt32
)

var errDone = errors.New("there is no more to move")

// Job is what to move, and where.
type Job struct {
	From        config.Source
	To          config.Destination
	Count       int           // at most; 0 is all that the queue holds at the start
	Timeout     time.Duration // how long the move may be in trouble with nothing moved
	MaxPrefetch int           // bounds a round; 0 is defaultMaxRound
	TrustUserID bool
}

// Progress is how far a move has come.
type Progress struct {
	Moved, Total int
	Expired      int // rejected at the source, since their expiration passed while the move held them
	Bytes        int64
	PerSecond    float64 // recently
	Trouble      string
}

// Result is what a move did.
type Result struct {
	Progress
	Notes []string // on all else that it changed or left behind
}

// run is a job under way.
type run struct {
	link      config.Link
	network   amqp091.Network
	report    func(Progress)
	inspector skipOriginal
	copies    copyKeeper
	declarer  declarer

	depth         int // of the source, at the start
	total         int
	movedDirectly int // moved after the engine had given up
	notes         []string

	showMu  sync.Mutex
	waiting string // why the move holds on to a message instead of ending
}

// Run moves the messages, and calls report many times a second. It returns nil only when all that it
// took is confirmed, routed and acked. However it ends, a message is at the destination or still at the source.
func (j Job) Run(ctx context.Context, network amqp091.Network, report func(Progress)) (Result, error) {
	link := j.link()
	p := plan.For(link)
	inspector, err := inspect.NewUnguarded(p.Inspection())
	if err != nil {
		return Result{}, err
	}
	r := &run{link: link, network: network, report: report, inspector: skipOriginal{Inspector: inspector}}
	r.copies.store = headcopy.NewStore(network.Source(link, "stand-in"), link.From.Name)
	headCopy, err := r.inspectSource(ctx)
	if r.total = min(r.depth, cmp.Or(j.Count, r.depth)); err != nil || r.total == 0 {
		return Result{}, err
	}
	if !p.FromAddress && control.ReportsLosses(link.From.Name) {
		conn, err := r.announceRemoval(ctx)
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
	}
	if headCopy != nil {
		err = r.sendCopy(ctx, headCopy)
	}
	progress := Progress{Total: r.total}
	if err == nil {
		progress, err = r.move(ctx)
	}
	if progress.Total == uncounted {
		progress.Total = progress.Moved + progress.Expired
	}
	if r.inspector.sent != nil {
		r.note("the destination also has the copy that an earlier move kept, whose original was not among the messages taken")
	}
	if r.declarer.declared != "" {
		r.note("%s", r.declarer.declared)
	}
	return Result{progress, r.notes}, err
}

func (j Job) link() config.Link {
	j.From.Declare = config.DeclareNothing // so there is no lease, and no queue of its own
	j.From.AllowAutoDelete = true          // inspectSource makes sure that it has another consumer
	j.To.Declare = config.DeclareNothing   // the declarer does that, and only once
	link := config.NewLink(linkName, j.From, j.To)
	link.TrustUserID, link.StallTimeout = j.TrustUserID, j.Timeout
	link.MaxPrefetch = cmp.Or(j.MaxPrefetch, defaultMaxRound)
	return link
}

// announceRemoval tells the link whose queue this is that the messages are moved and not lost, for as long as the connection lasts.
func (r *run) announceRemoval(ctx context.Context) (*amqp091.Conn, error) {
	conn, err := r.network.Source(r.link, "announce").Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	announced, err := control.AnnounceRemoval(ctx, conn, r.link.From.Name)
	if err != nil {
		conn.Close()
		return nil, err
	}
	if !announced {
		r.note("the queue's link may report the moved messages as a gap, since this user may not declare the queue that tells it")
	}
	return conn, nil
}

// inspectSource looks at the source without taking anything, and returns the copy of its oldest message if there is one.
func (r *run) inspectSource(ctx context.Context) (*headcopy.Copy, error) {
	if plan.For(r.link).FromAddress {
		r.depth = uncounted
		r.declarer.prepare(r.link, r.network, probe.QueueInfo{})
		if err := address.TrySource(ctx, r.network, r.link); err != nil {
			return nil, fmt.Errorf("source: %w", err)
		}
		return nil, nil
	}
	conn, err := r.network.Source(r.link, "count").Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	defer conn.Close()
	hidden := probe.AwaitRetries(ctx, conn, r.network.Dialer, r.link.From.Endpoint, r.link.From.Name)
	queue, err := conn.Queue(ctx, r.link.From.Name)
	switch {
	case amqp091.IsNotFound(err):
		return nil, fault.With(err, "Correct the queue's name, or the vhost in the URI.")
	case amqp091.IsAccessRefused(err):
		return nil, fault.With(err, probe.PassiveDeclareRemedy(conn))
	case err != nil, hidden != nil && queue.Messages == 0:
		return nil, cmp.Or(err, hidden)
	case hidden != nil:
		r.note("%v", hidden)
	}
	info := probe.Queue(ctx, conn, r.network.Dialer, r.link.From.Endpoint, queue.Name)
	switch {
	case info.Type == amqp091.StreamQueue:
		return nil, fault.With(fmt.Errorf("%q is a stream, from which messages cannot be taken", queue.Name),
			"Copy it with a link that has `stream` under `from`.")
	case info.AutoDelete && queue.Consumers == 0 && queue.Messages > 0:
		return nil, fault.With(fmt.Errorf("queue %q is auto-delete: it would go, with its messages, when the move let go of it", queue.Name),
			"Keep another consumer on it meanwhile.")
	}
	r.depth = queue.Messages
	r.declarer.prepare(r.link, r.network, info)
	if info.Type == amqp091.ClassicQueue {
		return nil, nil
	}
	return r.findCopy(ctx, conn), nil
}

func (r *run) move(ctx context.Context) (Progress, error) {
	from := &source{count: r.total, depth: r.depth, maxRound: r.link.MaxPrefetch, beforeRequeue: func(q *countedFeed) { r.beforeRequeue(ctx, q) }}
	watching, stopWatching := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() { r.saveCopyWhenStuck(watching, from) })
	progress, err := r.runEngine(ctx, &r.inspector, func(log *engine.Log, fail context.CancelCauseFunc) engine.Source {
		if from.fail = fail; plan.For(r.link).FromAddress {
			from.Source = address.NewUnleased(r.link, r.network, log)
		} else {
			from.Source = queue.NewSource(plan.For(r.link).ControlQueues(r.network, log))
		}
		return from
	}, func(settled int, state engine.State) bool {
		return settled == r.total || settled == from.taken() && from.exhausted.Load() && state == engine.Running
	})
	stopWatching()
	group.Wait()

	progress.Moved += r.movedDirectly
	switch settled := progress.Moved + progress.Expired; {
	case settled == r.total, errors.Is(err, errDone) && settled == from.taken():
		err = nil
	case ctx.Err() != nil:
		err = errors.New("interrupted; the rest are still in the source queue")
	}
	if unacked := from.acked(); unacked != nil && progress.Moved > 0 {
		err = errors.Join(err, fmt.Errorf("some of the moved messages may still be at the source too: %w", unacked))
	}
	return progress, err
}

func (r *run) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}
