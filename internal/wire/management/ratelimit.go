package management

import (
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	firstPause = time.Second
	// maxPause keeps a wrong Retry-After from cutting the links off from the API for long.
	maxPause = 5 * time.Minute

	rateRemedy = "Raise the rate limit of the proxy or host in front of the management API; the sidecar asks less often meanwhile."
)

// rateLimit pauses the requests to an address after a 429. RabbitMQ never sends one, but proxies and hosts do.
type rateLimit struct {
	mu    sync.Mutex
	pause time.Duration // the last one; 0 after any other answer
	until time.Time
}

// rateLimits holds one for each address in the file, since all the links of a process draw on the same allowance.
var rateLimits sync.Map

func rateLimitOf(root string) *rateLimit {
	stored, _ := rateLimits.LoadOrStore(root, &rateLimit{})
	limit, _ := stored.(*rateLimit)
	return limit
}

// paused reports whether the address must not be asked yet.
func (l *rateLimit) paused(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now.Before(l.until)
}

// observe obeys Retry-After, and without it doubles the pause at each refusal in a row.
func (l *rateLimit) observe(now time.Time, response *http.Response) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case now.Before(l.until): // an answer to a request that was already on its way
		return
	case response.StatusCode != http.StatusTooManyRequests:
		l.pause = 0
		return
	}
	l.pause *= 2
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		l.pause = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		l.pause = at.Sub(now)
	}
	l.pause = min(max(l.pause, firstPause), maxPause)
	l.until = now.Add(l.pause)
}
