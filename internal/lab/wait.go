package lab

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Patience is how long the lab waits for what should happen. It is generous because it is only
// ever used up by a failure.
const Patience = 90 * time.Second

const pollInterval = 50 * time.Millisecond

// Eventually waits until ok is true, and fails t if that takes longer than Patience.
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	Until(t, what, func() error {
		if !ok() {
			return errors.New("it has not happened")
		}
		return nil
	})
}

// Until waits until check returns nil. After Patience it fails t with the last error.
func Until(t T, what string, check func() error) {
	t.Helper()
	if err := poll(t.Context(), check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// Throughout fails t unless check returns nil for the whole of d. It shows that something does not
// happen, for which there is no condition to wait on.
func Throughout(t T, d time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(4 * pollInterval) {
		Must(t, t.Context().Err())
		Must(t, check())
	}
}

// Pause lets time pass for a fault that has a length.
func Pause(t T, d time.Duration) {
	t.Helper()
	Throughout(t, d, func() error { return nil })
}

func poll(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, context.Cause(ctx))
		case <-time.After(pollInterval):
		}
	}
}
