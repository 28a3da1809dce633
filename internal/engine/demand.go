package engine

import (
	"context"
	"math/bits"
	"time"
)

const (
	// minRound is little to take from the source's own consumers, and enough to measure the destination's.
	minRound = 16
	// The destination is looked at often while messages move, and less and less often once they do not.
	eagerLook = 100 * time.Millisecond
	idleLook  = time.Second
)

// Demand is the destination of a link that moves messages only on demand.
type Demand interface {
	// Look reports whether the destination has consumers with nothing to do.
	Look(ctx context.Context) (wanted bool, err error)
	// Close ends the connections that Look has opened. A later Look opens them again.
	Close()
}

// ration bounds what is taken from the source between two looks at the destination. A consumer that is
// busy with its last message looks like an idle one, and must not draw the whole backlog after it.
type ration struct {
	wanted    bool
	err       error
	appetite  int   // the most that the consumers have lately got through between two looks
	left      int   // deliveries until the next look
	forwarded int64 // at the last look
}

// onLook starts a round. Held messages have yet to reach the destination, so they count toward it.
func (r *ration) onLook(wanted bool, forwarded int64, held int) {
	r.appetite = r.appetite * 3 / 4
	if wanted {
		r.appetite = max(r.appetite, int(forwarded-r.forwarded))
	}
	r.wanted, r.forwarded, r.left = wanted, forwarded, r.round()-held
}

// round leaves room to grow, since the next one is judged by how much of this one is consumed.
func (r *ration) round() int { return max(minRound, 3*r.appetite) }

// prefetch is the most that the source may send ahead, and so the most by which a round is overshot.
// It is a power of two, because each change costs the source a new consumer.
func (r *ration) prefetch() int {
	if !r.wanted || r.left <= 0 {
		return 0
	}
	return 1 << (bits.Len(uint(r.round()-1)) - 1)
}

// unwanted reports whether the source's messages are waiting for nobody.
func (s *session) unwanted() bool { return s != nil && s.ration != nil && !s.ration.wanted }

func (s *session) followDemand(ctx context.Context, demand Demand) {
	defer demand.Close()
	for pause := eagerLook; ; pause = min(pause+pause/2, idleLook) {
		// Only what was forwarded before the look can have been seen by it.
		forwarded := s.meter.forwarded.Load()
		wanted, err := demand.Look(ctx)
		if ctx.Err() != nil {
			return
		}
		s.owner.update(func(time.Time) {
			s.ration.err = err
			s.ration.onLook(wanted, forwarded, s.held+int(s.meter.forwarded.Load()-forwarded))
		})
		due, drawn := time.After(pause), s.drawn
		for waiting := true; waiting; {
			select {
			case <-drawn:
				due, drawn, pause = time.After(eagerLook), nil, eagerLook*2/3
			case <-due:
				waiting = false
			case <-ctx.Done():
				return
			}
		}
	}
}

// draw counts a delivery against the round.
func (s *session) draw() {
	if s.ration.left--; s.ration.left == 0 {
		s.regulate()
	}
	s.drawn.Send()
}
