package qos

import (
	"cmp"
	"math"
	"time"
)

const (
	// firstWindow is chosen before any size is known: 16 MiB if messages turn out to be 256 KiB.
	firstWindow = 64
	// minWindow keeps a slow line busy when a round holds too few messages to give a rate.
	minWindow = 16
	// minFullWindow replaces it on a full line, whose rate is known: 16 large messages are a long queue.
	minFullWindow = 4
	// repairTrips are added on a lossy line. A lost packet holds up all later confirms for one round
	// trip, and for two if it is lost again or other connections of a session must wait for it.
	repairTrips = 2
	// brokerSlack is time in flight on top of two round trips. Brokers work in batches, so with no
	// delay the best window is far above rate x round trip.
	brokerSlack = 50 * time.Millisecond
	// boostGain multiplies a window that was full and met no queue. Doubling would take nine round
	// trips to fill a fast line of 300 ms; this takes four.
	boostGain = 4
	// maxPrefetchGain bounds a boost of the prefetch, since a shaper may let a short burst pass at any rate.
	maxPrefetchGain = 16
	// boostRounds is how long a boost stands: time enough to measure the rate that it brings.
	boostRounds = 3
)

// Limits bound a Window.
type Limits struct {
	// Fixed is the window that the operator chose, or 0 to have it measured.
	Fixed int
	// Max bounds a measured window. 0 means the most that AMQP can ask for.
	Max int
	// MaxBytes bounds either kind of window, by the size of recent messages. 0 means no bound.
	MaxBytes int64
}

// Load says where a link's messages are at one moment.
type Load struct {
	InFlight int      // sent and not confirmed
	Waiting  int      // held and not yet sent
	Ready    int      // at the source, by the last sample
	Line     LineSign // what the connection across the long line has lately shown
}

// A Ticket stays with a message from its send to its confirm.
type Ticket struct {
	sentAt time.Time
	seq    uint64
	// filled is the number in flight, if this message found the window nearly full, and else 0.
	filled         int
	confirmedBytes int64 // the window's count at the send
}

// SentAt returns when the message was sent.
func (t Ticket) SentAt() time.Time { return t.sentAt }

// A Window keeps about twice the product of a path's rate and round trip in flight: less while the
// line's bandwidth is the limit, and more while the line loses packets. The round trip is the source's
// plus the destination's, so the long line may be on either side.
type Window struct {
	limits   Limits
	rate     rateMeter
	source   sourceRTT
	confirm  confirmRTT
	sizes    sizeMeter
	prefetch prefetchSteps
	line     fullLine
	sign     LineSign

	boost     int // a floor under the window while the rate catches up with it
	boostLeft int // rounds until the boost lapses
	target    int
	byteBound bool
	inFlight  int
	sent      uint64

	confirmedBytes int64
}

// NewWindow returns a window that knows nothing of its path yet.
func NewWindow(limits Limits) *Window {
	if limits.Max <= 0 {
		limits.Max = math.MaxUint16
	}
	if limits.MaxBytes <= 0 {
		limits.MaxBytes = math.MaxInt64
	}
	w := &Window{limits: limits, boost: firstWindow, boostLeft: boostRounds}
	w.prefetch.count = cmp.Or(limits.Fixed, min(firstWindow, limits.Max))
	w.target = w.prefetch.count
	return w
}

// Size returns how many messages may be sent and unconfirmed now. It is [Window.Target], except for
// a moment every few seconds, in which a busy line is left to drain so that it can be measured.
func (w *Window) Size() int {
	if probe := w.confirm.probeWindow; probe > 0 && w.limits.Fixed == 0 {
		return min(probe, w.target)
	}
	return w.target
}

// Target returns the window that suits the path.
func (w *Window) Target() int { return w.target }

// Prefetch returns how many unacknowledged messages the source should allow. It moves in coarse steps.
func (w *Window) Prefetch() int { return w.prefetch.count }

// RTT returns the round trip of the whole path, without the time spent in queues.
func (w *Window) RTT() time.Duration { return w.source.min + w.confirm.min }

// SetMaxBytes replaces Limits.MaxBytes, for a window whose memory is shared with others.
func (w *Window) SetMaxBytes(now time.Time, bytes int64) {
	if bytes > 0 && bytes != w.limits.MaxBytes {
		w.limits.MaxBytes = bytes
		w.resize(now)
	}
}

