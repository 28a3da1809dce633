// Package wake tells a goroutine that there is something to look at.
package wake

// Signal is received from by the goroutine that waits. Signals that it has not yet seen count as one.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
