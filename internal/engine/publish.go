package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
)

// connect keeps a lane connected until ctx ends. The parking lane connects only when it has work.
func (s *session) connect(ctx context.Context, l *lane, destination Destination, index int) {
	retry := backoff.Backoff{Ceiling: s.link.ReconnectDelay}
	for {
		if l == s.parking && !s.awaitWork(ctx, l) {
			return
		}
		var hurry bool
		publisher, err := destination.Open(ctx, index)
		if err == nil {
			if hurry, err = s.drive(ctx, l, publisher); wasInterrupted(err) {
				retry.Reset()
			}
			if ctx.Err() == nil {
				s.meter.reconnects.Add(1)
			}
		}
		if ctx.Err() != nil {
			return
		}
		s.owner.update(func(time.Time) { l.dialError = err })
		if !hurry && !backoff.Sleep(ctx, retry.Next()) {
			return
		}
	}
}

func (s *session) awaitWork(ctx context.Context, l *lane) bool {
	for {
		s.owner.mu.Lock()
		work := l.len() > 0
		s.owner.mu.Unlock()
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

// drive uses one connection until it fails, and reports whether the next is wanted without delay.
func (s *session) drive(ctx context.Context, l *lane, publisher Publisher) (hurry bool, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	var workers sync.WaitGroup
	workers.Go(func() {
		<-ctx.Done()
		publisher.Close()
	})
	defer workers.Wait()
	defer hangUp()

	opened := time.Now()
	s.owner.update(func(time.Time) {
		l.publisher, l.hangUp = publisher, hangUp
		// A fault that shows only on publishing stands until a message gets through.
		if !isUnproven(l.dialError) || l.len() == 0 {
			l.dialError = nil
		}
		if l != s.parking {
			s.reached, s.brokers.Destination = true, publisher.Broker()
		}
	})
	if gauge, ok := publisher.(Gauge); ok && l != s.parking {
		workers.Go(func() { s.gauge(ctx, l, gauge) })
	}
	var worked bool
	for err == nil {
		var answered bool
		answered, err = s.exchange(ctx, l, publisher)
		worked = worked || answered
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			s.owner.update(func(now time.Time) { s.refused(now, l, refusal) })
			err = publisher.Resume()
		}
	}
	s.owner.update(func(now time.Time) {
		if suspicion, ok := errors.AsType[*Suspicion](err); ok {
			held := l.len()
			hurry = s.failed(now, l, suspicion)
			worked = worked || l.len() < held
		} else if !worked && l.inflight.Len() > 1 {
			l.burst = 1 // or a fault that one message brings out would repeat those ahead of it at every try
		}
		s.disconnected(now, l)
		err = ended(err, now.Sub(opened), worked || l.progress.stalled)
		l.dialError = err
	})
	return hurry, err
}

// exchange publishes and takes answers until the publisher fails.
func (s *session) exchange(ctx context.Context, l *lane, publisher Publisher) (answered bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() { s.send(ctx, l, publisher) })
	defer sender.Wait()
	defer cancel()

	var outcomes []Outcome
	for err == nil {
		outcomes, err = publisher.Await(outcomes[:0])
		answered = answered || len(outcomes) > 0
		s.owner.mu.Lock()
		s.answer(time.Now(), l, outcomes)
		s.owner.mu.Unlock()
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
		s.owner.mu.Lock()
		now := time.Now()
		batch, outgoing = s.take(now, l, batch[:0]), outgoing[:0]
		for _, e := range batch {
			outgoing = append(outgoing, e.outgoing(now))
		}
		retryAt := s.retryAt(now, l)
		s.owner.mu.Unlock()

		if len(batch) > 0 {
			publisher.Publish(outgoing)
			if s.link.AckMode == config.OnPublish {
				s.owner.mu.Lock()
				s.ackEarly(config.OnPublish, l, batch)
				s.owner.mu.Unlock()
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
