package parked

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
)

// publishBatch publishes a batch, and returns the outcomes that it got. It gives up on a broker that has
// stopped reading or confirming.
func publishBatch(publisher engine.Publisher, batch []engine.Outgoing) (outcomes []engine.Outcome, err error) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, end := context.WithCancelCause(context.Background())
	defer end(nil)
	group.Go(func() { publisher.Publish(batch) })
	group.Go(func() {
		if cause := awaitAlarmOrStall(ctx, publisher); cause != nil {
			end(cause)
			publisher.Close()
		}
	})
	for len(outcomes) < len(batch) && err == nil {
		outcomes, err = publisher.Await(outcomes)
	}
	if _, refused := errors.AsType[*engine.Refusal](err); err == nil || refused {
		return outcomes, err
	}
	end(err)
	publisher.Close() // Publish may be stuck in a write
	return outcomes, context.Cause(ctx)
}

func awaitAlarmOrStall(ctx context.Context, publisher engine.Publisher) error {
	moved, sent := time.Now(), publisher.Sent()
	for backoff.Sleep(ctx, 200*time.Millisecond) {
		switch now := publisher.Sent(); {
		case publisher.Blocked() != "":
			return fault.With(fmt.Errorf("the broker has an alarm: %s", publisher.Blocked()), "Replay the rest once it has cleared.")
		case engine.StillMoving(now-sent, time.Since(moved)):
			moved, sent = time.Now(), now
		case time.Since(moved) > parking.StallTimeout:
			return fault.With(fmt.Errorf("no confirm for %v", parking.StallTimeout), "Check that the queue has a leader and a quorum.")
		}
	}
	return nil
}
