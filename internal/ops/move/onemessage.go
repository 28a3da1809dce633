package move

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// oneMessageSource is a source, and its feed, of one message that is already in memory, and has been tried before.
type oneMessageSource struct {
	message engine.Message
	wanted  atomic.Bool
	wake    wake.Signal
}

func (s *oneMessageSource) Open(context.Context) (engine.Feed, error) { return s, nil }

func (s *oneMessageSource) Watch(ctx context.Context, report func(engine.Sample)) {
	for again := true; again; again = backoff.Sleep(ctx, time.Second) {
		report(engine.Sample{})
	}
}

func (s *oneMessageSource) Run(ctx context.Context, inbox engine.Inbox) error {
	for delivered := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		}
		if !s.wanted.Load() {
			inbox.Stopped()
		} else if !delivered {
			delivered = true
			inbox.Deliver(engine.Delivery{Message: s.message, Tag: 1, Redelivered: true})
		}
	}
}

func (s *oneMessageSource) Want(prefetch int) {
	if was := s.wanted.Swap(prefetch > 0); was != (prefetch > 0) {
		s.wake.Send()
	}
}

func (*oneMessageSource) Broker() string                   { return "" }
func (*oneMessageSource) Release(int)                      {}
func (*oneMessageSource) Settle(uint64, engine.Settlement) {}
func (*oneMessageSource) Received() int64                  { return 0 }

// send moves one message that is already in memory.
func (r *run) send(ctx context.Context, m engine.Message) error {
	from := &oneMessageSource{message: m, wake: wake.New()}
	progress, err := r.runEngine(ctx, r.inspector.Inspector, func(*engine.Log, context.CancelCauseFunc) engine.Source { return from },
		func(settled int, _ engine.State) bool { return settled == 1 })
	if progress.Moved == 1 {
		return nil
	}
	return err
}
