package management

import (
	"context"
	"encoding/json"
	"errors"
	"hash/maphash"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const (
	// usualConnections is how many requests are under way at once, unless some have waited too long.
	usualConnections = 4
	maxConnections   = 1024 // that are kept for the next request
	// patience is how long a request waits for others, whether to share their reply or their connection.
	// Then it goes ahead alone, so that one link's trouble never blocks another.
	patience = 2 * time.Second
	// extraLife is how long a connection that had to be added stays in use.
	extraLife = time.Minute
	// extraEvery spaces out the added connections, or a broker that is slow for a moment would get one from every link.
	extraEvery = 250 * time.Millisecond
	// replyLife is how long a reply is kept for the links that poll at the same moment, and come late.
	replyLife = 3 * time.Second
)

// shared is what all the clients of one cluster have in common: its connections, and the requests under way.
type shared struct {
	dialer   *dial.Dialer
	cluster  config.Cluster
	nodes    []node
	current  atomic.Int64 // the node that answered last
	epoch    time.Time    // from which polls count their periods
	patience time.Duration
	slots    chan time.Time // one for each connection that is free, with the time at which it expires, if it does
	extras   *rate.Limiter

	users int             // under the lock of inUse
	ctx   context.Context // of the requests, which outlive the caller that began them
	stop  context.CancelFunc

	mu         sync.Mutex
	answeredAt time.Time          // of the last reply to any request
	flights    map[string]*flight // the latest for each target
	crowds     map[string]*crowd  // by the target of the list
}

var inUse struct {
	sync.Mutex
	clusters []*shared
}

// share returns what the clients of a cluster have in common, until each has released it.
func share(dialer *dial.Dialer, cluster config.Cluster) *shared {
	inUse.Lock()
	defer inUse.Unlock()
	for _, s := range inUse.clusters {
		if s.dialer == dialer && s.cluster.Name == cluster.Name && reflect.DeepEqual(s.cluster, cluster) {
			s.users++
			return s
		}
	}
	s := &shared{
		dialer: dialer, cluster: cluster, nodes: newNodes(dialer, cluster), epoch: time.Now(), patience: patience, users: 1,
		extras: rate.NewLimiter(rate.Every(extraEvery), 1),
		slots:  make(chan time.Time, maxConnections), flights: map[string]*flight{}, crowds: map[string]*crowd{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	for range usualConnections {
		s.slots <- time.Time{}
	}
	inUse.clusters = append(inUse.clusters, s)
	return s
}

func (s *shared) release() {
	inUse.Lock()
	defer inUse.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	inUse.clusters = slices.DeleteFunc(inUse.clusters, func(other *shared) bool { return other == s })
	s.stop()
	for _, n := range s.nodes {
		n.transport.CloseIdleConnections()
	}
}

// flight is one request, and its reply for all who want it.
type flight struct {
	target string
	began  time.Time

	// The lock of shared guards these two.
	callers int       // that have joined it and not given up
	sentAt  time.Time // zero while it waits for a connection

	done chan struct{} // closed once the rest is set

	reply any // a pointer to the target's own type. It is shared, so nobody changes it.
	body  bodySummary
	err   error
}

// bodySummary says what a reply cost, and tells it from the one before.
type bodySummary struct {
	size int
	sum  uint64
}

var bodySeed = maphash.MakeSeed()

// decode takes the earlier flight's reply if the body is the same, since decoding is most of what a long list costs here.
func (f *flight) decode(body []byte, earlier *flight) error {
	f.body = bodySummary{len(body), maphash.Bytes(bodySeed, body)}
	if earlier != nil && earlier.target == f.target && earlier.body == f.body {
		f.reply = earlier.reply
		return nil
	}
	return json.Unmarshal(body, f.reply)
}

func (f *flight) landed() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// await reports whether the flight has landed by the deadline.
func (f *flight) await(ctx context.Context, deadline time.Time) bool {
	select {
	case <-f.done:
	case <-ctx.Done():
	case <-time.After(time.Until(deadline)):
	}
	return f.landed()
}

// question is what a caller wants to know.
type question struct {
	target   string
	since    time.Time     // only a request that began no earlier can answer it
	deadline time.Time     // until which it waits for others
	timeout  time.Duration // see WithAnswerTimeout; 0 if there is none
	earlier  *flight       // whose reply the caller expects again, if any
}

// awaitEarlier waits for a request that began too early to answer q, so that all who come meanwhile share the
// next one. It reports whether the way is clear.
func (s *shared) awaitEarlier(ctx context.Context, q question) bool {
	s.mu.Lock()
	f := s.flights[q.target]
	s.mu.Unlock()
	if f == nil || !f.began.Before(q.since) {
		return true
	}
	return f.await(ctx, slices.MinFunc([]time.Time{q.deadline, f.began.Add(s.patience)}, time.Time.Compare))
}

// join returns a request that answers q. If there is none, it begins one that fills reply.
func (s *shared) join(q question, reply any) *flight {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.flights[q.target]; f != nil && !f.began.Before(q.since) {
		f.callers++
		return f
	}
	f := &flight{target: q.target, began: time.Now(), callers: 1, done: make(chan struct{}), reply: reply}
	s.flights[q.target] = f
	go s.fly(f, q)
	return f
}

// awaitReply reports whether a flight has landed before its caller gave up.
func (s *shared) awaitReply(ctx context.Context, q question, f *flight) bool {
	for ctx.Err() == nil {
		var due <-chan time.Time
		if q.timeout > 0 {
			left := q.timeout - time.Since(s.silentSince(q, f))
			if left <= 0 {
				break
			}
			due = time.After(left)
		}
		select {
		case <-f.done:
			return true
		case <-due:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.callers--
	return f.landed()
}

// silentSince returns the time from which a caller's timeout counts: that of the last reply before its own request was sent.
func (s *shared) silentSince(q question, f *flight) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := slices.MaxFunc([]time.Time{q.since, s.answeredAt}, time.Time.Compare)
	if !f.sentAt.IsZero() && f.sentAt.Before(since) {
		return f.sentAt
	}
	return since
}

// depart reports whether a flight that has got its connection is still wanted. Requests that everybody has
// given up would otherwise pile up while the API is silent, and stand in the way once it is back.
func (s *shared) depart(f *flight) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.sentAt = time.Now(); f.callers == 0 && s.flights[f.target] == f {
		delete(s.flights, f.target)
	}
	return f.callers > 0
}

func (s *shared) fly(f *flight, q question) {
	slot := s.takeSlot(q.deadline)
	sent := s.depart(f)
	if f.err = context.Canceled; sent {
		f.err = s.request(s.ctx, call{method: http.MethodGet, target: q.target}, func(body []byte) error { return f.decode(body, q.earlier) })
	}
	select {
	case s.slots <- slot:
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.err == nil || errors.Is(f.err, ErrNotFound) {
		s.answeredAt = time.Now()
	}
	if c := s.crowds[q.target]; c != nil && sent {
		c.learn(time.Now(), f)
	}
	close(f.done)
	time.AfterFunc(replyLife, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.flights[q.target] == f {
			delete(s.flights, q.target)
		}
	})
}

// takeSlot waits for a free connection until the deadline, and then allows one more.
func (s *shared) takeSlot(deadline time.Time) (expiry time.Time) {
	for overdue := time.After(time.Until(deadline)); ; {
		select {
		case expiry = <-s.slots:
			if expiry.IsZero() || time.Now().Before(expiry) {
				return expiry
			}
		case <-overdue:
			if s.extras.Allow() {
				return time.Now().Add(extraLife)
			}
			overdue = time.After(extraEvery)
		case <-s.ctx.Done():
			return time.Now()
		}
	}
}
