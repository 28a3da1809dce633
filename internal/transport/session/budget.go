package session

import "sync"

// A Budget shares out something scarce, bytes or connections, among the sessions of a process: evenly
// among the peers that want any, and then evenly among each peer's sessions. Any goroutine may use it.
type Budget struct {
	mu     sync.Mutex
	limit  int
	used   int
	claims map[string]int // by peer, the shares that want anything
}

// NewBudget returns a budget of limit units.
func NewBudget(limit int) *Budget { return &Budget{limit: limit, claims: map[string]int{}} }

// Resize changes the limit. Call it before the first session.
func (b *Budget) Resize(limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit
}

// Used returns how much is given out.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// A share is what one session holds of a budget.
type share struct {
	budget   *Budget
	peer     string
	held     int
	claiming bool
}

// resize asks for want units, and returns how many may be used from now on. The share keeps the inUse units
// that it cannot give back yet. Each session calls it regularly, so one with more than is fair gives up the rest.
func (s *share) resize(want, inUse int) (granted int) {
	if want <= 0 && !s.claiming && s.held == 0 {
		return 0
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.claim(want > 0)
	if want > 0 {
		granted = min(want, b.limit/len(b.claims)/b.claims[s.peer], s.held+b.limit-b.used)
	}
	held := max(granted, min(inUse, s.held))
	b.used += held - s.held
	s.held = held
	return granted
}

func (s *share) claim(claiming bool) {
	claims := s.budget.claims
	switch {
	case claiming == s.claiming:
	case claiming:
		claims[s.peer]++
	case claims[s.peer] == 1:
		delete(claims, s.peer)
	default:
		claims[s.peer]--
	}
	s.claiming = claiming
}
