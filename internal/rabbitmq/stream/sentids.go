package stream

import (
	"context"
	"slices"
	"sort"
	"sync"
)

// maxRuns bounds the memory of a sentIDs, to about 2 MB. When it is full, it forgets the older half.
const maxRuns = 1 << 17

// sentIDs are the ids that one connection has added to a destination. They have gaps wherever the source has a
// stored offset, or a message that the link left out.
type sentIDs struct {
	mu         sync.Mutex
	base, last uint64 // it knows the ids above base
	runs       []idRun
	count      uint64
}

// idRun is consecutive ids.
type idRun struct {
	first  uint64
	before uint64 // how many ids precede it
}

func (m *Mirror) newSentIDs(ctx context.Context, destination offsetStore, f *feed) (*sentIDs, error) {
	last, err := destination.conn.QuerySequence(ctx, destination.stream, f.stored.key.producer())
	return &sentIDs{base: last, last: last}, m.to.explain(readPosition, err)
}

// add ignores an id that the destination will discard.
func (s *sentIDs) add(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id <= s.last {
		return
	}
	if len(s.runs) == maxRuns {
		s.runs = slices.Delete(s.runs, 0, maxRuns/2)
		s.base = s.runs[0].first - 1
	}
	if id > s.last+1 || len(s.runs) == 0 {
		s.runs = append(s.runs, idRun{id, s.count})
	}
	s.last = id
	s.count++
}

// between counts the ids above one and up to another that were sent so far, unless it does not reach back that far.
func (s *sentIDs) between(above, upTo uint64) (n uint64, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if above < s.base || upTo < above {
		return 0, false
	}
	return s.rank(upTo) - s.rank(above), true
}

// reaches reports whether the connection has got as far as an id. If the destination has one that it has not, another
// connection wrote that, such as an earlier one whose last messages arrived late.
func (s *sentIDs) reaches(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return id <= s.last
}

// rank counts the ids up to one.
func (s *sentIDs) rank(id uint64) uint64 {
	i := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].first > id })
	through := s.count
	if i < len(s.runs) {
		through = s.runs[i].before
	}
	if i == 0 {
		return through
	}
	return min(through, s.runs[i-1].before+id-s.runs[i-1].first+1)
}
