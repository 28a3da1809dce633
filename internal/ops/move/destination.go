package move

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

// destination ends the move if its first answer is a refusal, which is most likely a mistake in the
// flags. One that is slow to answer, or has worked before, is given time.
type destination struct {
	engine.Destination
	declarer *declarer
	fail     context.CancelCauseFunc
	opened   atomic.Bool
}

func (d *destination) Open(ctx context.Context, lane int) (publisher engine.Publisher, err error) {
	if err = d.declarer.ensure(ctx); err == nil {
		publisher, err = d.Destination.Open(ctx, lane)
	}
	if err == nil {
		d.opened.Store(true)
	} else if !d.opened.Load() && ctx.Err() == nil && !timedOut(err) {
		d.fail(fmt.Errorf("destination: %w", err))
	}
	return publisher, err
}

func timedOut(err error) bool {
	failure, ok := errors.AsType[*dial.Error](err)
	return ok && failure.Cause == dial.Timeout
}

// failOnPark ends the move at the first message that cannot be delivered, which then stays in its queue.
type failOnPark struct {
	fail   context.CancelCauseFunc
	counts chan int
	closed chan struct{}
}

func (p failOnPark) Open(context.Context, int) (engine.Publisher, error) {
	p.counts, p.closed = make(chan int), make(chan struct{})
	return p, nil
}

func (p failOnPark) Publish(batch []engine.Outgoing) {
	var detail any
	for _, header := range batch[0].Edit.Headers {
		if header.Name == engine.ParkedDetailHeader {
			detail = header.Value
		}
	}
	p.fail(fault.With(fmt.Errorf("a message cannot be moved, and stays in its queue: %v", detail),
		"Correct the destination, or deal with that message, and run the command again."))
	select {
	case p.counts <- len(batch):
	case <-p.closed:
	}
}

func (p failOnPark) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	select {
	case n := <-p.counts:
		for range n {
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused})
		}
		return outcomes, nil
	case <-p.closed:
		return outcomes, context.Canceled
	}
}

func (p failOnPark) Close()        { close(p.closed) }
func (failOnPark) Broker() string  { return "" }
func (failOnPark) Resume() error   { return nil }
func (failOnPark) Blocked() string { return "" }
func (failOnPark) Sent() int64     { return 0 }
