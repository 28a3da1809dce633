package follow

import (
	"maps"
	"time"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// linger outlasts a client's reconnect, in which its exclusive queue and bindings are briefly gone.
const linger = 4 * time.Second

// memory is the last known bindings, each with the time until which it is kept even if unlisted.
// The zero time starts a hold at the next listing. Only a listing ever removes one.
type memory map[amqp091.Binding]time.Time

// doubt holds on to everything: a destination that was away may come back listing too few.
func (m memory) doubt() {
	for b := range m {
		m[b] = time.Time{}
	}
}

// list takes a listing, and reports whether it changed the set.
func (m memory) list(now time.Time, listed []amqp091.Binding, hold time.Duration) (changed bool) {
	for b, until := range m {
		if until.IsZero() {
			m[b] = now.Add(hold)
		}
	}
	before := len(m)
	for _, b := range listed {
		if until := now.Add(linger); until.After(m[b]) {
			m[b] = until
		}
	}
	most := len(m)
	maps.DeleteFunc(m, func(_ amqp091.Binding, until time.Time) bool { return now.After(until) })
	return most > before || len(m) < most
}
