package management

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	// Resting twice as long as a request took keeps a long list from using more than a third of one of the broker's cores.
	restFactor = 2
	maxRest    = 10 * time.Second
	// A poll that is asked for early rounds makes earlyBurst at once, and then one in each earlyEvery.
	earlyBurst, earlyEvery = 8, 250 * time.Millisecond
)

// Round is the client for one turn of a poll. The links that poll at the same moment share their replies.
type Round struct{ *Client }

// Since returns a time before which none of the round's replies was asked for.
func (r Round) Since() time.Time { return r.since }

// Poll calls request at once and then once a period until ctx ends, and closes the client.
// It calls less often while the calls are slow.
func (c *Client) Poll(ctx context.Context, period time.Duration, request func(Round)) {
	c.poll(ctx, period, nil, func(r Round, _ bool) { request(r) })
}

// poll is Poll with an early round after each signal. The rest after a slow request still comes first.
func (c *Client) poll(ctx context.Context, period time.Duration, soon wake.Signal, request func(r Round, asked bool)) {
	defer c.Close()
	early := rate.NewLimiter(rate.Every(earlyEvery), earlyBurst)
	for since, asked := time.Now(), false; ctx.Err() == nil; {
		began := time.Now()
		request(Round{&Client{shared: c.shared, since: since}}, asked)
		ended := time.Now()
		since, asked = c.shared.nextRound(ended, ended.Sub(began), period), false
		select {
		case <-time.After(time.Until(since)):
		case <-soon:
			rested := ended.Add(min(restFactor*ended.Sub(began), maxRest))
			backoff.Sleep(ctx, max(time.Until(rested), early.Reserve().Delay()))
			since, asked = time.Now(), true
		case <-ctx.Done():
		}
	}
}

// nextRound returns a whole number of periods after the epoch, so that all the polls of a cluster fall together.
func (s *shared) nextRound(now time.Time, took, period time.Duration) time.Time {
	age := now.Sub(s.epoch)
	rested := age + min(restFactor*took, maxRest)
	return s.epoch.Add(max(rested.Round(period), age.Truncate(period)+period))
}

// PollBindings is Poll for a list that is costly and seldom changes. While it is long and stays the same,
// most rounds ask only for the cluster's totals.
//
// The API has no version, count or ETag for bindings, and formats and sorts all of them for any request.
// But most new bindings come with a new queue or exchange, and those are cheap to count.
// A signal, which may be nil, says that the list has changed, and has it read without waiting for the next round.
func (c *Client) PollBindings(ctx context.Context, period time.Duration, changed wake.Signal, request func(Round)) {
	p := pacer{period: period}
	var last *flight
	c.poll(ctx, period, changed, func(r Round, asked bool) {
		if !asked && p.wantsTotals(r.since) {
			if now, err := r.totals(ctx); err == nil {
				p.noteTotals(r.since, now)
			}
		}
		if asked || p.isDue(r.since) {
			r.Client = &Client{shared: r.shared, since: r.since, earlier: last}
			request(r)
			var longest bodySummary
			if last = r.largest; last != nil {
				longest = last.body
			}
			p.noteList(r.since, longest, r.failed)
		}
	})
}

// totals count the objects that the user may see. Only a user with the monitoring tag is shown the connections.
type totals struct{ Queues, Exchanges, Connections int }

func (c *Client) totals(ctx context.Context) (totals, error) {
	reply, err := get[struct {
		Totals totals `json:"object_totals"`
	}](ctx, c, "the totals", target("disable_stats=true&columns=object_totals", "overview"))
	return reply.Totals, err
}
