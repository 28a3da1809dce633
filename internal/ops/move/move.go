// Package move moves a queue's backlog once, on the engine that runs links.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// name is one that no link can have, so no link's pause applies.
	name            = "move.once"
	tick            = 50 * time.Millisecond
	defaultMaxRound = 10000
	// startTime covers the logins and declarations that come first. Until one fails they are no trouble, however short the timeout.
	startTime = 10 * time.Second
)

var errDone = errors.New("there is no more to move")

// Job is what to move, and where.
type Job struct {
	From        config.Source
	To          config.Destination
	Count       int           // at most; 0 is all that the queue holds at the start
	Timeout     time.Duration // of trouble with nothing moved
	MaxPrefetch int           // bounds a round; 0 is defaultMaxRound
	TrustUserID bool
}

// Progress is how far a move has come.
type Progress struct {
	Moved, Total int
	Expired      int // rejected at the source, since their expiration passed while the move held them
	Bytes        int64
	PerSecond    float64 // of late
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
	keeper    keeper
	declarer  declarer

	depth   int // of the source, at the start
	total   int
	rescued int // moved after the engine had given up
	notes   []string

	showMu  sync.Mutex
	holding string // why the move does not end
}

// Run moves the messages, and calls report many times a second. It returns nil only when all that it
// took is confirmed, routed and acked. However it ends, a message is at the destination or still at the source.
func (j Job) Run(ctx context.Context, network amqp091.Network, report func(Progress)) (Result, error) {
	link := j.link()
	inspector, err := inspect.NewUnguarded(plan.For(link).Inspection())
	if err != nil {
		return Result{}, err
	}
	r := &run{link: link, network: network, report: report, inspector: skipOriginal{Inspector: inspector}}
	r.keeper.store = standInStore{network.Source(link, "stand-in"), standInQueue(link.From.Name)}
	standIn, err := r.survey(ctx)
	if r.total = min(r.depth, cmp.Or(j.Count, r.depth)); err != nil || r.total == 0 {
		return Result{}, err
	}
	if control.ReportsLosses(link.From.Name) {
		conn, err := r.announce(ctx)
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
	}
	if standIn != nil {
		err = r.sendStandIn(ctx, standIn)
	}
	progress := Progress{Total: r.total}
	if err == nil {
		progress, err = r.move(ctx)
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
	j.From.AllowAutoDelete = true          // survey sees to it that it has another consumer
	j.To.Declare = config.DeclareNothing   // the declarer does that, and only once
	link := config.NewLink(name, j.From, j.To)
	link.TrustUserID, link.StallTimeout = j.TrustUserID, j.Timeout
	link.MaxPrefetch = cmp.Or(j.MaxPrefetch, defaultMaxRound)
	return link
}

// announce tells the link whose queue this is that the messages are not lost, for as long as the connection lasts.
func (r *run) announce(ctx context.Context) (*amqp091.Conn, error) {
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

// survey looks at the source without taking anything, and returns the stand-in of its oldest message if there is one.
func (r *run) survey(ctx context.Context) (*standIn, error) {
	conn, err := r.network.Source(r.link, "count").Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	defer conn.Close()
	hidden := probe.AwaitRetries(ctx, conn, r.network.Dialer, r.link.From.Endpoint, r.link.From.Name)
	queue, err := conn.Queue(ctx, r.link.From.Name)
	switch {
	case amqp091.Code(err) == amqp.NotFound:
		return nil, fault.With(err, "Correct the queue's name, or the vhost in the URI.")
	case amqp091.Code(err) == amqp.AccessRefused:
		return nil, fault.With(err, probe.LookRemedy(conn))
	case err != nil, hidden != nil && queue.Messages == 0:
		return nil, cmp.Or(err, hidden)
	case hidden != nil:
		r.note("%v", hidden)
	}
	traits := probe.Queue(ctx, conn, r.network.Dialer, r.link.From.Endpoint, queue.Name)
	switch {
	case traits.Type == amqp.QueueTypeStream:
		return nil, fault.With(fmt.Errorf("%q is a stream, from which messages cannot be taken", queue.Name),
			"Copy it with a link that has `stream` under `from`.")
	case traits.AutoDelete && queue.Consumers == 0 && queue.Messages > 0:
		return nil, fault.With(fmt.Errorf("queue %q is auto-delete: it would go, with its messages, when the move let go of it", queue.Name),
			"Keep another consumer on it meanwhile.")
	}
	r.depth = queue.Messages
	r.declarer.plan(r.link, r.network, traits)
	if traits.Type == amqp.QueueTypeClassic {
		return nil, nil
	}
	return r.findStandIn(ctx, conn), nil
}

func (r *run) move(ctx context.Context) (Progress, error) {
	from := &source{count: r.total, depth: r.depth, maxRound: r.link.MaxPrefetch, leaving: func(q *quota) { r.beforeGivingBack(ctx, q) }}
	watching, stopWatching := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() { r.anticipate(watching, from) })
	progress, err := r.drive(ctx, &r.inspector, func(log *engine.Log, fail context.CancelCauseFunc) engine.Source {
		from.Source, from.fail = queue.NewSource(control.New(r.link, r.network, log), nil), fail
		return from
	}, func(settled int, state engine.State) bool {
		return settled == r.total || settled == from.taken() && from.dry.Load() && state == engine.Running
	})
	stopWatching()
	group.Wait()

	progress.Moved += r.rescued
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

// send moves one message that is at hand.
func (r *run) send(ctx context.Context, m engine.Message) error {
	progress, err := r.drive(ctx, r.inspector.Inspector, func(*engine.Log, context.CancelCauseFunc) engine.Source { return newSingle(m) },
		func(settled int, _ engine.State) bool { return settled == 1 })
	if progress.Moved == 1 {
		return nil
	}
	return err
}

// drive runs the engine until done says so, which it returns as errDone, or until it has been in trouble for too long.
func (r *run) drive(ctx context.Context, inspector engine.Inspector,
	newSource func(*engine.Log, context.CancelCauseFunc) engine.Source, done func(settled int, state engine.State) bool,
) (Progress, error) {
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	log := engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	mover := engine.New(engine.Spec{
		Link: r.link, Source: newSource(log, end), Parking: noParking{fail: end}, Inspector: inspector, Log: log,
		Destination: &destination{Destination: plan.AMQPDestination(r.link, r.network, log), declarer: &r.declarer, fail: end},
	})
	var group sync.WaitGroup
	group.Go(func() { mover.Run(running) })
	end(r.follow(running, mover, done))
	group.Wait()
	return r.progressOf(mover.Snapshot()), context.Cause(running)
}

func (r *run) follow(ctx context.Context, mover *engine.Link, done func(int, engine.State) bool) error {
	var settled int
	var troubled time.Duration // since the last message was settled
	timeout, began := r.link.StallTimeout, time.Now()
	for last := time.Now(); backoff.Sleep(ctx, tick); last = time.Now() {
		snap := mover.Snapshot()
		progress := r.progressOf(snap)
		r.show(progress)
		if now := progress.Moved + progress.Expired; now > settled {
			settled, troubled = now, 0
		} else if snap.State != engine.Running && (snap.Reason != "" || time.Since(began) > startTime) {
			troubled += time.Since(last)
		}
		switch {
		case done(settled, snap.State):
			return errDone
		case snap.State == engine.Stalled, troubled >= timeout:
			return fault.With(fmt.Errorf("nothing has moved for %v: %s", timeout, cmp.Or(snap.Reason, "still connecting")), snap.Remedy)
		}
	}
	return nil
}

func (r *run) progressOf(snap engine.Snapshot) Progress {
	originals := snap.Dropped[string(engine.ReasonFiltered)] // whose stand-ins went in their place
	return Progress{
		Moved: int(snap.Forwarded + originals), Expired: int(snap.Dropped[string(engine.ReasonExpired)]), Total: r.total,
		Bytes: snap.ForwardedBytes, PerSecond: snap.MessagesPerSecond, Trouble: snap.Reason,
	}
}

func (r *run) hold(why string) {
	r.showMu.Lock()
	r.holding = why
	r.showMu.Unlock()
	r.show(Progress{})
}

func (r *run) show(p Progress) {
	r.showMu.Lock()
	defer r.showMu.Unlock()
	if p.Total = r.total; r.holding != "" {
		p.Trouble = strings.TrimSuffix(r.holding+"; "+p.Trouble, "; ")
	}
	r.report(p)
}

func (r *run) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}
