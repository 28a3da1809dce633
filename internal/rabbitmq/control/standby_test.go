package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// leaseBench runs a leaseTiming on the virtual clock, against a lease whose answer the test sets.
type leaseBench struct {
	leaseTiming
	began  time.Time
	closed chan struct{}

	mu     sync.Mutex
	answer error
	tries  []time.Duration
}

func newLeaseBench(answer error, consumers int64) *leaseBench {
	b := &leaseBench{began: time.Now(), closed: make(chan struct{}), answer: answer}
	b.heartbeat = 10 * time.Second
	b.consumers.Store(consumers)
	return b
}

// at changes the world a millisecond after a time, so that no try falls on the same instant.
func (b *leaseBench) at(when time.Duration, change func()) {
	time.AfterFunc(when+time.Millisecond, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		change()
	})
}

func (b *leaseBench) open(ctx context.Context) error {
	return b.acquire(ctx, b.begin(), b.closed, func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.tries = append(b.tries, time.Since(b.began))
		return cmp.Or(ctx.Err(), b.answer)
	})
}

// standBy opens twice, as the engine does, and returns the result of the second, waiting attempt.
func (b *leaseBench) standBy(t *testing.T) error {
	t.Helper()
	if err := b.open(t.Context()); !errors.Is(err, engine.ErrStandby) || time.Since(b.began) != 0 {
		t.Fatalf("the first attempt gave %v after %v, want standby at once", err, time.Since(b.began))
	}
	b.tries = nil
	return b.open(t.Context())
}

func TestStandbyTriesOftenOnlyWhileItSeesNoActiveConsumer(t *testing.T) {
	const likely = 1600 * time.Millisecond // 1.5 s, rounded up to the 200 ms at which a standby checks
	for name, c := range map[string]struct {
		consumers int64
		paused    bool
		period    time.Duration
	}{
		"the holder consumes": {1, false, 15 * time.Second},
		"the link is paused":  {0, true, 15 * time.Second},
		"nobody consumes":     {0, false, likely},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newLeaseBench(engine.ErrStandby, c.consumers)
				b.paused.Store(c.paused)
				b.at(2*c.period, func() { b.answer = nil })
				lab.Must(t, b.standBy(t))
				if want := []time.Duration{0, c.period, 2 * c.period, 3 * c.period}; !slices.Equal(b.tries, want) {
					t.Errorf("tried at %v, want %v", b.tries, want)
				}
			})
		})
	}
}

func TestStandbyTakesOverSoonAfterTheHolderGoes(t *testing.T) {
	for name, c := range map[string]struct {
		before, after int64         // consumers
		lingers       time.Duration // the lease, after the consumer
		within        time.Duration // of the lease becoming free
	}{
		"with its consumer":                       {1, 0, 0, 200 * time.Millisecond},
		"long after its consumer":                 {1, 0, time.Minute, 1600 * time.Millisecond},
		"beside an application's consumer":        {2, 1, 0, 200 * time.Millisecond},
		"a moment later, beside an application's": {2, 1, 3 * time.Second, 1600 * time.Millisecond},
		"with no sign in the count of consumers":  {1, 1, 0, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			for gone := time.Duration(0); gone < 16*time.Second; gone += 700 * time.Millisecond {
				synctest.Test(t, func(t *testing.T) {
					b := newLeaseBench(engine.ErrStandby, c.before)
					b.at(gone, func() { b.consumers.Store(c.after) })
					b.at(gone+c.lingers, func() { b.answer = nil })
					lab.Must(t, b.standBy(t))
					if took := time.Since(b.began) - gone - c.lingers; took > c.within {
						t.Errorf("the holder went at %v, and the takeover took %v, want at most %v", gone, took, c.within)
					}
				})
			}
		})
	}
}

func TestStandbyGoesBackToRareTriesAfterAChangeInConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newLeaseBench(engine.ErrStandby, 1)
		b.at(time.Second, func() { b.consumers.Store(2) })
		b.at(10*time.Second, func() { b.answer = nil })
		lab.Must(t, b.standBy(t))
		if got := fmt.Sprint(b.tries); got != "[0s 1.2s 2.8s 4.4s 19.4s]" {
			t.Errorf("tried at %s", got)
		}
	})
}

func TestStandbyStopsWaitingWhenItsConnectionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newLeaseBench(engine.ErrStandby, 1)
		b.at(time.Second, func() { b.answer = amqp.ErrClosed; close(b.closed) })
		if err := b.standBy(t); !errors.Is(err, amqp.ErrClosed) || time.Since(b.began) != 1200*time.Millisecond {
			t.Errorf("gave %v after %v", err, time.Since(b.began))
		}
	})
}

func TestHolderWaitsFourHeartbeatsForItsOwnDeadConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newLeaseBench(nil, 1)
		lab.Must(t, b.open(t.Context()))
		b.answer, b.tries = engine.ErrStandby, nil
		err := b.open(t.Context())
		if !errors.Is(err, engine.ErrStandby) || time.Since(b.began) != 40*time.Second || b.tries[1] != 400*time.Millisecond {
			t.Errorf("gave %v after tries at %v, want standby after a try in each 400 ms for 40 s", err, b.tries)
		}
	})
}

func TestNameInUseIsReportedOnlyIfItLasts(t *testing.T) {
	for lasts, want := range map[time.Duration]error{time.Second: nil, 2 * time.Second: ErrNameInUse} {
		synctest.Test(t, func(t *testing.T) {
			b := newLeaseBench(ErrNameInUse, 0)
			b.at(lasts, func() { b.answer = nil })
			if err := b.open(t.Context()); !errors.Is(err, want) {
				t.Errorf("in use for %v: got %v, want %v", lasts, err, want)
			}
		})
	}
}

func TestLeaseIsStrandedAfterSixSecondsOfSilenceFromAResponsiveBroker(t *testing.T) {
	locked := errors.New("locked")
	for name, c := range map[string]struct {
		answerAfter, ping, took time.Duration
		pingErr, want           error
	}{
		"a dead node":         {time.Minute, 0, 6 * time.Second, nil, errStranded},
		"a slow queue":        {5 * time.Second, 0, 5 * time.Second, nil, locked},
		"a slow line":         {25 * time.Second, 10 * time.Second, 26 * time.Second, nil, locked},
		"a failed connection": {time.Minute, 0, 3 * time.Second, amqp.ErrClosed, amqp.ErrClosed},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, answer := time.Now(), make(chan error, 1)
			time.AfterFunc(c.answerAfter, func() { answer <- locked })
			err := awaitAnswer(t.Context(), answer, func() error { time.Sleep(c.ping); return c.pingErr })
			if !errors.Is(err, c.want) || time.Since(began) != c.took {
				t.Errorf("%s: got %v after %v, want %v after %v", name, err, time.Since(began), c.want, c.took)
			}
		})
	}
}
