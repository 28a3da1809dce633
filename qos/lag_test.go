package qos_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/qos"
)

// A queue is a simulated source that knows when each of its messages really arrived.
type queue struct {
	lag         *qos.Lag
	now         time.Time
	held, ready []time.Time
	unseen      bool
}

func newQueue() *queue {
	q := &queue{lag: qos.NewLag(epoch), now: epoch}
	q.lag.OnSample(epoch, 0)
	return q
}

func (q *queue) publish(n int) { q.ready = append(q.ready, slices.Repeat([]time.Time{q.now}, n)...) }

func (q *queue) deliver(n int) {
	for range min(n, len(q.ready)) {
		q.held, q.ready = append(q.held, q.ready[0]), q.ready[1:]
		q.lag.OnDelivery(q.now)
	}
}

func (q *queue) settle(n int) {
	for range min(n, len(q.held)) {
		q.held = q.held[1:]
		q.lag.OnSettle(q.now)
	}
}

func (q *queue) requeue() {
	q.held, q.ready = nil, slices.Concat(q.held, q.ready)
	q.lag.OnRequeue(q.now)
}

// run lets time pass, with a sample each second, and does something every 100 ms.
func (q *queue) run(d time.Duration, each func()) {
	for range d / (100 * ms) {
		q.now = q.now.Add(100 * ms)
		each()
		switch {
		case q.now.UnixMilli()%1000 != 0:
		case q.unseen:
			q.lag.OnUnseen(q.now)
		default:
			q.lag.OnSample(q.now, len(q.ready))
		}
	}
}

func (q *queue) wait(d time.Duration) { q.run(d, func() {}) }

func (q *queue) truth() time.Duration {
	switch {
	case len(q.held) > 0:
		return q.now.Sub(q.held[0])
	case len(q.ready) > 0:
		return q.now.Sub(q.ready[0])
	}
	return 0
}

func (q *queue) want(t rapid.TB, want, within time.Duration, wantKnown bool) {
	t.Helper()
	if got, known := q.lag.Read(q.now); (got-want).Abs() > within || known != wantKnown {
		t.Fatalf("lag %v (known: %v), want %v within %v (known: %v)", got, known, want, within, wantKnown)
	}
}

func TestLagIsZeroWhenIdleAndSmallWhenFlowing(t *testing.T) {
	q := newQueue()
	q.wait(time.Minute)
	q.want(t, 0, 0, true)
	q.run(time.Minute, func() {
		q.want(t, 0, 200*ms, true)
		q.settle(100)
		q.publish(100)
		q.deliver(100)
	})
}

func TestLagFollowsAnOutageAndFallsBack(t *testing.T) {
	q := newQueue()
	q.run(5*time.Minute, func() {
		q.publish(10)
		q.deliver(64 - len(q.held))
		q.want(t, q.truth(), time.Second, true)
	})
	if got := q.lag.Backlog(); got != 30000 {
		t.Errorf("backlog %d, want 30000", got)
	}
	q.run(time.Minute, func() {
		q.publish(10)
		q.deliver(100)
		q.settle(200)
		q.want(t, q.truth(), time.Second, true)
	})
	q.want(t, 0, 0, true)
}

func TestBacklogOlderThanTheProcessGivesALowerBound(t *testing.T) {
	q := &queue{lag: qos.NewLag(epoch), now: epoch}
	q.want(t, 0, 0, false)
	q.publish(100)
	q.wait(10 * time.Second)
	q.publish(1)
	q.wait(5 * time.Second)
	q.want(t, 15*time.Second, 0, false)
	q.deliver(100)
	q.settle(100)
	q.want(t, 5*time.Second, time.Second, true)
}

func TestLagKeepsRisingWhileTheSourceIsUnseen(t *testing.T) {
	q := newQueue()
	q.unseen = true
	q.run(time.Minute, func() { q.publish(10) })
	q.want(t, time.Minute, 0, false)
	q.unseen = false
	q.wait(time.Second)
	q.deliver(3000)
	q.settle(3000)
	q.want(t, q.truth(), time.Second, false)
	q.deliver(3000)
	q.settle(3000)
	q.want(t, 0, 0, true)
}

func TestTheSourceIsSeenAgainBeforeTheLagIsKnown(t *testing.T) {
	q := newQueue()
	q.unseen = true
	q.run(time.Minute, func() { q.publish(10) })
	if q.lag.Seen(q.now) {
		t.Error("the source is seen while every sample fails")
	}
	q.unseen = false
	q.wait(time.Second)
	if _, known := q.lag.Read(q.now); known || !q.lag.Seen(q.now) {
		t.Errorf("after a sample, the lag is known: %v, and the source is seen: %v", known, q.lag.Seen(q.now))
	}
}

func TestSamplesThatStopComingMeanUnseen(t *testing.T) {
	q := newQueue()
	q.now = q.now.Add(time.Minute)
	q.want(t, time.Minute, 0, false)
}

