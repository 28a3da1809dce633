// Package reply carries the answers to a link's requests back to the callers at its source.
//
// Each reply_to gets a queue at the destination, whose name takes its place in the request. What arrives there
// is published to the original address, at most once. So the far side can reach only queues that a request has named.
package reply

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	topic = "replies"
	// lastReplies is how long a stop waits for the replies to the requests that it has only just sent.
	lastReplies = 2 * time.Second
	// poll is for the rare waits that nothing signals.
	poll = 10 * time.Millisecond
)

// Returner is one link's publish.ReplyQueues and engine.Replies. Any goroutine may use it.
type Returner struct {
	link      config.Link
	log       *engine.Log
	consumer  *amqp091.Connector
	paths     publish.ReturnPaths
	arguments amqp.Table
	changed   wake.Signal // an address or a publisher has come or gone

	mu         sync.Mutex
	addresses  addresses
	publishers int
}

// New returns a returner that has no address yet, and so no connection.
func New(link config.Link, network amqp091.Network, log *engine.Log) *Returner {
	name, _, _ := strings.Cut(link.Name, ".") // during a rename, it may be an interim name
	timeout := cmp.Or(link.ReplyTimeout, config.DefaultReplyTimeout)
	return &Returner{
		link: link, log: log, changed: wake.New(), paths: publish.NewReturnPaths(link, network, log),
		consumer:  network.Connector(link.To.Cluster, link.To.VHost, link.ID, "replies").Resuming(dial.ResumeOutages),
		addresses: addresses{prefix: control.ReplyQueuePrefix(name), timeout: timeout, byName: map[string]*address{}},
		// The queue is not exclusive, so it keeps replies through a cut. It expires after a crash, and Federation leaves it alone.
		arguments: amqp.Table{amqp.QueueTypeArg: amqp091.ClassicQueue, amqp.QueueTTLArg: timeout.Milliseconds(), "x-internal-purpose": "wanbridge"},
	}
}

// locked runs f under the lock.
func (r *Returner) locked(f func(*addresses)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(&r.addresses)
}

// Attach has the connections opened ahead of the first request, which would otherwise wait for their handshakes.
func (r *Returner) Attach() (detach func()) {
	add := func(n int) {
		r.locked(func(*addresses) { r.publishers += n })
		r.changed.Send()
	}
	add(1)
	return func() { add(-1) }
}

// QueueFor leaves alone an address that names a link's own queue, to which a reply could be a pause or a forged message.
// Only a reply queue is let through, for a chain of links.
func (r *Returner) QueueFor(ctx context.Context, request *amqp.Publishing, beforeWait func()) (string, error) {
	name := request.ReplyTo
	if strings.HasPrefix(name, control.Prefix) && !control.IsReplyQueue(name) {
		return name, nil
	}
	for {
		var a *address
		var isNew bool
		var unanswered int
		r.locked(func(t *addresses) {
			isNew = t.byName[name] == nil
			a, unanswered = t.request(time.Now(), name, cmp.Or(request.CorrelationId, request.MessageId))
		})
		if unanswered > 0 {
			r.lose(engine.ReplyEvicted, unanswered, fmt.Sprintf("more than %d callers awaited replies at once, and the longest waiting were given up", maxAddresses),
				"Check that the requests are served. Have each client keep one reply address, or spread the callers over more links.")
		}
		if a != nil {
			if isNew {
				r.changed.Send()
			}
			return a.queue, nil
		}
		if beforeWait(); !backoff.Sleep(ctx, poll) {
			return "", ctx.Err()
		}
	}
}

func (r *Returner) Declare(ch *amqp.Channel, queue string) error {
	_, err := ch.QueueDeclare(queue, true, false, false, true, r.arguments)
	return err
}

// Abandon gives up every address. A queue on a node that is down can be neither used nor declared, and a link's are mostly on one node.
func (r *Returner) Abandon() {
	var unanswered int
	r.locked(func(t *addresses) { unanswered = t.expire(time.Now().Add(t.timeout)) })
	if r.changed.Send(); unanswered > 0 {
		r.lose(engine.ReplyEvicted, unanswered, "the reply queues were given up, since the destination's node with one of them is down", callAgain)
	}
}

func (r *Returner) Addresses() (n int) {
	r.locked(func(t *addresses) { n = len(t.byName) })
	return n
}

// lose counts replies that callers may still want, and asks for attention.
func (r *Returner) lose(outcome engine.ReplyOutcome, n int, reason, remedy string) {
	r.log.CountReplies(outcome, n)
	r.log.Record(health.Event{Concern: health.Concern{Cause: health.Replies, Reason: reason, Remedy: remedy}, Time: time.Now()})
}

// expire removes the addresses that are unused as of a time, and reports whether there is still a use for connections.
func (r *Returner) expire(now time.Time) (needed bool) {
	r.locked(func(t *addresses) {
		r.log.CountReplies(engine.ReplyExpired, t.expire(now))
		needed = r.publishers > 0 || len(t.byName) > 0
	})
	return needed
}

// Run keeps connections only while the link publishes or has addresses. So a standby has none, and
// a replica that has handed the link over still returns the replies to its own requests.
func (r *Returner) Run(ctx context.Context, budget *memory.Budget) {
	live, end := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() { r.keepReturning(live, budget) })
	<-ctx.Done()
	for stopped, awaits := time.Now(), true; awaits && time.Since(stopped) < lastReplies; {
		if r.locked(func(t *addresses) { awaits = t.awaitsSince(stopped.Add(-lastReplies)) }); awaits {
			time.Sleep(poll)
		}
	}
	end()
	group.Wait()
	r.expire(time.Now().Add(r.addresses.timeout))
}

func (r *Returner) keepReturning(ctx context.Context, budget *memory.Budget) {
	retry := backoff.Backoff{Ceiling: r.link.ReconnectDelay}
	for failures := 0; ctx.Err() == nil; {
		if !r.expire(time.Now()) {
			r.log.Clear(topic)
			select {
			case <-r.changed:
			case <-ctx.Done():
			}
			continue
		}
		began := time.Now()
		err := r.serve(ctx, budget)
		if err == nil || time.Since(began) > r.link.StallTimeout {
			failures = 0
			retry.Reset()
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		if amqp091.IsNotFound(err) {
			r.Abandon()
		}
		// A connection that is reset is usually back at once, and a broker's refusal will come again.
		if failures++; failures > 1 || amqp091.IsChannelError(err) {
			r.trouble(err)
		}
		backoff.Sleep(ctx, retry.Next())
	}
}

// trouble asks for attention until replies pass again.
func (r *Returner) trouble(err error) {
	r.log.Raise(topic, health.Concern{Cause: health.Replies, Reason: "replies cannot be returned: " + err.Error(), Remedy: fault.Remedy(err)})
}