// LimitedByBytes reports whether the window would be larger but for Limits.MaxBytes.
func (w *Window) LimitedByBytes() bool { return w.byteBound }

// LineFull reports whether the line's bandwidth was the limit when messages last waited. The window then
// keeps the line's queue under one round trip, or at 50 ms on a short line.
func (w *Window) LineFull() bool {
	return w.RTT() >= shortestLine && (w.sign == LineQueued || w.sign == LineUnseen && w.line.full())
}

// Pulling reports whether the longer part of the round trip is on the source's side.
func (w *Window) Pulling() bool { return w.source.min > w.confirm.min }

// OnSourceCall reports the duration of a call to the source. The call should not share a connection
// with the deliveries, or it would wait behind them.
func (w *Window) OnSourceCall(now time.Time, d time.Duration) {
	// With a backlog the whole prefetch is on its way, and a call that waited behind it would take
	// as long as it does. Without one, only a call much quicker than that cannot have waited.
	unqueued := timeFor(w.prefetch.count, w.rate.peak.settled) / 4
	if w.rate.busy() {
		unqueued *= 3
	}
	// The time that one message takes to arrive is no sign of an idle line.
	idle := max(w.rate.idle-timeFor(1, w.rate.peak.settled), 0)
	if w.LineFull() && w.Pulling() {
		unqueued, idle = 0, 0 // the queue is known to stand, and is too short to tell from distance
	}
	w.source.observe(d, unqueued, idle)
	w.resize(now)
}

// OnDelivery reports a message from the source, whether or not it will be sent.
func (w *Window) OnDelivery(now time.Time, size int) {
	w.rate.onDelivery(now, size)
	if w.sizes.observe(size, w.limits.MaxBytes) {
		w.resize(now)
	}
}

// OnSend reports a message sent to the destination.
func (w *Window) OnSend(now time.Time) Ticket {
	w.sent++
	w.inFlight++
	w.confirm.onSend(w.sent)
	t := Ticket{sentAt: now, seq: w.sent, confirmedBytes: w.confirmedBytes}
	if 4*w.inFlight >= 3*w.target {
		t.filled = w.inFlight
	}
	return t
}

// OnConfirm reports that the destination has confirmed a message.
func (w *Window) OnConfirm(now time.Time, t Ticket, size int) {
	w.inFlight = max(w.inFlight-1, 0)
	took := now.Sub(t.sentAt)
	// The first confirms define the round trip, so they cannot also show that there was no queue.
	if t.filled*boostGain > w.target && t.seq > minWindow && took <= w.confirm.min*5/4 {
		w.boostTo(now, t.filled*boostGain)
	}
	w.confirm.observe(now, took, t.seq, w.sent)
	w.confirmedBytes += int64(size)
	w.rate.onConfirm(now, size, took, w.confirmedBytes-t.confirmedBytes)
	w.endRound(now)
}

// OnTick reports the link's load: every 100 ms while there is work, and else every second.
func (w *Window) OnTick(now time.Time, load Load) {
	w.inFlight, w.sign = load.InFlight, load.Line
	w.rate.onTick(load)
	if load.InFlight == 0 {
		// A link that drops all it receives has no confirms to end its rounds.
		w.endRound(now)
	}
	w.resize(now)
}

// OnReconnect reports that what was in flight will not be confirmed. What is known of the path stays.
func (w *Window) OnReconnect(time.Time) {
	w.inFlight = 0
	w.rate.abandon()
	w.confirm.abandon()
}

// endRound acts on the round of measurement, if it is over.
func (w *Window) endRound(now time.Time) {
	r, ok := w.rate.endRound(now, w.RTT())
	if !ok {
		return
	}
	if r.busy {
		if w.boostLeft--; w.boostLeft <= 0 {
			w.boost = 0
		}
	}
	if r.busy && w.sign == LineUnseen {
		w.line.observe(w.lineRound(r))
	}
	// Across a long line from the source, the prefetch is the window. If most of it is settled in
	// each round trip, it met no queue.
	if w.Pulling() && 3*countIn(w.RTT(), r.settled) >= 2*w.prefetch.count {
		// The share of the round trip in which it arrives tells how much more the line can take.
		busy := max(w.RTT()-r.idle, w.RTT()/maxPrefetchGain, 1)
		w.boostTo(now, w.prefetch.count*max(int(w.RTT()/busy), 2))
	}
	// On a lossy line a probe would time a repair, and idle the line for as long. A fixed window does
	// not dip, so behind a backlog a probe would time its own queue.
	if r.confirmed > 0 && w.sign != LineLossy && (w.limits.Fixed == 0 || !r.busy) {
		w.confirm.maybeProbe(now, w.rate.recent(), w.horizon(), w.sent)
	}
	w.resize(now)
}

