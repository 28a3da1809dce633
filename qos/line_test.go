package qos_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/qos"
)

const (
	ms  = time.Millisecond
	kib = 1 << 10
	mib = 1 << 20
	// mbit is a megabit a second, in bytes a second.
	mbit = 1e6 / 8
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type parcel struct {
	size   int
	due    time.Time
	ticket qos.Ticket
}

// A leg is one way through a simulated path: a queue without limit, a bottleneck, then a delay.
type leg struct {
	delay    time.Duration
	rate     float64       // bytes a second; 0 is no limit
	batch    time.Duration // parcels come out only this often
	jitter   float64       // how far the rate strays, as a share, from one 50 ms to the next
	loss     float64       // the share of parcels that are lost, each time that they are sent
	repair   time.Duration // what a loss adds to the delay of its parcel, and so of all behind it
	stopped  bool
	queue    []parcel
	flying   []parcel
	credit   float64
	stray    float64
	released time.Time
}

// step advances the leg by a millisecond and returns what comes out.
func (l *leg) step(now time.Time, random *rand.Rand) []parcel {
	if l.stopped {
		return nil
	}
	if now.UnixMilli()%50 == 0 {
		l.stray = l.jitter * (2*random.Float64() - 1)
	}
	l.credit += l.rate * (1 + l.stray) / 1000
	for len(l.queue) > 0 && (l.rate == 0 || l.credit >= float64(l.queue[0].size)) {
		p := l.queue[0]
		p.due = now.Add(l.delay)
		for l.loss > 0 && random.Float64() < l.loss {
			p.due = p.due.Add(l.repair)
		}
		l.credit -= float64(p.size)
		l.queue, l.flying = l.queue[1:], append(l.flying, p)
	}
	if len(l.queue) == 0 {
		l.credit = 0
	}
	if now.Sub(l.released) < l.batch {
		return nil
	}
	n := 0
	for n < len(l.flying) && !l.flying[n].due.After(now) {
		n++
	}
	out := l.flying[:n]
	if l.flying = l.flying[n:]; n > 0 {
		l.released = now
	}
	return out
}

// wait is how long a parcel of another link would stand in the queue.
func (l *leg) wait() time.Duration {
	if l.rate == 0 || len(l.queue) == 0 {
		return 0
	}
	return time.Duration(float64(len(l.queue)*l.queue[0].size) / l.rate * float64(time.Second))
}

// A link drives a Window as the engine does, between a simulated source and destination.
type link struct {
	window *qos.Window
	now    time.Time
	random *rand.Rand

	deliveries, acks, confirms leg

	pull        bool    // the long line is on the source's side
	sharedQueue bool    // calls to the source wait behind deliveries
	size        int     // of a message
	publishRate float64 // a second; the source starts with ready messages
	sendRate    float64 // a rate limit, a second; 0 is none
	dropShare   float64
	sign        qos.LineSign // what the connection shows

	ready      float64
	sampled    int
	prefetch   int
	credit     int
	switchAt   time.Time // when the new consumer starts; zero if none is due
	orphans    int       // deliveries to former consumers, whose acks bring no credit
	waiting    []parcel
	inFlight   int
	sendTokens float64

	settled, steps, unackedBytes int
}

// newLink returns a link with an endless backlog, across a line of the given round trip and rate.
func newLink(pull bool, rtt time.Duration, rate float64, size int) *link {
	l := &link{now: epoch, random: rand.New(rand.NewPCG(1, 2)), pull: pull, size: size, ready: 1e12}
	l.limit(qos.Limits{Max: 30000, MaxBytes: 64 * mib})
	l.setLine(rtt, rate)
	return l
}

func (l *link) limit(limits qos.Limits) {
	l.window = qos.NewWindow(limits)
	l.prefetch = l.window.Prefetch()
	l.credit = l.prefetch
}

func (l *link) setLine(rtt time.Duration, rate float64) {
	if l.pull {
		l.deliveries.delay, l.acks.delay, l.deliveries.rate = rtt/2, rtt/2, rate
	} else {
		l.confirms.delay, l.confirms.rate = rtt, rate
	}
}

// long returns the leg on which messages cross the long line.
func (l *link) long() *leg {
	if l.pull {
		return &l.deliveries
	}
	return &l.confirms
}

// effective is what bounds the messages on the long line.
func (l *link) effective() int {
	if l.pull {
		return l.prefetch
	}
	return l.window.Target()
}

// A stretch is what happened during one run.
type stretch struct {
	rate              float64 // messages settled a second
	least, most       int     // of the effective window
	steps             int     // changes of prefetch
	peakBytes         int     // unacknowledged at the source
	worstWait, maxRTT time.Duration
	queue             time.Duration // the 95th percentile of the wait on the long line
	full              time.Duration // for which the window took the line to be full
}

func (l *link) run(d time.Duration) stretch {
	s := stretch{least: l.effective()}
	settled, steps := l.settled, l.steps
	var waits []time.Duration
	for end := l.now.Add(d); l.now.Before(end); l.now = l.now.Add(ms) {
		l.tick()
		l.deliver()
		l.send()
		l.confirm()
		l.resize()
		s.least, s.most = min(s.least, l.effective()), max(s.most, l.effective())
		s.peakBytes, s.maxRTT = max(s.peakBytes, l.unackedBytes), max(s.maxRTT, l.window.RTT())
		if l.now.UnixMilli()%10 == 0 {
			waits = append(waits, l.long().wait())
		}
		if l.window.LineFull() {
			s.full += ms
		}
		if len(l.waiting) > 0 {
			s.worstWait = max(s.worstWait, l.now.Sub(l.waiting[0].due))
		}
	}
	s.rate, s.steps = float64(l.settled-settled)/d.Seconds(), l.steps-steps
	slices.Sort(waits)
	s.queue = waits[len(waits)*95/100]
	return s
}

func (l *link) sourceTrip() time.Duration { return l.deliveries.delay + l.acks.delay + ms/2 }

func (l *link) tick() {
	if l.now.UnixMilli()%1000 == 0 {
		call := l.sourceTrip()
		if l.sharedQueue {
			call += l.deliveries.wait()
		}
		l.sampled = int(l.ready)
		l.window.OnSourceCall(l.now, call)
	}
	if l.now.UnixMilli()%100 == 0 {
		l.window.OnTick(l.now, qos.Load{InFlight: l.inFlight, Waiting: len(l.waiting), Ready: l.sampled, Line: l.sign})
	}
}

func (l *link) deliver() {
	l.ready += l.publishRate / 1000
	for _, ack := range l.acks.step(l.now, l.random) {
		l.unackedBytes -= ack.size
		if l.orphans > 0 {
			l.orphans--
		} else if l.switchAt.IsZero() {
			l.credit++
		}
	}
	for ; l.credit > 0 && l.ready >= 1; l.credit, l.ready = l.credit-1, l.ready-1 {
		l.deliveries.queue = append(l.deliveries.queue, parcel{size: l.size})
		l.unackedBytes += l.size
	}
	for _, p := range l.deliveries.step(l.now, l.random) {
		l.window.OnDelivery(l.now, p.size)
		if l.random.Float64() < l.dropShare {
			l.settle(p)
		} else {
			l.waiting = append(l.waiting, p)
		}
	}
}

func (l *link) send() {
	l.sendTokens = min(l.sendTokens+l.sendRate/1000, l.sendRate/20+1)
	for len(l.waiting) > 0 && l.inFlight < l.window.Size() && (l.sendRate == 0 || l.sendTokens >= 1) {
		p := l.waiting[0]
		p.ticket = l.window.OnSend(l.now)
		l.waiting, l.confirms.queue = l.waiting[1:], append(l.confirms.queue, p)
		l.inFlight++
		if l.sendRate > 0 {
			l.sendTokens--
		}
	}
}

func (l *link) confirm() {
	for _, p := range l.confirms.step(l.now, l.random) {
		l.inFlight--
		l.window.OnConfirm(l.now.Add(ms/2), p.ticket, p.size)
		l.settle(p)
	}
}

func (l *link) settle(p parcel) {
	l.settled++
	l.acks.queue = append(l.acks.queue, p)
}

// resize changes consumer: the old one gets no more credit, and after three round trips the new one
// brings a whole prefetch on top of what is held.
func (l *link) resize() {
	switch {
	case l.switchAt.IsZero() && l.window.Prefetch() != l.prefetch:
		l.switchAt = l.now.Add(3 * l.sourceTrip())
	case !l.switchAt.IsZero() && !l.now.Before(l.switchAt) && len(l.deliveries.queue) == 0:
		l.orphans = len(l.deliveries.flying) + len(l.waiting) + l.inFlight + len(l.acks.queue) + len(l.acks.flying)
		l.prefetch, l.switchAt = l.window.Prefetch(), time.Time{}
		l.credit = l.prefetch
		l.steps++
	}
}