func TestShortSamplesDoNotWearTheLagDown(t *testing.T) {
	q := newQueue()
	q.run(time.Minute, func() { q.publish(10) })
	for range 50 {
		q.lag.OnSample(q.now, len(q.ready)-1000)
		q.wait(time.Second)
	}
	q.want(t, q.truth(), time.Second, true)
}

func TestMessagesOnALongWireAreNotTakenForGone(t *testing.T) {
	q := newQueue()
	q.run(time.Minute, func() { q.publish(100) })
	for range 20 {
		q.now = q.now.Add(time.Second)
		q.deliver(1000)
		q.settle(1000)
		q.lag.OnSample(q.now, len(q.ready)-900)
	}
	q.want(t, q.truth(), time.Second, true)
}

func TestSampleThatCountsAMessageTwiceLeavesNoLag(t *testing.T) {
	q := newQueue()
	q.publish(50)
	q.deliver(50)
	q.lag.OnSample(q.now, 50)
	q.settle(50)
	q.wait(time.Second)
	q.want(t, 0, 0, true)
}

func TestRemovedMessagesLeaveTheLag(t *testing.T) {
	for name, left := range map[string]int{"purge": 0, "expiry of the oldest": 1000} {
		t.Run(name, func(t *testing.T) {
			q := newQueue()
			q.run(time.Minute, func() { q.publish(10) })
			q.deliver(5)
			q.ready = q.ready[len(q.ready)-left:]
			q.wait(3 * time.Second)
			q.want(t, 63*time.Second, time.Second, true)
			q.settle(5)
			q.want(t, q.truth(), time.Second, true)
		})
	}
}

func TestRequeuedMessagesKeepTheirAgeUntilTheBrokerShowsThem(t *testing.T) {
	q := newQueue()
	q.publish(50)
	q.deliver(50)
	q.wait(time.Minute)
	q.requeue()
	for range 9 {
		q.now = q.now.Add(time.Second)
		q.lag.OnSample(q.now, 0)
		q.want(t, q.truth(), 0, true)
	}
	q.deliver(50)
	q.want(t, q.truth(), 0, true)
}

func TestRequeuedMessagesThatNeverReturnAreForgotten(t *testing.T) {
	q := newQueue()
	q.publish(50)
	q.deliver(50)
	q.requeue()
	q.ready = nil
	q.wait(20 * time.Second)
	q.want(t, 0, 0, true)
}

func TestOutageOfDaysTakesLittleMemory(t *testing.T) {
	const seconds = 7 * 24 * 3600
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, q := heap(), newQueue()
	for i := range seconds {
		q.now = q.now.Add(time.Second)
		q.lag.OnSample(q.now, i+1)
	}
	if grown := heap() - before; grown > mib {
		t.Errorf("the heap grew by %d KiB", grown/kib)
	}
	q.want(t, seconds*time.Second, time.Second, true)
	for range seconds / 2 {
		q.lag.OnDelivery(q.now)
		q.lag.OnSettle(q.now)
	}
	q.want(t, seconds/2*time.Second, 2*time.Second, true)
}

func TestLagIsWithinASampleOfTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, count := newQueue(), rapid.IntRange(1, 300)
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) { q.publish(count.Draw(t, "n")) },
			"deliver": func(t *rapid.T) { q.deliver(count.Draw(t, "n")) },
			"settle":  func(t *rapid.T) { q.settle(count.Draw(t, "n")) },
			"requeue": func(*rapid.T) { q.requeue() },
			"wait":    func(t *rapid.T) { q.wait(time.Duration(count.Draw(t, "n")) * 100 * ms) },
			"":        func(t *rapid.T) { q.want(t, q.truth(), 1100*ms, true) },
		})
	})
}

func TestLagStaysInBoundsWhateverItIsTold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lag, now, count := qos.NewLag(epoch), epoch, rapid.IntRange(0, 50)
		repeat := func(event func(time.Time)) func(*rapid.T) {
			return func(t *rapid.T) {
				for range count.Draw(t, "n") {
					event(now)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"sample":  func(t *rapid.T) { lag.OnSample(now, count.Draw(t, "ready")-1) },
			"wait":    func(t *rapid.T) { now = now.Add(time.Duration(count.Draw(t, "n")) * 100 * ms) },
			"unseen":  repeat(lag.OnUnseen),
			"deliver": repeat(lag.OnDelivery),
			"settle":  repeat(lag.OnSettle),
			"requeue": repeat(lag.OnRequeue),
			"": func(t *rapid.T) {
				if got, _ := lag.Read(now); got < 0 || got > now.Sub(epoch) || lag.Backlog() < 0 {
					t.Fatalf("lag %v and backlog %d after %v", got, lag.Backlog(), now.Sub(epoch))
				}
			},
		})
	})
}
