package stream_test

import (
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

const toQueue = "{name: l, from: {cluster: eu, stream: out}, to: {cluster: us, queue: in}}"

func (s *sites) wantResent(want int) {
	s.t.Helper()
	marked := slices.DeleteFunc(s.us.Look("in").Ready, func(m scripted.Message) bool { return m.Headers()["x-wanbridge-resent"] == nil })
	if len(marked) != want {
		s.t.Errorf("%d messages are marked as resent, want %d", len(marked), want)
	}
}

func TestQueueGetsNothingTwiceAfterAnOrderlyStop(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.run(toQueue).stopAfter(10)
	s.send(5)
	s.run(toQueue)
	s.wantQueue(s.us, "in", s.sent)
	s.wantResent(0)
}

func TestWhatAQueueGetsAgainAfterACrashIsMarked(t *testing.T) {
	s := newSites(t)
	keepPositions := dropPositions(s.eu)
	s.send(5)
	s.run(toQueue).stopAfter(5)
	keepPositions()
	s.run(toQueue)
	s.wantQueue(s.us, "in", slices.Concat(s.sent, s.sent))
	s.wantResent(5)
}

func TestAnotherQueueWaitsForANewStart(t *testing.T) {
	s := newSites(t)
	other := strings.Replace(toQueue, "queue: in", "queue: other", 1)
	s.send(5)
	s.run(toQueue).stopAfter(5)
	later := s.send(5)
	car := s.run(other)
	offset := regexp.MustCompile(`(\d+) to carry on`).FindStringSubmatch(car.says("Change from.start").Remedy)[1]
	car.stop()
	s.run(withFrom(other, "start: "+offset))
	s.wantQueue(s.us, "other", later)
}

func TestRenamedLinkToAQueueWaitsForRenamedFrom(t *testing.T) {
	s := newSites(t)
	s.send(5)
	s.run(toQueue).stopAfter(5)
	s.send(5)
	car := s.run(renamed(toQueue))
	car.says("set renamed_from: l")
	car.stop()
	s.run(with(renamed(toQueue), "renamed_from: l"))
	s.wantQueue(s.us, "in", s.sent)
}

func TestRecreatedSourceReachesAQueueOnlyOnceAccepted(t *testing.T) {
	s := newSites(t)
	// RabbitMQ refuses to declare a queue again with another x-max-length-bytes. The scripted broker compares no arguments.
	const origin = "wanbridge.l.origin"
	var declared atomic.Value
	s.eu.On("queue.declare", func(c scripted.Call) scripted.Answer {
		if limit := c.Arguments["x-max-length-bytes"]; c.Name == origin && !s.eu.Look(origin).Exists {
			declared.Store(limit)
		} else if c.Name == origin && declared.Load() != limit {
			return scripted.CloseChannel(406, "PRECONDITION_FAILED - inequivalent arg 'x-max-length-bytes'")
		}
		return nil
	})
	first := s.send(5)
	s.run(toQueue).stopAfter(5)
	s.recreateSource()
	s.send(3)
	car := s.run(toQueue)
	accept := car.acceptance()
	car.stop()
	s.wantQueue(s.us, "in", first)
	s.run(withFrom(toQueue, accept))
	s.wantQueue(s.us, "in", s.sent)
}
