package rename

import (
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

var errRestart = errors.New("the link goes on to another stage of its takeover")

// attempt is a takeover's work for as long as one connection holds the link's lease.
// Takeover.open uses it first, and then hands it to Takeover.Run.
type attempt struct {
	takeover *Takeover
	link     config.Link // as in the file
	options  Options
	phase    phase
	control  *control.ControlQueues
	own      string        // the name of the link's queues in this phase: its own, or its interim name
	lease    *amqp091.Conn // holds the link's lease, and those of its former names
	conn     *amqp091.Conn // for all else; it never publishes

	names      []string // all that the link has had, oldest first, and ending with own
	leased     []string // the former names whose leases are held
	withQueues []string // those of them that have queues
	buffers    []string // the names with a buffer to deliver, oldest first

	stored     *control.Lineage // under own, if it says that own holds the link
	displaced  string           // the link that had the name own before, until the lineage says so
	overlap    bool             // a former buffer and the link's own have both been bound
	unrecorded bool             // the lineage has yet to be written
	unswitched bool             // the broker refused to move the bindings, so the first of the buffers still fills

	next    phase // where the engine is to start next
	restart bool  // the link must not open in this phase
}

func newAttempt(t *Takeover, queues *control.ControlQueues, lease *amqp091.Conn) *attempt {
	return &attempt{takeover: t, link: t.link, options: t.options, phase: t.phase, control: queues, own: queues.Link.Name, lease: lease}
}

// takeOver takes the former names' leases, pause and bindings. It fails unless the link is in the phase that is due.
func (a *attempt) takeOver(ctx context.Context) error {
	if a.options.Pause || a.options.Resume {
		return a.carryPauseFromFormerSource(ctx)
	}
	if nothing, err := a.hasNothingToTakeOver(ctx); nothing || err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{
		a.checkOwnName, a.findNames, a.leaseFormerNames, a.findBuffers, a.reportDeletedBuffers, a.findOverlap, a.recordLineage,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	paused, err := a.carryPause(ctx)
	if err != nil {
		return err
	}
	due, err := a.advanceBuffers(ctx)
	if err == nil && (due != a.phase || paused) { // the running engine may have looked for a pause just before it was set
		return a.restartIn(due)
	}
	return err
}

// hasNothingToTakeOver spares a link that was never renamed the other steps, and a connection.
func (a *attempt) hasNothingToTakeOver(ctx context.Context) (bool, error) {
	t := a.takeover
	if len(a.options.FormerLinks) > 0 || a.options.FormerOwner != nil || t.wasInterim || a.phase != (phase{}) || t.lineage.Load() != nil {
		return false, nil
	}
	queues := []string{control.LineageQueue(a.own)}
	if a.ownBufferIsFormer() && !t.noOldBuffer {
		queues = append(queues, control.BufferQueue(a.own))
	}
	for _, name := range queues {
		if _, err := a.lease.Queue(ctx, name); !amqp091.IsNotFound(err) && !amqp091.IsAccessRefused(err) {
			return false, err
		}
	}
	t.noOldBuffer = true
	return true, nil
}

// hasWorkLeft reports whether there is anything to do once the link runs.
func (a *attempt) hasWorkLeft() bool {
	return a.phase != phase{} || len(a.leased) > 0 || a.stored != nil && len(a.stored.Names) > 1
}

// restartIn ends the attempt to open, and has the engine built anew for a phase.
func (a *attempt) restartIn(next phase) error {
	a.next, a.restart = next, true
	return errRestart
}

func (a *attempt) connect(ctx context.Context) (err error) {
	if a.conn == nil {
		a.conn, err = a.control.Connector("takeover").Connect(ctx)
	}
	return err
}

func (a *attempt) disconnect() {
	if a.conn != nil {
		a.conn.Close()
		a.conn = nil
	}
}

// notice tells the operator of a failure that the link works around.
func (a *attempt) notice(consequence string, err error) {
	a.control.Reporter.Notice(consequence + ": " + fault.Explain(err))
}

// isEmpty looks at the depth first, since a message that is fetched and put back is later flagged as resent.
func (a *attempt) isEmpty(ctx context.Context, name string) (bool, error) {
	state, err := a.conn.Queue(ctx, name)
	if err != nil || state.Messages+state.Consumers > 0 {
		return false, err
	}
	if err := probe.AwaitRetries(ctx, a.conn, a.control.Network.Dialer, a.link.From.Endpoint, name); err != nil {
		a.notice("the link waits for the queue of its former name", err)
		return false, ctx.Err()
	}
	_, found, err := control.Peek(ctx, a.conn, name)
	if err != nil {
		return false, readError(name, err)
	}
	return !found, nil
}

func readError(queue string, err error) error {
	return amqp091.WithPermissionRemedy(fmt.Errorf("read queue %q: %w", queue, err), "read")
}