// lineRound returns what a busy round shows of the line.
func (w *Window) lineRound(r round) lineRound {
	shown, queue := lineRound{rate: r.bytesOut, pace: r.pace, span: r.confirmTime}, r.confirmTime-w.confirm.min
	if w.Pulling() {
		// All of the prefetch that the link does not hold is on the line.
		shown.rate, shown.pace, shown.span = r.bytesIn, r.bytesIn, max(w.RTT(), minRound)
		queue = timeFor(w.prefetch.count-w.rate.held, r.settled) - w.source.min
	}
	shown.queued = queue > w.shortQueue()/4
	// Confirms that come in bursts have waited for a repair or a batch, which a short queue would not cover.
	shown.smooth = w.rate.pause-timeFor(1, w.rate.peak.confirmed) < w.shortQueue()
	// On a line, a round is ahead of the pace or behind it by one such burst at most.
	ahead := math.Abs(shown.rate-shown.pace) * max(w.RTT(), minRound).Seconds()
	shown.smooth = shown.smooth && ahead <= shown.pace*(w.rate.pause+steadyJitter).Seconds()
	return shown
}

func (w *Window) boostTo(now time.Time, size int) {
	if w.LineFull() {
		return // a short queue runs dry now and then, and a boost would flood it
	}
	w.boost, w.boostLeft = max(w.boost, size), boostRounds
	w.resize(now)
}

// horizon is how much time's worth of messages to keep in flight.
func (w *Window) horizon() time.Duration {
	trips := 2
	switch {
	case w.LineFull():
		return w.RTT() + max(w.shortQueue(), w.rate.pause*5/4)
	case w.sign == LineLossy:
		trips += repairTrips
	}
	return time.Duration(trips)*w.RTT() + brokerSlack + w.rate.pause
}

// shortQueue is the queue to keep on a full line. With less, a wider line would take long to show.
func (w *Window) shortQueue() time.Duration { return max(w.RTT()*2/3, brokerSlack) }

// upperLimit is the highest that the operator lets the window go.
func (w *Window) upperLimit() int {
	if w.limits.Fixed > 0 {
		return w.limits.Fixed
	}
	return w.limits.Max
}

func (w *Window) resize(now time.Time) {
	fits := w.sizes.fitting(w.limits.MaxBytes)
	send, hold := w.limits.Fixed, w.limits.Fixed
	if w.limits.Fixed == 0 {
		// Messages that are dropped take no room on the line, but they do in the prefetch.
		rate, least, inHand := w.rate.peak, max(w.boost, minWindow), time.Duration(0)
		if w.LineFull() {
			rate, least = w.rate.usual, minFullWindow
			if w.Pulling() { // what waits for a busy destination is not on the line
				inHand = max(min(w.rate.latest[0].confirmTime, w.rate.latest[1].confirmTime)-w.confirm.min, 0)
			}
		}
		send = max(countIn(w.horizon(), rate.confirmed), least)
		hold = max(countIn(w.horizon()+inHand, rate.settled), send)
	}
	w.target, w.byteBound = min(send, w.upperLimit(), fits), fits < min(send, w.upperLimit())
	if w.LineFull() && w.Pulling() {
		w.prefetch.trim(now, hold, w.upperLimit(), fits)
	} else {
		w.prefetch.follow(now, hold, w.upperLimit(), fits, w.RTT())
	}
}

// countIn returns how many messages pass in d, at a rate per second.
func countIn(d time.Duration, rate float64) int {
	return int(min(math.Ceil(d.Seconds()*rate), math.MaxInt32/boostGain))
}

// timeFor returns how long n messages take at a rate per second, or 0 if the rate is unknown.
func timeFor(n int, rate float64) time.Duration {
	if rate <= 0 {
		return 0
	}
	return time.Duration(min(float64(n)/rate, time.Hour.Seconds()) * float64(time.Second))
}
