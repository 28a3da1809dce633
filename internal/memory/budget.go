// Package memory keeps a process within one bound. A Plan divides the bound, and a Budget shares the part
// for messages among the links. Each link draws on it through a Share, in steps, so that most messages
// take no lock that another link uses.
package memory

import (
	"math"
	"sync"

	"github.com/wanbridge/wanbridge/internal/wake"
)

// Budget is the memory for the messages of many links. Any goroutine may use it.
type Budget struct {
	mu      sync.Mutex
	pool    pool
	wakes   map[*claim]wake.Signal
	starved map[*claim]bool // links that could move, and have a meagre share or none
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	return &Budget{pool: pool{size: bytes}, wakes: map[*claim]wake.Signal{}, starved: map[*claim]bool{}}
}

// Resize changes the budget. Links that have too much give it back as their messages cross.
func (b *Budget) Resize(bytes int64) {
	b.change(func(p *pool) { p.size = bytes })
}

// Granted returns how much the links have drawn.
func (b *Budget) Granted() (bytes int64) {
	b.change(func(p *pool) { bytes = p.granted })
	return bytes
}

// Join returns an empty share, which can grow to ceiling. In a nil budget, nothing else bounds it.
func (b *Budget) Join(ceiling int64) *Share {
	if b == nil {
		b = NewBudget(math.MaxInt64 / 2)
	}
	s := &Share{budget: b, claim: claim{ceiling: ceiling}, changed: wake.New()}
	b.change(func(p *pool) {
		p.links++
		b.wakes[&s.claim] = s.changed
	})
	return s
}

// Alone returns a share that draws on no budget.
func Alone(ceiling int64) *Share { return (*Budget)(nil).Join(ceiling) }

// change applies a change to the pool, and wakes the link whose turn has come.
func (b *Budget) change(apply func(*pool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	apply(&b.pool)
	if next := b.pool.next(); next != nil {
		b.wakes[next].Send()
	}
}
