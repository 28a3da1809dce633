package move

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// single is a source, and its feed, of one message that is at hand and has been tried before.
type single struct {
	message engine.Message
	wanted  atomic.Bool
	wake    wake.Signal
}

func newSingle(m engine.Message) *single { return &single{message: m, wake: wake.New()} }

func (s *single) Open(context.Context) (engine.Feed, error) { return s, nil }

func (s *single) Watch(ctx context.Context, report func(engine.Sample)) {
	for again := true; again; again = backoff.Sleep(ctx, time.Second) {
		report(engine.Sample{})
	}
}

func (s *single) Run(ctx context.Context, inbox engine.Inbox) error {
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

func (s *single) Want(prefetch int) {
	if was := s.wanted.Swap(prefetch > 0); was != (prefetch > 0) {
		s.wake.Send()
	}
}

func (*single) Broker() string                   { return "" }
func (*single) Release(int)                      {}
func (*single) Settle(uint64, engine.Settlement) {}
func (*single) Received() int64                  { return 0 }
