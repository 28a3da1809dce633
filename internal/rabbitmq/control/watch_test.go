package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// With the tests that show a change at the next look, this bounds how late a pause or a lost consumer is noticed.
func TestWatchLooksEachSecondAndAtOnceWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		began, w := time.Now(), &watcher{queues: &ControlQueues{sampleNow: wake.New()}}
		time.AfterFunc(2500*time.Millisecond, w.queues.SampleNow)
		var looks []time.Duration
		reports := 0
		sampleLoop(ctx, time.Minute, func() (engine.Sample, error) {
			looks = append(looks, time.Since(began))
			time.Sleep(300 * time.Millisecond) // a slow look does not stretch the period
			return engine.Sample{}, nil
		}, func(engine.Sample) { reports++ }, w.await)
		if got := fmt.Sprint(looks); got != "[0s 1s 2s 2.5s 3.5s]" || reports != len(looks) {
			t.Errorf("looked at %s, and made %d reports", got, reports)
		}
	})
}

func TestWatchReportsFailuresAndRetriesWithinTheReconnectDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		last := time.Now()
		check := func(sample engine.Sample) {
			if !errors.Is(sample.Err, amqp.ErrClosed) || time.Since(last) > 5*time.Second {
				t.Errorf("reported %v after %v", sample.Err, time.Since(last))
			}
			last = time.Now()
		}
		w := &watcher{queues: &ControlQueues{}}
		sampleLoop(ctx, 5*time.Second, func() (engine.Sample, error) { return engine.Sample{}, amqp.ErrClosed }, check, w.await)
		check(engine.Sample{Err: amqp.ErrClosed})
	})
}

func TestWatchDeclaresNothingBesideAMissingSource(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	_, err := r.watcher.look(t.Context(), func(context.Context, *amqp091.Conn) (engine.Sample, error) { return engine.Sample{}, amqp.ErrClosed })
	if declared := r.broker.Calls("queue.declare"); err == nil || len(declared) > 0 {
		t.Errorf("got %v, and declared %v", err, declared)
	}
}

func TestLossIsRememberedByTheNextProcess(t *testing.T) {
	first := newReplica(t, newBroker(t), queueLink)
	log := engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	first.Events = log
	log.Gap("lost", 1)
	first.look(1)
	var stored int64
	for _, call := range first.broker.Calls("queue.declare") {
		if call.Name == EventsQueue("l") {
			stored, _ = call.Arguments["x-max-length"].(int64)
		}
	}
	// The scripted broker compares no arguments.
	first.broker.On("queue.declare", func(call scripted.Call) scripted.Answer {
		if call.Name != EventsQueue("l") || call.Arguments["x-max-length"] == stored {
			return nil
		}
		return scripted.CloseChannel(406, fmt.Sprintf(
			"PRECONDITION_FAILED - inequivalent arg 'x-max-length' for queue '%s' in vhost '/': received '0' but current is '%d'", call.Name, stored))
	})
	next := newReplica(t, first.broker, queueLink)
	next.Events = engine.NewLog(slog.New(slog.DiscardHandler), engine.NewMeter(func(float64) {}))
	next.look(1)
	if got := next.Events.Events(); len(got) != 1 || got[0].Cause != health.Gap || got[0].Time.Unix() != log.Events()[0].Time.Unix() {
		t.Errorf("recalled %v, want %v", got, log.Events())
	}
}
