package stream

import (
	"context"
	"slices"
)

// A consumer that has stored an offset at the source may pass, at the destination, every message up to the first that it
// has not read. A walk finds that message. It must rule out another writer's message in all that it passes, so it reads
// the destination, and leaps only over what is known to hold nothing but the link's copies.

const (
	// leapBytes is about what a line carries in the round trip of a probe. Less than this is read, and not leapt over.
	leapBytes = 256 << 10
	// walkBudget is how much one walk reads. The next goes on from there, so a long history is read in steps that are kept.
	walkBudget = 256 << 20
	// maxStretches bounds the clean stretches that are remembered.
	maxStretches = 256
)

// chunkSummary is what a chunk of a destination shows of one link.
type chunkSummary struct {
	first, end uint64
	size       int
	lastID     uint64 // the link's last publishing id, if the chunk records one
	siblingID  uint64 // the highest id of any other link from the same source stream
	copied     []bool // for each message, whether one of those links wrote it
}

// copies counts the links' messages from an offset to before another.
func (c chunkSummary) copies(from, end uint64) (n uint64) {
	for i, copied := range c.copied {
		if offset := c.first + uint64(i); copied && from <= offset && offset < end {
			n++
		}
	}
	return n
}

// destinationLog is the stream in which an offsetMap finds places.
type destinationLog interface {
	chunkAt(ctx context.Context, offset uint64) (c chunkSummary, found bool, err error)
	readWhile(ctx context.Context, from, end uint64, visit func(chunkSummary) (more bool)) error
	// readBelow returns an offset below which the consumer has read everything from held on, having read the source's ids
	// up to limit. It goes by the link in the opposite direction, and need not look for an answer that is not above held.
	readBelow(ctx context.Context, limit, held uint64) (uint64, error)
}

// stretch is the offsets from one to before another.
type stretch struct{ from, end uint64 }

// offsetMap turns offsets of a link's source into offsets of its destination. It only ever rounds down.
type offsetMap struct {
	log   destinationLog
	sent  *sentIDs
	clean []stretch       // hold no message but the link's; sorted, and apart
	walks map[string]walk // the last of each consumer
}

// obstacle is why a walk goes no further.
type obstacle int

const (
	noObstacle   obstacle = iota // it has reached the end of the stream, or of its budget
	unreadCopy                   // the next message is one that the consumer has not read at the source
	foreignWrite                 // the next message is another writer's
)

// walk is a stretch of the destination in which a consumer has read every message.
type walk struct {
	limit      uint64 // the consumer's offset at the source plus one, which is the highest id that it has read
	from, next uint64
	resume     uint64 // where the consumer should carry on; 0 if the walk has found no such place
	obstacle   obstacle

	chunk     chunkSummary // the last with messages
	lastID    uint64       // the link's last id before next; 0 if that is not known
	cleanFrom uint64
}

// find walks for a consumer from an offset, below which it has read everything, as far as the chunk that holds end-1.
func (m *offsetMap) find(ctx context.Context, consumer string, limit, from, end uint64) (w walk, err error) {
	w = walk{from: from, next: from, cleanFrom: from}
	for _, other := range m.walks {
		if other.limit <= limit && other.from <= from && (other.next > w.next || other.next == w.next && other.limit > w.limit) {
			w = other
		}
	}
	if before := w; before.limit != limit {
		if w.limit, w.obstacle = limit, noObstacle; before.obstacle == unreadCopy {
			m.step(&w, w.chunk)
		}
	} else if w.obstacle != noObstacle {
		m.walks[consumer] = w
		return w, nil
	}
	if err = m.advance(ctx, &w, end); err == nil && w.obstacle == foreignWrite {
		var below uint64
		if below, err = m.log.readBelow(ctx, limit, w.next); err == nil && below > w.next {
			w = walk{limit: limit, from: w.from, next: below, resume: below, cleanFrom: below}
			err = m.advance(ctx, &w, end)
		}
	}
	if err != nil {
		return w, err
	}
	if w.resume == 0 && w.obstacle != noObstacle {
		w.resume = w.next // with no stored offset, an application may begin at the end
	}
	m.walks[consumer] = w
	return w, nil
}

// advance reads and leaps in turn. It reads twice as much after each leap, since where leaps keep falling short, reading is quicker.
func (m *offsetMap) advance(ctx context.Context, w *walk, end uint64) error {
	defer func() { m.markClean(w.cleanFrom, w.next) }()
	budget := walkBudget
	for quota := 0; w.obstacle == noObstacle && w.next < end && budget > 0; quota = 2*quota + leapBytes {
		before, leapAt := w.next, budget-quota
		if err := m.log.readWhile(ctx, w.next, end, func(c chunkSummary) bool {
			m.step(w, c)
			budget -= c.size
			return w.obstacle == noObstacle && budget > 0 && (budget > leapAt || !w.worthALeap(m.reach(w)))
		}); err != nil || w.next == before {
			return err
		}
		if err := m.leap(ctx, w, end); err != nil {
			return err
		}
	}
	return nil
}

