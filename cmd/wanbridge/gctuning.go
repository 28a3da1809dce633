package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// tuneGC lets garbage grow to 8 MiB plus half of what is live, unless GOGC is set. Go's
// default collects a link that holds little dozens of times a second, and doubles one that holds
// all of max_inflight_bytes. The tuning lasts until the returned function is called.
func tuneGC() (done func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	debug.SetGCPercent(50)
	ballast := make([]byte, 16<<20) // counts as live, but is never touched and so is never resident
	return func() { runtime.KeepAlive(ballast) }
}
