package stream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
)

// betweenWrites returns a time after all that was written, and before all that will be.
func betweenWrites() string {
	time.Sleep(time.Millisecond)
	defer time.Sleep(time.Millisecond)
	return time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
}

func (c sidecar) finishes() {
	c.t.Helper()
	c.await("finished, with nothing left", func(l bridge.LinkStatus) bool {
		return strings.Contains(l.Reason, "reached from.end") && l.Health == "ok" && l.BacklogMessages == 0
	})
}

func TestLinkStopsBeforeTheOffsetInEndAndGoesOnWhenThatMoves(t *testing.T) {
	s := newSites(t)
	s.send(10)
	car := s.run(withFrom(mirror, "start: 2, end: 6"))
	car.finishes()
	s.wantStream(s.us, "in", s.sent[2:6])
	car.stop()
	s.run(withFrom(mirror, "start: 2, end: 8")).finishes()
	s.wantStream(s.us, "in", s.sent[2:8])
}

func TestRangeOfTimeIsSentOnceAndRetentionAfterItIsNoGap(t *testing.T) {
	s := newSites(t)
	s.send(3)
	start, wanted, end := betweenWrites(), s.send(4), betweenWrites()
	s.send(3)
	link := "{name: again, from: {cluster: eu, stream: out, start: " + start + ", end: " + end + "}, to: {cluster: us, queue: again}}"
	car := s.run(link)
	car.finishes()
	car.stop()
	s.eu.Expire("out")
	s.send(1)
	s.run(link).finishes()
	s.wantQueue(s.us, "again", wanted)
}

func TestEndInTheFutureLetsTheLinkRunUntilThen(t *testing.T) {
	s := newSites(t)
	car := s.run(withFrom(mirror, "end: 2999-01-01"))
	s.wantStream(s.us, "in", s.send(5))
	if link := car.await("running", func(l bridge.LinkStatus) bool { return l.State == "running" }); link.Reason != "" {
		t.Errorf("the link says %q", link.Reason)
	}
}
