package management

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const (
	// gatherTime lets the links that poll at the same moment count each other.
	gatherTime = 20 * time.Millisecond
	// minCrowd is how many must ask at once before a list of unknown size is worth a try.
	minCrowd = 2 * usualConnections
	// requestBytes is the length of list that costs a broker as much as one more request does.
	requestBytes = 4 << 10
	// A list that was too long, or that failed, is tried again after these times.
	sizeLife, failureLife = time.Hour, 5 * time.Minute
)

// crowd is the callers that each want one item of the same list, such as a vhost's bindings.
type crowd struct {
	asking    int
	listBytes int // as last seen
	forgetAt  time.Time
}

// prefersList reports whether the whole list costs less than a request for each caller. So one exchange with
// very many bindings never has the links of the others wait for its list.
func (c *crowd) prefersList(now time.Time) bool {
	return c.asking >= minCrowd && (now.After(c.forgetAt) || c.listBytes <= c.asking*requestBytes)
}

func (c *crowd) learn(now time.Time, list *flight) {
	if _, away := errors.AsType[*dial.Error](list.err); list.err == nil {
		c.listBytes, c.forgetAt = list.body.size, now.Add(sizeLife)
	} else if !away {
		c.listBytes, c.forgetAt = math.MaxInt, now.Add(failureLife)
	}
}

// getItem is get for what pick can also find in a list of type L. If many ask at once, one request for the list answers them all.
func getItem[L, T any](ctx context.Context, c *Client, what, target, listTarget string, pick func(*L) (T, bool)) (T, error) {
	s, q := c.shared, c.question(ctx, listTarget)
	s.mu.Lock()
	if s.crowds[listTarget] == nil {
		s.crowds[listTarget] = &crowd{}
	}
	others := s.crowds[listTarget]
	others.asking++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		others.asking--
	}()
	backoff.Sleep(ctx, gatherTime)

	s.mu.Lock()
	latest := s.flights[listTarget]
	useList := others.prefersList(time.Now()) || latest != nil && !latest.began.Before(q.since)
	s.mu.Unlock()
	if useList && s.awaitEarlier(ctx, q) {
		if f := s.join(q, new(L)); f.await(ctx, q.deadline) && f.err == nil {
			list, _ := f.reply.(*L)
			if item, found := pick(list); found {
				return item, nil
			}
		}
	}
	q.target = target
	return ask[T](ctx, c, what, q)
}
