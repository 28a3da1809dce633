package wake

import "time"

// grid is the time between the moments at which aligned timers fire. Waking the process costs more than most of
// its periodic work, so timers share these moments. A coarser grid would send a broker too many calls at once.
const grid = 500 * time.Millisecond

// Align returns the shared moment that is nearest to t.
func Align(t time.Time) time.Time {
	return t.Add(t.Round(grid).Sub(t)) // unlike Round, this keeps the monotonic clock
}

// Aligned returns a wait of about d that ends at a shared moment. A short wait stays as it is.
func Aligned(d time.Duration) time.Duration {
	if d < grid {
		return d
	}
	return time.Until(Align(time.Now().Add(d)))
}

// After is time.After for an Aligned wait.
func After(d time.Duration) <-chan time.Time { return time.After(Aligned(d)) }
