package stream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
)

const staleTopic = "consumer offsets"

// heldConsumer is one whose place at the destination is just before another writer's message.
type heldConsumer struct {
	name       string
	at, source uint64
	since      time.Time // when it first read on at the source without getting further; zero until then
}

// staleOffsets asks for attention once offsets have not been carried for max_lag. Nothing is lost, but a fail-over would repeat much.
type staleOffsets struct {
	link         config.Link
	reporter     engine.Reporter
	failingSince time.Time
	held         map[string]heldConsumer
}

func (s *staleOffsets) overdue(now, since time.Time) bool {
	return !since.IsZero() && now.Sub(since) > cmp.Or(s.link.MaxLag, health.DefaultMaxLag)
}

func (s *staleOffsets) clear() { s.reporter.Clear(staleTopic) }

func (s *staleOffsets) onFailure(now time.Time, err error) {
	const text = "consumers' offsets were not carried, and the link tries again: "
	s.reporter.Notice(text + fault.Explain(err))
	if s.failingSince = cmp.Or(s.failingSince, now); s.overdue(now, s.failingSince) {
		s.reporter.Raise(staleTopic, health.Concern{Cause: health.Lag, Reason: text + err.Error(), Remedy: fault.Remedy(err)})
	}
}

func (s *staleOffsets) onRound(now time.Time, held []heldConsumer) {
	before, stale := s.held, heldConsumer{}
	s.failingSince, s.held = time.Time{}, map[string]heldConsumer{}
	for _, c := range held {
		if last, ok := before[c.name]; ok && last.at == c.at && (c.source > last.source || !last.since.IsZero()) {
			c.since = cmp.Or(last.since, now)
		}
		if s.held[c.name] = c; s.overdue(now, c.since) {
			stale = c
		}
	}
	if stale.name == "" {
		s.clear()
		return
	}
	s.reporter.Raise(staleTopic, health.Concern{
		Cause: health.Lag,
		Reason: fmt.Sprintf("consumer %q is carried no further than offset %d of the destination, where another writer has put a message that it has not read",
			stale.name, stale.at),
		Remedy: "Run a link that copies the destination back to the source. Or store a later offset for the consumer at the destination, and run `wanbridge offsets " +
			s.link.ID + " --take-over`.",
	})
}
