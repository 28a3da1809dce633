package management

import "time"

const (
	// quietBytes of an unchanging list are read in each period. Once a second, that takes about 2% of one of the broker's cores.
	// Length is the measure of cost because time would also count the WAN, and whatever else the broker is busy with.
	quietBytes   = 64 << 10
	maxQuietWait = 2 * time.Minute
	// countTime is the wait for each object that the totals count, since a broker copies them to count them.
	countTime = 200 * time.Microsecond

	// roundsAfterChange are made at the full pace, since changes come in runs.
	roundsAfterChange = 4
	// roundsAfterHint is two, since the first may fall between a queue's declaration and its binding.
	roundsAfterHint = 2
	// Where queues come and go that have nothing to do with the list, only so many changes of the totals in a row
	// are acted on, and then one in each hintWaits quiet waits.
	maxFalseHints, hintWaits = 4, 4
)

// pacer decides in which rounds a list is read.
type pacer struct {
	period time.Duration

	list   bodySummary
	readAt time.Time
	eager  int // rounds to go at the full pace

	totals     totals
	countedAt  time.Time
	hintsUntil time.Time // each hint that has led to no change moves this on
}

func (p *pacer) quietWait() time.Duration {
	return min(time.Duration(p.list.size)*p.period/quietBytes, maxQuietWait)
}

// isLong reports whether the list is worth leaving out of a round.
func (p *pacer) isLong() bool { return p.quietWait() > 2*p.period }

func (p *pacer) isDue(now time.Time) bool {
	return p.eager > 0 || !p.isLong() || now.Sub(p.readAt) >= p.quietWait()
}

func (p *pacer) wantsTotals(now time.Time) bool {
	return p.isLong() && now.Sub(p.countedAt) >= time.Duration(p.totals.Queues+p.totals.Exchanges)*countTime
}

func (p *pacer) noteTotals(now time.Time, t totals) {
	price := hintWaits * p.quietWait()
	if p.hintsUntil.Before(now) {
		p.hintsUntil = now
	}
	if t != p.totals && !p.countedAt.IsZero() && p.hintsUntil.Sub(now) <= (maxFalseHints-1)*price {
		p.eager, p.hintsUntil = max(p.eager, roundsAfterHint), p.hintsUntil.Add(price)
	}
	p.totals, p.countedAt = t, now
}

// noteList takes in a round's longest reply. A failure counts as a change, so that the recovery is seen at once.
func (p *pacer) noteList(now time.Time, list bodySummary, failed bool) {
	if p.readAt, p.eager = now, max(p.eager-1, 0); failed || list != p.list {
		p.list, p.eager, p.hintsUntil = list, roundsAfterChange, time.Time{}
	}
}
