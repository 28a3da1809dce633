package engine

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// The model drives a pipeline through random orders of delivery, confirm, nack, return, refusal and
// disconnect, against brokers that check the promises at every step. A failure prints its seed.

// fate is what is wrong with a message, if anything.
type fate int

const (
	good fate = iota
	echo
	cyclic
	poison
	homeless
)

type numbered struct {
	n    int
	key  string
	fate fate
}

func (numbered) Size() int                               { return 100 }
func (m numbered) Route() Route                          { return Route{Key: m.key} }
func (numbered) Checksum() loopguard.Checksum            { return loopguard.Checksum{} }
func (numbered) Header(string) any                       { return nil }
func (numbered) Publishing() (message.Publishing, error) { return message.Publishing{}, nil }

type byFate struct{}

func (byFate) Inspect(m Message, _ Brokers) Verdict {
	switch m.(numbered).fate {
	case echo:
		return Verdict{Action: config.Drop, Reason: ReasonCycle}
	case cyclic:
		return Verdict{Action: config.Park, Reason: ReasonCycle}
	default:
		return Verdict{Edit: &Edit{Route: m.Route()}}
	}
}

// idlePublisher stands for a connection; the model plays the broker's part itself.
type idlePublisher struct{ Publisher }

func (idlePublisher) Blocked() string { return "" }
func (idlePublisher) Sent() int64     { return 0 }

// wire is one lane's connection.
type wire struct {
	unread  []Outgoing
	answers []Outcome // on their way back
	refused bool      // the broker has closed the channel
}

type world struct {
	t       *rapid.T
	now     time.Time
	spec    Spec
	traffic *traffic
	p       *pipeline

	all         []numbered
	ready       []numbered
	unacked     map[uint64]numbered
	redelivered map[int]bool
	tag         uint64
	held        int   // bytes delivered and not released
	returned    int64 // held when a feed ended, and still unacked
	forgotten   int64 // held when a feed ended, and acked early

	wires     map[*lane]*wire
	arrivals  []numbered // first copies
	unflagged map[int]int
	stored    map[int]bool
	parked    map[int]bool
	rejected  map[int]bool
	stamps    map[uint64]any // by tag
	audited   map[Fate]int64
	nacked    bool
	unbound   bool // the destination routes nothing yet
	early     bool // a good message was returned for that
}

func (*world) Broker() string                   { return "source" }
func (*world) Run(context.Context, Inbox) error { return nil }
func (*world) Want(int)                         {}
func (*world) Received() int64                  { return 0 }
func (w *world) Release(bytes int)              { w.held -= bytes }

// Settle checks promise 1 at the moment that the source forgets a message.
func (w *world) Settle(tag uint64, how Settlement) {
	if _, ok := w.unacked[tag]; !ok {
		w.t.Fatalf("tag %d is not outstanding: a broker would close the channel", tag)
	}
	for other, m := range w.unacked {
		if other != tag && (how != AckThrough || other > tag) {
			continue
		}
		delete(w.unacked, other)
		dropped := m.fate == echo || m.fate == homeless && w.spec.Link.OnUnroutable != config.Park
		if how == RejectOne {
			w.rejected[m.n] = true
		} else if w.spec.Link.AckMode == config.OnConfirm && !dropped && !w.stored[m.n] && !w.parked[m.n] {
			w.t.Fatalf("message %d was acked, but is neither stored nor parked", m.n)
		}
	}
}

func newWorld(t *rapid.T, ackMode config.AckMode) *world {
	link := config.Link{
		AckMode:          ackMode,
		Prefetch:         rapid.IntRange(1, 20).Draw(t, "window"),
		Lanes:            rapid.IntRange(1, 3).Draw(t, "lanes"),
		OnUnroutable:     rapid.SampledFrom([]config.Action{config.Drop, config.Park, config.Auto, config.Auto}).Draw(t, "on_unroutable"),
		OnRefused:        rapid.SampledFrom([]config.Action{config.Park, config.Reject}).Draw(t, "on_refused"),
		ReconnectDelay:   time.Second,
		StallTimeout:     time.Minute,
		MaxInflightBytes: 1 << 20,
		ForwardedAt:      rapid.Bool().Draw(t, "forwarded_at"),
		Audit:            config.AuditAll,
	}
	w := &world{
		t: t, now: time.Unix(0, 0),
		unacked: map[uint64]numbered{}, redelivered: map[int]bool{}, unflagged: map[int]int{},
		stored: map[int]bool{}, parked: map[int]bool{}, rejected: map[int]bool{},
	}
	fates := rapid.SampledFrom([]fate{good, good, good, good, good, good, echo, cyclic, poison, homeless})
	for n := range rapid.IntRange(1, 60).Draw(t, "messages") {
		w.all = append(w.all, numbered{n, fmt.Sprint(n % 4), fates.Draw(t, "fate")})
	}
	w.ready = slices.Clone(w.all)
	w.unbound = link.OnUnroutable == config.Auto && rapid.Bool().Draw(t, "binds late")
	log := NewLog(slog.New(slog.DiscardHandler), NewMeter(func(float64) {}))
	w.spec, w.traffic = Spec{Link: link, Inspector: byFate{}, Log: log}, newTraffic(w.now, link)
	w.stamps, w.audited = map[uint64]any{}, map[Fate]int64{}
	w.spec.Auditor = w.audit
	w.reopen()
	return w
}

