package session

import (
	"fmt"
	"slices"
	"time"
)

// Server returns the end that listens. The caller runs Serve, and gives each connection to Carry.
func Server(first Path, options Options) *Conn { return newConn(first, options, true) }

// Serve keeps a server's session until it ends.
func (c *Conn) Serve() {
	c.run(func(time.Time) {
		want := min(max(uint64(c.stripes.want), c.heard.paths), uint64(c.options.MaxPaths))
		c.pathLimit = 1 + c.pathShare.resize(int(want)-1, len(c.paths)-1)
		c.shed(c.pathLimit)
	})
}

// run does what depends on the time, until the session ends. It calls keepPaths with the mutex held.
func (c *Conn) run(keepPaths func(now time.Time)) {
	pings := time.NewTicker(c.options.Heartbeat / 2)
	defer pings.Stop()
	for {
		var soon <-chan time.Time
		c.change(func() {
			if c.err == nil && c.tick(time.Now(), keepPaths) {
				soon = time.After(sampleInterval)
			}
		})
		select {
		case <-c.done:
			c.hangUp()
			return
		case <-pings.C:
			c.change(c.ping)
		case <-c.wake:
		case <-soon:
		}
	}
}

// tick reports whether it should be called again soon.
func (c *Conn) tick(now time.Time, keepPaths func(time.Time)) (soon bool) {
	if len(c.paths) == 0 && now.Sub(c.lastHeard) >= c.options.ResumeTimeout {
		c.end(fmt.Errorf("the connection was not resumed in %v: %w", c.options.ResumeTimeout, c.cut))
		return false
	}
	c.sender.resize(now)
	c.receiver.resize(c.heard.want)
	if c.sampler.active {
		if r, ended := c.sampler.observe(now, c.paths); ended {
			c.stripes.observe(now, r)
			if c.stripes.want == 1 && c.sender.held() <= 2*maxPayload {
				c.sampler.active, c.stripes.previous = false, round{}
			}
		}
	}
	if len(c.paths) > 1 {
		c.resendOverdue(now)
	}
	keepPaths(now)
	return c.sampler.active || len(c.paths) != 1
}

// resendOverdue has another connection carry the segments that hold up all later ones. TCP repairs a
// loss in about two round trips, and one that takes longer is waiting for a timer that doubles.
func (c *Conn) resendOverdue(now time.Time) {
	if c.sender.first == c.sender.unsent {
		return
	}
	c.sampler.sample(c.paths)
	oldest := *c.sender.segment(c.sender.first)
	if overdue := 3*c.sampler.total.RTT + sampleInterval; now.Sub(oldest.sentAt) > overdue {
		c.sender.resend(func(s *segment) bool { return s.path == oldest.path && now.Sub(s.sentAt) > overdue/2 })
	}
}

func (c *Conn) ping() {
	for _, p := range c.paths {
		p.ping, p.wrote = !p.wrote || c.state() != c.told, false
	}
}

// shed gives up the newest connections beyond limit.
func (c *Conn) shed(limit int) {
	for len(c.paths) > limit {
		c.drop(c.paths[len(c.paths)-1], nil)
	}
}

// hangUp gives the peer a moment to hear of the end, and then discards all that the kernel has not sent.
func (c *Conn) hangUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	late := false
	defer time.AfterFunc(closeTimeout, func() { c.change(func() { late = true }) }).Stop()
	for len(c.paths) > 0 && !late {
		c.changed.Wait()
	}
	for _, p := range slices.Clone(c.paths) {
		c.drop(p, nil)
	}
	c.sender = sender{}
}
