package stream

import (
	"context"
	"errors"
	"time"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// quietBeats is how many heartbeats without a confirm show that a broker is alive but not storing.
	quietBeats = 3
	// alarmInterval is how often such a broker is asked why.
	alarmInterval = 2 * time.Second
)

// hasAlarm asks for a new publisher, since refusing one is a stream listener's only sign of a disk
// alarm. Any other silence is a stall, which the link's watchdog ends.
func (e *endpoint) hasAlarm(waiting *streamwire.Conn) bool {
	ctx, cancel := context.WithTimeout(waiting.Context(), e.patience)
	defer cancel()
	conn, err := e.connect(ctx, listing)
	if err != nil {
		return false
	}
	defer conn.Leave()
	_, err = conn.Produce(ctx, e.Name, "", nil)
	return errors.Is(err, streamwire.ErrCondition)
}