// reopen is the loss of the source: all that is unacked is delivered again, to a new pipeline.
func (w *world) reopen() {
	if w.p != nil {
		for _, e := range w.p.heldEntries() {
			if _, kept := w.unacked[e.tag]; kept {
				w.returned++
			} else {
				w.forgotten++
			}
		}
		w.p.abandon(w.now)
	}
	for _, m := range w.unacked {
		w.ready, w.redelivered[m.n] = append(w.ready, m), true
	}
	slices.SortFunc(w.ready, func(a, b numbered) int { return a.n - b.n })
	clear(w.unacked)
	w.traffic.lag.OnRequeue(w.now)
	w.p, w.held, w.wires = newPipeline(w.spec, w.traffic, w), 0, map[*lane]*wire{}
	for _, l := range w.lanes() {
		w.connect(l)
	}
}

func (w *world) lanes() []*lane { return append(slices.Clone(w.p.lanes), w.p.parking) }

func (w *world) connect(l *lane) { l.publisher, w.wires[l] = idlePublisher{}, &wire{} }

func (w *world) deliver() {
	if len(w.ready) == 0 {
		return
	}
	m := w.ready[0]
	w.ready, w.tag, w.held = w.ready[1:], w.tag+1, w.held+m.Size()
	w.unacked[w.tag] = m
	w.p.deliver(w.now, Delivery{Message: m, Tag: w.tag, Redelivered: w.redelivered[m.n]})
}

func (w *world) send(l *lane) {
	batch := w.p.take(w.now, l, nil)
	for _, e := range batch {
		w.checkStamp(l, e)
		w.wires[l].unread = append(w.wires[l].unread, e.outgoing(w.now))
	}
	w.p.ackEarly(config.OnPublish, l, batch)
	if inflight, _ := w.p.load(); inflight > w.spec.Link.Prefetch {
		w.t.Fatalf("%d messages in flight exceed the window of %d", inflight, w.spec.Link.Prefetch)
	}
}

// checkStamp wants one time on all the copies of a delivery, and none on a message that is being parked.
func (w *world) checkStamp(l *lane, e *entry) {
	headers := slices.DeleteFunc(slices.Clone(e.edit.Headers), func(h Header) bool { return h.Name != ForwardedAtHeader })
	if !w.spec.Link.ForwardedAt || l == w.p.parking {
		if len(headers) > 0 {
			w.t.Fatalf("tag %d is stamped", e.tag)
		}
		return
	}
	if w.stamps[e.tag] == nil {
		w.stamps[e.tag] = w.now.UnixMilli()
	}
	if len(headers) != 1 || headers[0].Value != w.stamps[e.tag] {
		w.t.Fatalf("tag %d was first sent at %v, and has %v", e.tag, w.stamps[e.tag], headers)
	}
}

// audit checks that a record never runs ahead of what it says.
func (w *world) audit(r AuditRecord) {
	if m := r.Message.(numbered); r.Fate == Forwarded && !w.stored[m.n] || r.Fate == Parked && !w.parked[m.n] {
		w.t.Fatalf("message %d is recorded as %s, and is not", m.n, r.Fate)
	}
	w.audited[r.Fate]++
}

// receive lets the broker read one message. A nacked one may still have reached a queue.
func (w *world) receive(l *lane, nack, kept bool) {
	wire := w.wires[l]
	if len(wire.unread) == 0 || wire.refused {
		return
	}
	o := wire.unread[0]
	m, result := o.Message.(numbered), Confirmed
	wire.unread = wire.unread[1:]
	switch {
	case l != w.p.parking && m.fate == poison:
		wire.refused = true
		return
	case l != w.p.parking && m.fate == homeless:
		result = Returned
	case l != w.p.parking && w.unbound:
		w.early, result = true, Returned
	case nack:
		w.nacked, result = true, Nacked
		if kept && l != w.p.parking {
			w.count(m, o.Resent)
		}
	case l == w.p.parking:
		w.parked[m.n] = true
	default:
		w.count(m, o.Resent)
		if !w.stored[m.n] {
			w.stored[m.n], w.arrivals = true, append(w.arrivals, m)
		}
	}
	wire.answers = append(wire.answers, Outcome{Result: result})
}

// count checks promise 3.
func (w *world) count(m numbered, resent bool) {
	if !resent {
		if w.unflagged[m.n]++; w.unflagged[m.n] > 1 {
			w.t.Fatalf("two copies of message %d lack the resent flag", m.n)
		}
	}
}

