package control

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func TestLooksThinOutOnlyAfterQuietAndNeverBeyondThePeriod(t *testing.T) {
	for stallTimeout, period := range map[time.Duration]int{time.Hour: 6, 30 * time.Second: 6, 10 * time.Second: 3, time.Second: 1} {
		s := newIdleSchedule(stallTimeout)
		for s.phase = 0; s.phase < s.period; s.phase += 100 * time.Millisecond {
			last, late := 0, 0
			for i := range 100 {
				jitter := time.Duration(i%3) * 50 * time.Millisecond
				if s.next(time.Unix(int64(i), 0).Add(jitter), i > 0) > glance {
					if last = i; i >= 40 {
						late++
					}
				} else if i < 10 || i-last >= period {
					t.Fatalf("stall_timeout %v, phase %v: look %d is a glance, and the last that was more was %d", stallTimeout, s.phase, i, last)
				}
			}
			if late != 60/period {
				t.Fatalf("stall_timeout %v, phase %v: %d looks that are more than a glance in a minute", stallTimeout, s.phase, late)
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
		if !errors.Is(err, errStillHolds) {
			lab.Must(r.t, err)
		}
	}
	return sample
}

// rest looks until the link is idle, and has just made a look that is more than a glance.
func (r *idler) rest() {
	r.t.Helper()
	r.look(30)
	for due := r.watcher.idle.due; r.watcher.idle.due.Equal(due); {
		r.look(1)
	}
}

func (r *idler) takeUnreadableLease() {
	r.broker.On("basic.consume", func(scripted.Call) scripted.Answer { return scripted.CloseChannel(403, "ACCESS_REFUSED") })
	_, err := r.open()
	lab.Must(r.t, err)
}

// callsInAMinute counts the looks at each object. It leaves out the lease, which its connection keeps alive by the real clock.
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
	maps.DeleteFunc(calls, func(name string, n int) bool { return n == 0 || strings.HasPrefix(name, LeaseQueue("l")) })
	return calls
}

func TestLinkAsksEachSecondOnlyForWhatItWouldNotHearOf(t *testing.T) {
	for name, c := range map[string]struct {
		keys                          string
		prepare                       func(*idler)
		source, parked, pause, marker int
		rests                         bool // it is not even woken between those looks
	}{
		"idle":                        {"", func(*idler) {}, 10, 2, 10, 2, true},
		"moving messages":             {"", func(r *idler) { r.feed = FeedActive }, 60, 30, 60, 60, false},
		"with a backlog":              {"", func(r *idler) { r.source.Ready = 1 }, 60, 30, 60, 60, false},
		"sharing its source":          {"", func(r *idler) { r.feed = FeedQuiet }, 60, 2, 10, 2, false},
		"with one parked":             {"", func(r *idler) { r.broker.Send(ParkedQueue("l"), 1) }, 10, 60, 10, 2, false},
		"having just parked":          {"", func(r *idler) { r.rest(); r.parked.pending.Add(1) }, 10, 30, 10, 2, false},
		"under expires":               {"", func(r *idler) { r.broker.Delete(ParkedQueue("l")); r.broker.Delete(PauseQueue("l")) }, 10, 30, 60, 60, false},
		"with no lease":               {", ordered: false", func(*idler) {}, 10, 10, 60, 60, false},
		"that may not read its lease": {"", (*idler).takeUnreadableLease, 10, 2, 60, 60, false},
		"standby":                     {"", func(r *idler) { r.feed = FeedActive; r.standby.Store(true) }, 60, 10, 10, 10, false},
		"standby of nobody":           {"", func(r *idler) { r.feed, r.consumers = FeedActive, 0; r.standby.Store(true) }, 60, 30, 60, 60, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newIdler(t, queueLink+c.keys)
			r.look(3)
			c.prepare(r)
			r.rest()
			want := map[string]int{"source": c.source, ParkedQueue("l"): c.parked, PauseQueue("l"): c.pause, UnpausedMarker("l"): c.marker}
			if r.Layout.Active {
				want[ActiveQueue("l")] = 10
			}
			if got := r.callsInAMinute(); !maps.Equal(got, want) {
				t.Errorf("calls in a minute: %v, want %v", got, want)
			}
			if rests := r.watcher.rests(); rests != c.rests {
				t.Errorf("the link rests: %v", rests)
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
			if sample := r.look(c.looks - 1); c.looks > 1 && sample.Holds == 0 {
				t.Errorf("the link was not idle: %+v", sample)
			}
			for range 20 {
				if sample := r.look(1); !sample.Paused || sample.Holds > 0 {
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
	lab.Must(t, err)
	defer conn.Close()
	if <-r.sampleNow; r.missesNudges.Load() { // the look is for the lease
		t.Error("the holder expects no nudge")
	}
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

func TestRestEndsAtOnceForNews(t *testing.T) {
	for name, happen := range map[string]func(*idler){
		"the feed stirs":         func(r *idler) { r.Stir() },
		"the connection is lost": func(r *idler) { r.watcher.lastConn.Close() },
		"a loss is found": func(r *idler) {
			log := engine.NewLog(slog.New(slog.DiscardHandler), &engine.Meter{})
			r.Events = log
			log.Gap("the destination was deleted", 0)
		},
		"the policies change": func(r *idler) {
			outdated := make(chan struct{})
			r.watcher.policies.outdated = outdated
			close(outdated)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newIdler(t, queueLink)
			r.clock = r.clock.Add(time.Hour) // so that nothing else ends the rest
			r.rest()
			happen(r)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			if r.watcher.await(ctx, time.Now()); ctx.Err() != nil || !r.watcher.rests() {
				t.Errorf("the wait ended with %v, and the link rested: %v", ctx.Err(), r.watcher.rests())
			}
		})
	}
}

func TestMessageThatArrivesDuringALookKeepsTheLinkFromResting(t *testing.T) {
	r := newIdler(t, queueLink)
	r.rest()
	r.clock = r.clock.Add(idlePeriod)
	sample, err := r.watcher.look(t.Context(), func(context.Context, *amqp091.Conn) (engine.Sample, error) {
		r.feed = FeedActive
		return engine.Sample{}, nil
	})
	if err != nil || sample.Holds > 0 || r.Idle() {
		t.Errorf("got %+v and %v from a link that is idle: %v", sample, err, r.Idle())
	}
}
