package control

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func TestFullLooksThinOutOnlyAfterQuietAndNeverBeyondThePeriod(t *testing.T) {
	for stallTimeout, period := range map[time.Duration]int{time.Hour: 6, 30 * time.Second: 6, 10 * time.Second: 3, time.Second: 1} {
		s := newIdleSchedule(stallTimeout)
		for s.phase = 0; s.phase < s.period; s.phase += 100 * time.Millisecond {
			last, late := 0, 0
			for i := range 100 {
				jitter := time.Duration(i%3) * 50 * time.Millisecond
				if s.full(time.Unix(int64(i), 0).Add(jitter), i > 0) {
					if last = i; i >= 40 {
						late++
					}
				} else if i < 10 || i-last >= period {
					t.Fatalf("stall_timeout %v, phase %v: look %d is not full, and the last full one was %d", stallTimeout, s.phase, i, last)
				}
			}
			if late != 60/period {
				t.Fatalf("stall_timeout %v, phase %v: %d full looks in a minute", stallTimeout, s.phase, late)
			}
		}
	}
}

// idler is a replica whose source is a count that the test sets.
type idler struct {
	*replica
	feed      FeedState
	source    engine.Sample
	consumers int
	probes    int
}

func newIdler(t *testing.T, keys string) *idler {
	t.Helper()
	r := &idler{replica: newReplica(t, newBroker(t), keys), feed: FeedStarved, consumers: 1}
	r.watcher.feed, r.watcher.idle.phase = func() FeedState { return r.feed }, 0
	return r
}

func (r *idler) look(n int) (sample engine.Sample) {
	r.t.Helper()
	for range n {
		r.clock = r.clock.Add(SamplePeriod)
		var err error
		sample, err = r.watcher.look(r.t.Context(), func(context.Context, *amqp091.Conn) (engine.Sample, error) {
			r.probes++
			r.NoteConsumers(r.consumers)
			return r.source, nil
		})
		must(r.t, err)
	}
	return sample
}

// rest looks until the link is idle, and has just made a full look.
func (r *idler) rest() {
	r.t.Helper()
	r.look(30)
	for due := r.watcher.idle.due; r.watcher.idle.due.Equal(due); {
		r.look(1)
	}
}

// callsInAMinute counts the looks at each object.
func (r *idler) callsInAMinute() map[string]int {
	count := func(sign int, into map[string]int) {
		into["source"] += sign * r.probes
		for _, call := range append(r.broker.Calls("queue.declare-passive"), r.broker.Calls("exchange.declare-passive")...) {
			into[call.Name] += sign
		}
	}
	calls := map[string]int{}
	count(-1, calls)
	r.look(60)
	count(1, calls)
	maps.DeleteFunc(calls, func(_ string, n int) bool { return n == 0 })
	return calls
}

func TestLinkAsksEachSecondOnlyForWhatItWouldNotHearOf(t *testing.T) {
	for name, c := range map[string]struct {
		keys                  string
		prepare               func(*idler)
		source, parked, pause int
	}{
		"idle":               {"", func(*idler) {}, 10, 10, 10},
		"moving messages":    {"", func(r *idler) { r.feed = FeedActive }, 60, 30, 60},
		"with a backlog":     {"", func(r *idler) { r.source.Ready = 1 }, 60, 30, 60},
		"sharing its source": {"", func(r *idler) { r.feed = FeedQuiet }, 60, 10, 10},
		"with one parked":    {"", func(r *idler) { r.broker.Send(ParkedQueue("l"), 1) }, 10, 60, 10},
		"having just parked": {"", func(r *idler) { r.rest(); r.parked.pending.Add(1) }, 10, 30, 10},
		"under expires":      {"", func(r *idler) { r.broker.Delete(ParkedQueue("l")); r.broker.Delete(PauseQueue("l")) }, 10, 30, 60},
		"with no lease":      {", ordered: false", func(*idler) {}, 10, 10, 60},
		"standby":            {"", func(r *idler) { r.feed = FeedActive; r.standby.Store(true) }, 60, 10, 10},
		"standby of nobody":  {"", func(r *idler) { r.feed, r.consumers = FeedActive, 0; r.standby.Store(true) }, 60, 30, 60},
	} {
		t.Run(name, func(t *testing.T) {
			r := newIdler(t, queueLink+c.keys)
			r.look(3)
			c.prepare(r)
			r.rest()
			want := map[string]int{"source": c.source, ParkedQueue("l"): c.parked, PauseQueue("l"): c.pause, UnpausedMarker("l"): c.pause}
			if r.Layout.Active {
				want[ActiveQueue("l")] = 10
			}
			if got := r.callsInAMinute(); !maps.Equal(got, want) {
				t.Errorf("calls in a minute: %v, want %v", got, want)
			}
			r.wantSaid()
		})
	}
}

func TestIdleLinkFindsAnUnannouncedPauseInTime(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(*idler)
		looks  int
	}{
		"nothing happens":        {func(*idler) {}, 6},
		"a message arrives":      {func(r *idler) { r.feed = FeedActive }, 1},
		"it is asked to look":    {func(r *idler) { r.SampleNow() }, 1},
		"its connection is lost": {func(r *idler) { r.watcher.lastConn.Close() }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newIdler(t, queueLink)
			r.rest()
			r.broker.Send(PauseQueue("l"), 1)
			c.happen(r)
			if sample := r.look(c.looks - 1); c.looks > 1 && !sample.Inferred {
				t.Errorf("the link was not idle: %+v", sample)
			}
			for range 20 {
				if sample := r.look(1); !sample.Paused || sample.Inferred {
					t.Fatalf("got %+v, want a paused link that measures its source", sample)
				}
			}
		})
	}
}

func TestIdleStandbyLooksForAPauseAsSoonAsTheHolderGoes(t *testing.T) {
	r := newIdler(t, queueLink)
	r.feed = FeedActive
	r.standby.Store(true)
	r.rest()
	r.broker.Send(PauseQueue("l"), 1)
	r.consumers = 0
	if r.look(1); len(r.sampleNow) == 0 || !r.look(1).Paused {
		t.Error("it could take over without knowing of the pause")
	}
}

func TestPauseNudgesTheHolderOfTheLease(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	conn, err := r.Open(t.Context(), nil, func(*amqp091.Conn) error { return nil })
	must(t, err)
	defer conn.Close()
	<-r.sampleNow // for the lease
	r.flip(PauseSwitch.Pause, true)
	select {
	case <-r.sampleNow:
	case <-time.After(30 * time.Second):
		t.Fatal("the holder was not nudged")
	}
	r.wantPaused(true, 1)
}

func TestIdleLinkStillReportsWhatItsParkedQueueLoses(t *testing.T) {
	r := newIdler(t, queueLink)
	r.look(3)
	r.broker.Send(ParkedQueue("l"), 2)
	r.rest()
	r.purge(ParkedQueue("l"))
	r.look(looksToProveLoss)
	r.wantSaid("gap of 2")
}
