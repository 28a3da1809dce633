package qos

import (
	"slices"
	"time"
)

const (
	// minRound spans two ticks and many of a broker's batches.
	minRound = 200 * time.Millisecond
	// keptRounds is how long the best rate is remembered: a hiccup or a change of prefetch costs
	// fewer rounds than this, and a slower line is believed in two or three seconds.
	keptRounds = 10
	// maxPause bounds what silence adds to the window. A longer one is an outage, not a batch.
	maxPause = 250 * time.Millisecond
	// burstRounds of those kept may be too quick, because they made up for a hiccup.
	burstRounds = 2
)

// A round is the rate over at least one round trip, in messages a second.
type round struct {
	confirmed float64
	settled   float64       // confirmed or dropped
	idle      time.Duration // the longest silence between deliveries
	busy      bool          // work was waiting throughout, so the path set the rate, not the publishers

	bytesIn, bytesOut float64       // delivered and confirmed, a second
	confirmTime       time.Duration // the mean
	pace              float64       // bytes confirmed a second, over the time that each message was in flight
}

// A rateMeter finds the rate that the path can carry: the best of the recent rounds.
type rateMeter struct {
	rounds [keptRounds]round
	next   int
	peak   round
	usual  round    // the peak, but for bursts
	latest [2]round // busy or not
	// pause is the longest silence between confirms in a typical busy round.
	pause time.Duration
	// idle is the longest silence between deliveries in a typical round. A line with a queue has none.
	idle time.Duration

	confirmGaps, deliveryGaps gaps

	// The round in progress.
	start             time.Time
	deliveredAt       time.Time // the last delivery before it: deliveries are timed by themselves, since they do not end rounds
	confirms          int
	drops             int
	starved           bool
	bytesIn, bytesOut int64
	confirmTime       time.Duration // the sum
	passed            int64         // the sum of the bytes confirmed while each message was in flight

	// held is how many messages the link would hold if it had dropped none since the last tick.
	held int
}

func (m *rateMeter) onDelivery(now time.Time, size int) {
	m.held++
	if m.start.IsZero() {
		m.begin(now)
	}
	m.bytesIn += int64(size)
	m.deliveryGaps.observe(now)
}

func (m *rateMeter) onConfirm(now time.Time, size int, took time.Duration, passed int64) {
	m.held--
	if m.start.IsZero() {
		m.begin(now)
	}
	m.confirms++
	m.bytesOut += int64(size)
	m.confirmTime += took
	m.passed += passed
	m.confirmGaps.observe(now)
}

func (m *rateMeter) onTick(load Load) {
	held := load.InFlight + load.Waiting
	m.drops += max(m.held-held, 0)
	m.held = held
	if load.Waiting == 0 && load.Ready == 0 {
		m.starved = true
	}
}

func (m *rateMeter) begin(now time.Time) {
	m.start, m.confirms, m.drops, m.starved = now, 0, 0, false
	m.deliveredAt = m.deliveryGaps.last
	m.bytesIn, m.bytesOut, m.confirmTime, m.passed = 0, 0, 0, 0
}

// abandon forgets the round in progress, and the messages that a lost source took back.
func (m *rateMeter) abandon() { m.start, m.held = time.Time{}, 0 }

// endRound returns the round in progress and starts another, if it has lasted long enough.
func (m *rateMeter) endRound(now time.Time, rtt time.Duration) (round, bool) {
	elapsed := now.Sub(m.start)
	if m.start.IsZero() || elapsed < max(rtt, minRound) || m.confirms+m.drops == 0 {
		return round{}, false
	}
	r := round{
		confirmed: float64(m.confirms) / elapsed.Seconds(),
		settled:   float64(m.confirms+m.drops) / elapsed.Seconds(),
		idle:      m.deliveryGaps.longest,
		busy:      !m.starved,

		bytesIn:     float64(m.bytesIn) / max(m.deliveryGaps.last.Sub(m.deliveredAt), elapsed/2).Seconds(),
		bytesOut:    float64(m.bytesOut) / elapsed.Seconds(),
		confirmTime: m.confirmTime / time.Duration(max(m.confirms, 1)),
		pace:        float64(m.passed) / max(m.confirmTime, 1).Seconds(),
	}
	m.latest = [2]round{m.latest[1], r}
	m.idle = m.deliveryGaps.endRound()
	if pause := m.confirmGaps.endRound(); r.busy {
		m.pause += (min(pause, maxPause) - m.pause) / 2
	}
	// An idle source says nothing of the line, unless it beats what is known.
	if r.busy || r.settled > m.peak.settled {
		m.keep(r)
	}
	m.begin(now)
	return r, true
}

func (m *rateMeter) keep(r round) {
	m.rounds[m.next] = r
	m.next = (m.next + 1) % keptRounds
	var confirmed, settled [keptRounds]float64
	for i, r := range m.rounds {
		confirmed[i], settled[i] = r.confirmed, r.settled
	}
	slices.Sort(confirmed[:])
	slices.Sort(settled[:])
	const top = keptRounds - 1
	m.peak = round{confirmed: confirmed[top], settled: settled[top]}
	m.usual = round{confirmed: confirmed[top-burstRounds], settled: settled[top-burstRounds]}
	if settled[0] == 0 {
		m.usual = m.peak // the first rounds are slow, and would pass for usual
	}
}

// recent returns a low estimate of the confirm rate at present.
func (m *rateMeter) recent() float64 { return min(m.latest[0].confirmed, m.latest[1].confirmed) }

// busy reports whether work has lately been waiting all the time.
func (m *rateMeter) busy() bool { return m.latest[0].busy && m.latest[1].busy }

// gaps finds the longest silence between events that recurs from round to round.
type gaps struct {
	last              time.Time
	longest, previous time.Duration
}

func (g *gaps) observe(now time.Time) {
	if !g.last.IsZero() {
		g.longest = max(g.longest, now.Sub(g.last))
	}
	g.last = now
}

// endRound returns the shorter of the longest silences in this round and the one before, so that a
// single hiccup counts for nothing.
func (g *gaps) endRound() time.Duration {
	recurring := min(g.longest, g.previous)
	g.longest, g.previous = 0, g.longest
	return recurring
}
