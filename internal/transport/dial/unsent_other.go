//go:build !linux

package dial

// Unsent is known only on Linux.
func (*direct) Unsent() int { return 0 }