// answer brings back up to n outcomes, and then the close of the channel, which overtakes the others.
func (w *world) answer(l *lane, n int) {
	wire := w.wires[l]
	n = min(n, len(wire.answers))
	w.p.onOutcomes(w.now, l, wire.answers[:n])
	wire.answers = wire.answers[n:]
	if wire.refused {
		w.p.onRefusal(w.now, l, &Refusal{})
		w.connect(l)
	}
}

func (w *world) tick(d time.Duration) {
	w.now = w.now.Add(d)
	w.p.probeBindings(w.now)
}

// settleDown stops the faults, and lets everything finish.
func (w *world) settleDown() {
	w.unbound = false
	for range 100 * len(w.all) {
		if w.p.held+len(w.ready) == 0 {
			return
		}
		w.tick(time.Second)
		w.deliver()
		for _, l := range w.lanes() {
			w.send(l)
			for range w.wires[l].unread {
				w.receive(l, false, false)
			}
			w.answer(l, unlimited)
		}
	}
}

// checkAccount compares the link's counts with each other, and with what the source has seen.
func (w *world) checkAccount() {
	c := w.spec.Log.meter.Counts()
	accounted := c.Forwarded + c.Returned + int64(w.p.held)
	for _, n := range slices.Concat(slices.Collect(maps.Values(c.Dropped)), slices.Collect(maps.Values(c.Parked))) {
		accounted += n
	}
	if c.Taken != int64(w.tag) || accounted != c.Taken {
		w.t.Fatalf("the source delivered %d, and the link holds %d and counts %+v", w.tag, w.p.held, c)
	}
	if a := w.audited; a[Forwarded] != c.Forwarded || a[Forwarded]+a[Dropped]+a[Parked] != c.Taken-c.Returned-int64(w.p.held) {
		w.t.Fatalf("the audit has %v, and the link counts %+v", a, c)
	}
	if unconfirmed := c.Dropped[string(ReasonUnconfirmed)]; c.Returned != w.returned || unconfirmed != w.forgotten {
		w.t.Fatalf("%d are counted as returned and %d as unconfirmed, want %d and %d", c.Returned, unconfirmed, w.returned, w.forgotten)
	}
}

func (w *world) checkEnd() {
	if len(w.ready)+len(w.unacked) > 0 || w.held != 0 || w.p.held != 0 || w.p.acks.head != nil {
		w.t.Fatalf("stuck with %d ready, %d unacked and %d bytes held", len(w.ready), len(w.unacked), w.held)
	}
	link := w.spec.Link
	for _, m := range w.all {
		got := [3]bool{w.stored[m.n], w.parked[m.n], w.rejected[m.n]}
		want := [3]bool{
			m.fate == good,
			m.fate == cyclic || m.fate == poison && link.OnRefused == config.Park || m.fate == homeless && link.OnUnroutable == config.Park,
			m.fate == poison && link.OnRefused == config.Reject,
		}
		if m.fate == homeless && link.OnUnroutable == config.Auto {
			want[1] = got[1] // by whether another message was routed meanwhile
		}
		if got != want {
			w.t.Fatalf("message %+v: stored, parked, rejected = %v, want %v", m, got, want)
		}
	}
	last := map[string]int{}
	for _, m := range w.arrivals { // promise 2
		line := m.key
		if link.Lanes == 1 {
			line = ""
		}
		if m.n < last[line] && !w.nacked && !w.early && !w.waited() {
			w.t.Fatalf("message %d first arrived after %d", m.n, last[line])
		}
		last[line] = m.n
	}
}

// waited reports whether good messages may have waited behind one that no binding ever came for.
func (w *world) waited() bool {
	return w.spec.Link.OnUnroutable == config.Auto && slices.ContainsFunc(w.all, func(m numbered) bool { return m.fate == homeless })
}

// play takes random steps, and then lets everything finish.
func (w *world) play() {
	t := w.t
	nacks := rapid.Bool().Draw(t, "nacks")
	for range rapid.IntRange(50, 600).Draw(t, "steps") {
		l := w.lanes()[rapid.IntRange(0, len(w.p.lanes)).Draw(t, "lane")]
		switch step := rapid.IntRange(0, 99).Draw(t, "step"); {
		case step < 25:
			w.deliver()
		case step < 45:
			w.send(l)
		case step < 70:
			w.receive(l, false, false)
		case step < 75:
			w.receive(l, nacks, step%2 == 0)
		case step < 88:
			w.answer(l, step%4)
		case step < 92:
			w.tick(300 * time.Millisecond)
			w.unbound = w.unbound && step > 88
		case step < 95:
			w.p.acks.ackOutOfOrder()
		case step < 99:
			w.p.onDisconnect(w.now, l)
			w.connect(l)
		default:
			w.reopen()
		}
		w.checkAccount()
	}
	w.settleDown()
	w.checkAccount()
}

func TestPromisesHoldInAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, config.OnConfirm)
		w.play()
		w.checkEnd()
	})
}

func TestEveryMessageIsAccountedForWithEarlyAcks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		newWorld(t, rapid.SampledFrom([]config.AckMode{config.OnPublish, config.NoAck}).Draw(t, "ack_mode")).play()
	})
}
