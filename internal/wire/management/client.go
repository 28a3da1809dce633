// Package management reads RabbitMQ's HTTP API, for what AMQP cannot list.
//
// All the clients of a cluster share its connections, and those that ask the same at the same time share one
// request. So a reply may be in other hands too, and must not be changed.
package management

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// ErrNotFound is the API's answer about a vhost, queue or exchange that does not exist.
var ErrNotFound = errors.New("it does not exist")

// Client reads one cluster's API. Any goroutine may use it, unless it is that of a Round.
type Client struct {
	shared *shared
	closed sync.Once

	// The rest are for a Round.
	since            time.Time
	earlier, largest *flight // the longest replies of the last round, and of this one
	failed           bool
}

// New returns a client for a cluster's API, which must be closed. It dials nothing yet.
func New(dialer *dial.Dialer, cluster config.Cluster) *Client {
	return &Client{shared: share(dialer, cluster)}
}

// Available reports whether the file says where a cluster's API is.
func Available(cluster config.Cluster) bool { return len(cluster.Management.Addresses) > 0 }

// Close ends the cluster's requests and connections, unless it has another client.
func (c *Client) Close() { c.closed.Do(c.shared.release) }

// target returns what follows the API's root in a URL.
func target(query string, path ...string) string {
	target := "/api"
	for _, segment := range path {
		// Dots are escaped too: a name such as ".." must not be taken for part of the path.
		target += "/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return target + "?" + query
}

type answerTimeoutKey struct{}

// WithAnswerTimeout gives each request that is made with the context so long to be answered. Unlike a deadline, it leaves
// out the wait for a connection while the API answers others, so that many links that start together all get their answer.
func WithAnswerTimeout(ctx context.Context, timeout time.Duration) context.Context {
	return context.WithValue(ctx, answerTimeoutKey{}, timeout)
}

// question leaves a caller that has a deadline half of its time for a request of its own.
func (c *Client) question(ctx context.Context, target string) question {
	now, wait := time.Now(), c.shared.patience
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, deadline.Sub(now)/2)
	}
	timeout, _ := ctx.Value(answerTimeoutKey{}).(time.Duration)
	if timeout > 0 {
		wait = min(wait, timeout/2)
	}
	q := question{target: target, since: c.since, earlier: c.earlier, deadline: now.Add(wait), timeout: timeout}
	if q.since.IsZero() {
		q.since = now
	}
	return q
}

// get reads a target, which is always read as the same type. The error names the object as what.
func get[T any](ctx context.Context, c *Client, what, target string) (T, error) {
	return ask[T](ctx, c, what, c.question(ctx, target))
}

func ask[T any](ctx context.Context, c *Client, what string, q question) (none T, err error) {
	c.shared.awaitEarlier(ctx, q)
	if ctx.Err() == nil {
		if f := c.shared.join(q, new(T)); c.shared.awaitReply(ctx, q, f) {
			if c.noteReply(f); f.err == nil {
				reply, _ := f.reply.(*T)
				return *reply, nil
			}
			err = f.err
		}
	}
	if err == nil {
		if err = ctx.Err(); !errors.Is(err, context.Canceled) {
			err = timeoutError("it")
		}
	}
	return none, fmt.Errorf("read %s from the management API of %s: %w", what, c.shared.cluster.Name, err)
}

func (c *Client) noteReply(f *flight) {
	if c.since.IsZero() {
		return
	}
	if c.failed = c.failed || f.err != nil; f.err == nil && (c.largest == nil || f.body.size > c.largest.body.size) {
		c.largest = f
	}
}
