// Package report carries sidecars' reports over the brokers. It does not look inside them.
//
// No link depends on reports, so they give way wherever they could be in a link's way.
package report

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Exchange is the fanout exchange for reports, in a cluster's default vhost. The name of each listener's queue
// is this, a dot, and a random word.
const Exchange = control.Prefix + "@status"

const (
	// Period is the time between a sidecar's reports.
	Period = 5 * time.Second
	// headStart lets the links connect first, in case the broker has no room for all.
	headStart = 2 * time.Second
	// refusalWait is the time between attempts that the broker refuses, each of which is an error in its log.
	refusalWait = time.Hour
	// failureWait is the longest time between attempts that fail otherwise. The view is stale for as long after an outage.
	failureWait = 30 * time.Second
	// farewellTimeout bounds how long a stop waits to send the last report.
	farewellTimeout = time.Second
)

// Sidecar is where reports come from and go to.
type Sidecar interface {
	// Report returns the report to send now.
	Report() []byte
	// Farewell returns the report that says that no more will follow.
	Farewell() []byte
	// Hear takes a report, whose routing key says who sent it.
	Hear(key string, body []byte)
	// Trouble is told why reports do not pass, or nil while they do.
	Trouble(err error)
}

// Carrier sends a sidecar's reports to one cluster, and may listen there for those of others.
type Carrier struct {
	Sidecar  Sidecar
	Key      string // the routing key of this sidecar's reports
	Sender   *amqp091.Connector
	Listener *amqp091.Connector // nil where the sidecar does not listen
	Trial    *amqp091.Connector // finds out whether the broker has room left
	// Yield says that a link has met one of the broker's limits. The carrier then frees all that it holds there.
	Yield wake.Signal
}

// Refusal is a trouble that lasts until a person acts.
type Refusal struct{ reason string }

func (r Refusal) Error() string { return r.reason }

func refusal(reason, remedy string) error {
	return fault.With(Refusal{reason}, remedy+" Or set `reports: false` on the cluster. The sidecar tries again within an hour, and when it restarts.")
}

var errNoRoom = refusal("the broker has reached a limit on connections, channels or queues, and the links come first",
	"Raise the limit: reports take two connections, with a channel each, and one queue, and leave one of each spare.")

// Run carries reports until ctx ends.
func (c Carrier) Run(ctx context.Context) {
	retries := newRetries()
	for wait := headStart; backoff.Sleep(ctx, wait); {
		started := time.Now()
		err := c.runUntilYield(ctx)
		if ctx.Err() != nil {
			return
		}
		wait, err = retries.after(err, time.Since(started))
		c.Sidecar.Trouble(err)
	}
}

// retries spaces out a carrier's sessions.
type retries struct {
	loginWait time.Duration
	failures  backoff.Backoff
}

func newRetries() *retries {
	return &retries{Period, backoff.Backoff{Ceiling: failureWait - headStart}}
}

// after takes why a session ended and how long it lasted, and returns the wait for the next and what to tell the user.
func (r *retries) after(err error, lasted time.Duration) (wait time.Duration, trouble error) {
	if lasted > failureWait {
		r.failures.Reset()
	}
	switch {
	case errors.Is(err, errNoRoom), amqp091.Limited(err) != 0:
		return refusalWait, errNoRoom
	case amqp091.IsNotAllowed(err):
		return refusalWait, refusal("the user may not enter the cluster's default vhost", "Give the cluster's uri a vhost that its links use.")
	case amqp091.IsAccessRefused(err):
		return refusalWait, refusal(fmt.Sprintf("the user has no permission on %q", Exchange), "Apply what `wanbridge setup` prints.")
	case amqp091.Code(err) == amqp.PreconditionFailed:
		return refusalWait, refusal("the broker refuses them: "+amqp091.Reason(err), fmt.Sprintf("Delete the exchange %q if it was declared by hand.", Exchange))
	case errors.Is(err, amqp091.ErrLoginRefused):
		// A password that is being changed soon works again. One that only the stream protocol accepts never will.
		wait, r.loginWait = r.loginWait, min(4*r.loginWait, refusalWait)
		return wait, refusal(err.Error(), "Correct the cluster's login.")
	}
	r.loginWait = Period
	return headStart + r.failures.Next(), err
}

// runUntilYield runs one session, and returns why it ended.
func (c Carrier) runUntilYield(ctx context.Context) error {
	select {
	case <-c.Yield:
		return errNoRoom
	default:
	}
	ctx, end := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		end(c.session(ctx, end))
	}()
	select {
	case <-c.Yield:
		end(errNoRoom)
	case <-ctx.Done():
	}
	<-done
	return context.Cause(ctx)
}

// declareExchange makes the exchange its own alternate, which overrules a policy's. A catch-all policy would
// otherwise hand applications the reports that nobody listens for.
func declareExchange(ch *amqp.Channel) error {
	return ch.ExchangeDeclare(Exchange, amqp.ExchangeFanout, true, false, false, false, amqp.Table{"alternate-exchange": Exchange})
}
