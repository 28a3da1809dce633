package queue

import (
	"context"
	"errors"
	"time"
)

const (
	// ackPatience is how long a busy quorum queue is given to apply the last acks.
	ackPatience = 2 * time.Second
	// shutdownTimeout covers that, and the few round trips that carry them.
	shutdownTimeout = ackPatience + 3*time.Second
)

// boundShutdown makes Run return soon after ctx ends, even if it is waiting for a reply behind many deliveries.
func (f *feed) boundShutdown(ctx context.Context) {
	<-ctx.Done()
	timer := time.AfterFunc(shutdownTimeout, func() { f.conn.Abort(context.Canceled) })
	defer timer.Stop()
	f.limiter.NeverPause(true)
	f.acks.flush()
	<-f.conn.Done()
}

// finish sends the last acks and closes the channel.
func (f *feed) finish() {
	f.acks.flush()
	if f.ch != nil {
		f.closeErr = f.conn.Explain(f.closeChannel())
	}
}

// CloseErr says, once Run has returned, why the broker may not have had every ack.
func (f *feed) CloseErr() error { return f.closeErr }

// closeChannel requeues what is unacked, once the queue has applied the acks.
func (f *feed) closeChannel() error {
	return f.conn.CloseAfterAcks(f.ch, f.acksApplied, func() bool {
		c := f.current.Load()
		if c == nil || f.settings.maxDeliveries == 0 { // without a delivery limit, a nack would spare nothing
			return c == nil
		}
		f.awaitQuiet(context.Background(), c)
		f.current.Store(nil)
		return f.cancel(c, false) == nil
	})
}

// acksApplied goes by the queue's count of consumers, which includes a cancelled one until its last ack is applied.
// A count of 0 is needed twice, since a busy queue can answer 0 to anything. Where other consumers or unacked
// messages keep the count up, only time helps: every call that waits for the queue's log would also take a message.
func (f *feed) acksApplied() (bool, error) {
	for range 2 {
		if time.Since(f.acks.lastSent()) >= ackPatience {
			break
		}
		queue, err := f.declarePassive()
		if errors.Is(err, errUncounted) {
			return false, nil
		} else if err != nil || queue.Consumers > 0 {
			return false, err
		}
	}
	return true, nil
}
