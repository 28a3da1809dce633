package inspect

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/message"
)

// retryMemory is the size of each of two generations. Together they take about 2 MB when full.
const retryMemory = 50_000

// retryFilter keeps an exchange link from sending a message again each time that a dead-letter exchange
// brings it back.
//
// x-death alone does not show that the destination has had a message: an application copies it into an
// answer, a Shovel brings it from another cluster, and the link may be younger than the first attempt.
// So a retry is dropped only if the link remembers forwarding it, and otherwise crosses as a possible duplicate.
type retryFilter struct {
	exchange      string
	seed          maphash.Seed
	recent, older map[uint64]attempt // by a hash of the message: the attempt that was forwarded
}

// attempt tells one return to the exchange from the next. It is 0 for a first publication.
type attempt int64

func newRetryFilter(exchange string) *retryFilter {
	return &retryFilter{exchange: exchange, seed: maphash.MakeSeed(), recent: map[uint64]attempt{}}
}

// judge drops or flags a retry among the messages that the link would otherwise forward.
func (r *retryFilter) judge(route engine.Route, p *message.Publishing, forward engine.Verdict) engine.Verdict {
	id := maphash.Comparable(r.seed, struct {
		key, id string
		body    uint64
	}{route.Key, p.MessageId, maphash.Bytes(r.seed, p.Body)})
	this := r.attemptOf(route, p.Headers)
	if this == 0 {
		r.remember(id, this)
		return forward
	}
	// The attempt that was forwarded comes again after a lost connection or a replay, and must pass again.
	if forwarded, ok := r.recall(id); ok && forwarded != this {
		r.remember(id, forwarded)
		return engine.Verdict{Action: config.Drop, Reason: engine.ReasonRetry, Detail: "the link has forwarded an earlier attempt"}
	}
	r.remember(id, this)
	flagged := *forward.Edit
	flagged.Resent = true
	return engine.Verdict{Edit: &flagged}
}

// attemptOf sums the x-death entries that name this exchange and routing key. A delayed first publication has
// none: it was dead-lettered under another exchange or key.
// RabbitMQ 4 counts from 1 again when an application republishes.
func (r *retryFilter) attemptOf(route engine.Route, headers message.Table) (a attempt) {
	deaths, _ := headers["x-death"].([]any)
	for _, entry := range deaths {
		death, _ := entry.(message.Table)
		exchange, _ := death["exchange"].(string)
		keys, _ := death["routing-keys"].([]any)
		if exchange != "" && (exchange == r.exchange || exchange == route.Exchange) && slices.Contains(keys, any(route.Key)) {
			count, _ := death["count"].(int64)
			first, _ := death["time"].(time.Time)
			a += attempt(count + first.Unix())
		}
	}
	return a
}

func (r *retryFilter) recall(id uint64) (attempt, bool) {
	if a, ok := r.recent[id]; ok {
		return a, true
	}
	a, ok := r.older[id]
	return a, ok
}

func (r *retryFilter) remember(id uint64, a attempt) {
	if len(r.recent) >= retryMemory {
		if r.recent, r.older = r.older, r.recent; r.recent == nil {
			r.recent = map[uint64]attempt{}
		}
		clear(r.recent)
	}
	r.recent[id] = a
}