// step passes as much of a chunk as the consumer has read. Ids rise, so its unread copies are its last.
func (m *offsetMap) step(w *walk, c chunkSummary) {
	if c.first > w.next { // retention has removed what lay between
		w.next, w.lastID = c.first, 0
	}
	if len(c.copied) == 0 {
		w.next = max(w.next, c.end)
		return
	}
	if c.siblingID > 0 {
		m.markClean(w.cleanFrom, c.first)
		w.cleanFrom = c.end
	}
	lastID, left, unread := w.lastID, c.copies(w.next, c.end), m.unread(c, w.limit)
	for w.chunk, w.lastID = c, 0; w.next < c.end; w.next, w.resume, left = w.next+1, w.next+1, left-1 {
		switch {
		case !c.copied[w.next-c.first]:
			w.obstacle = foreignWrite
			return
		case left <= unread:
			w.obstacle = unreadCopy
			return
		}
	}
	w.lastID = max(lastID, c.lastID)
}

// unread returns no less than the number of copies up to the end of a chunk whose ids are above limit.
func (m *offsetMap) unread(c chunkSummary, limit uint64) uint64 {
	switch {
	case max(c.lastID, c.siblingID) <= limit:
		return 0
	case c.siblingID > 0:
		return c.end // the links' ids are mixed, so any may be
	}
	if n, known := m.sent.between(limit, c.lastID); known && m.sent.reaches(c.lastID) {
		return n
	}
	return c.lastID - limit
}

// reach guesses how many offsets a leap could pass.
func (m *offsetMap) reach(w *walk) uint64 {
	if w.lastID == 0 || w.lastID >= w.limit {
		return 0
	}
	sent, _ := m.sent.between(w.lastID, w.limit)
	return max(sent, min(w.limit-w.lastID, m.cleanUntil(w.next)-w.next))
}

func (w *walk) worthALeap(offsets uint64) bool {
	return offsets > 1 && offsets > leapBytes*uint64(len(w.chunk.copied))/uint64(max(w.chunk.size, 1))
}

// leap tries the furthest chunk first, and then bisects for the last that it can reach.
func (m *offsetMap) leap(ctx context.Context, w *walk, end uint64) error {
	end = min(end, w.next+m.reach(w))
	for at := end - 1; w.obstacle == noObstacle && w.next < end && w.worthALeap(end-w.next); at = w.next + (end-w.next)/2 {
		c, found, err := m.log.chunkAt(ctx, at)
		switch {
		case err != nil:
			return err
		case !found:
			end = at
		case m.canLeapTo(w, c):
			w.next, w.resume = c.first, c.first
			m.step(w, c)
		default:
			end = min(at, c.first)
		}
	}
	return nil
}

// canLeapTo reports whether only copies that the consumer has read lie between a walk and a chunk. Nothing
// else can lie there if the link sent as many messages as there are offsets.
func (m *offsetMap) canLeapTo(w *walk, c chunkSummary) bool {
	if c.lastID == 0 || c.siblingID > 0 || len(c.copied) == 0 || m.unread(c, w.limit) > c.copies(c.first, c.end) {
		return false
	}
	sent, known := m.sent.between(w.lastID, c.lastID)
	return known && sent == c.end-w.next || m.cleanUntil(w.next) >= c.first
}

// cleanUntil returns the end of the clean stretch that holds an offset, or else that offset.
func (m *offsetMap) cleanUntil(offset uint64) uint64 {
	for _, s := range m.clean {
		if s.from <= offset && offset < s.end {
			return s.end
		}
	}
	return offset
}

func (m *offsetMap) markClean(from, end uint64) {
	if from >= end {
		return
	}
	at := 0
	m.clean = slices.DeleteFunc(m.clean, func(s stretch) bool {
		touches := s.from <= end && from <= s.end
		if touches {
			from, end = min(from, s.from), max(end, s.end)
		} else if s.end < from {
			at++
		}
		return touches
	})
	if m.clean = slices.Insert(m.clean, at, stretch{from, end}); len(m.clean) > maxStretches {
		m.clean = slices.Delete(m.clean, 1, 2) // the first is the one that is stored
	}
}

// idSearch finds an id that a link had reached below an offset of its destination, from chunks that are visited backwards.
type idSearch struct {
	end     uint64
	whole   uint64 // the last id in a chunk that lies wholly below end
	partial uint64 // the link's messages below end in the chunk that reaches beyond it
}

func (s *idSearch) visit(c chunkSummary) (enough bool) {
	if c.end <= s.end {
		s.whole = max(s.whole, c.lastID)
	} else if c.siblingID == 0 {
		s.partial = c.copies(c.first, s.end)
	}
	return s.whole > 0
}

// id only rounds down, since each message has a higher id than the last.
func (s *idSearch) id() uint64 { return s.whole + s.partial }
