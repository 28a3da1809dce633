package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
)

// keepConnected keeps a lane connected until ctx ends. The parking lane connects only when it has work.
func (s *session) keepConnected(ctx context.Context, l *lane, destination Destination, index int) {
	retry := backoff.Backoff{Ceiling: s.pipe.config.ReconnectDelay}
	for {
		if l == s.pipe.parking && !s.awaitWork(ctx, l) {
			return
		}
		var retryNow bool
		publisher, err := destination.Open(ctx, index)
		if err == nil {
			if retryNow, err = s.usePublisher(ctx, l, publisher); wasInterrupted(err) {
				retry.Reset()
			}
			if ctx.Err() == nil {
				s.pipe.meter.reconnects.Add(1)
			}
		}
		if ctx.Err() != nil {
			return
		}
		s.link.update(func(time.Time) { l.dialError = err })
		if !retryNow && !backoff.Sleep(ctx, retry.Next()) {
			return
		}
	}
}

func (s *session) awaitWork(ctx context.Context, l *lane) bool {
	for {
		s.link.mu.Lock()
		work := l.len() > 0
		s.link.mu.Unlock()
		if work {
			return true
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return false
		}
	}
}

// usePublisher uses one connection until it fails, and reports whether the next is wanted without delay.
func (s *session) usePublisher(ctx context.Context, l *lane, publisher Publisher) (retryNow bool, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	var workers sync.WaitGroup
	workers.Go(func() {
		<-ctx.Done()
		publisher.Close()
	})
	defer workers.Wait()
	defer hangUp()

	opened := time.Now()
	s.link.update(func(time.Time) {
		l.publisher, l.hangUp = publisher, hangUp
		// A fault that shows only on publishing stands until a message gets through.
		if !isUnproven(l.dialError) || l.len() == 0 {
			l.dialError = nil
		}
		if l != s.pipe.parking {
			s.destinationSeen, s.pipe.brokers.Destination = true, publisher.Broker()
		}
	})
	if reader, ok := publisher.(DepthReader); ok && l != s.pipe.parking {
		workers.Go(func() { s.pollDepth(ctx, l, reader) })
	}
	var worked bool
	for err == nil {
		var answered bool
		answered, err = s.publishAndConfirm(ctx, l, publisher)
		worked = worked || answered
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			s.link.update(func(now time.Time) { s.pipe.onRefusal(now, l, refusal) })
			err = publisher.Resume()
		}
	}
	s.link.update(func(now time.Time) {
		if suspected, ok := errors.AsType[*SuspectedPoison](err); ok {
			held := l.len()
			retryNow = s.pipe.onSuspectedPoison(now, l, suspected)
			worked = worked || l.len() < held
		} else if !worked && l.inflight.Len() > 1 {
			l.burst = 1 // if one message causes the fault, a full window would duplicate those ahead of it at every try
		}
		s.pipe.onDisconnect(now, l)
		s.adjustMemory(now) // until the next tick, the link would draw on the budget as one that moves
		err = connectionLost(err, now.Sub(opened), worked || l.stall.stalled)
		l.dialError = err
	})
	return retryNow, err
}

// publishAndConfirm publishes and takes answers until the publisher fails.
func (s *session) publishAndConfirm(ctx context.Context, l *lane, publisher Publisher) (answered bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() { s.send(ctx, l, publisher) })
	defer sender.Wait()
	defer cancel()

	var outcomes []Outcome
	for err == nil {
		outcomes, err = publisher.Await(outcomes[:0])
		answered = answered || len(outcomes) > 0
		s.link.mu.Lock()
		s.pipe.onOutcomes(time.Now(), l, outcomes)
		s.link.mu.Unlock()
	}
	if _, refusal := errors.AsType[*Refusal](err); !refusal {
		l.hangUp() // the sender may be stuck in a write
	}
	return answered, err
}

// send publishes whatever the pipeline lets a lane take, until ctx ends.
func (s *session) send(ctx context.Context, l *lane, publisher Publisher) {
	var (
		batch    []*entry
		outgoing []Outgoing
	)
	for ctx.Err() == nil {
		s.link.mu.Lock()
		now := time.Now()
		batch, outgoing = s.pipe.take(now, l, batch[:0]), outgoing[:0]
		for _, e := range batch {
			outgoing = append(outgoing, e.outgoing(now))
		}
		retryAt := s.pipe.retryAt(now, l)
		s.link.mu.Unlock()

		if len(batch) > 0 {
			publisher.Publish(outgoing)
			if s.pipe.config.AckMode == config.OnPublish {
				s.link.mu.Lock()
				s.pipe.ackEarly(config.OnPublish, l, batch)
				s.link.mu.Unlock()
			}
			clear(batch)
			clear(outgoing)
			continue
		}
		var due <-chan time.Time
		if !retryAt.IsZero() {
			due = time.After(retryAt.Sub(now))
		}
		select {
		case <-l.wake:
		case <-due:
		case <-ctx.Done():
		}
	}
}
