package stream_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	mirror = "{name: l, from: {cluster: eu, stream: out}, to: {cluster: us, stream: in}}"
	parked = "wanbridge.l.parked"

	codeInternalError = 0x0f
)

// with adds keys to a link, and withFrom to its source.
func with(link, keys string) string { return strings.Replace(link, "from:", keys+", from:", 1) }
func withFrom(link, keys string) string {
	return strings.Replace(link, "from: {", "from: {"+keys+", ", 1)
}

func renamed(link string) string { return strings.Replace(link, "name: l,", "name: m,", 1) }

// once answers the first call, and leaves the others to the broker.
func once(answer scripted.Answer) scripted.Hook {
	var answered atomic.Bool
	return func(scripted.Call) scripted.Answer {
		if answered.Swap(true) {
			return nil
		}
		return answer
	}
}

// dropPositions makes a broker ignore a link's position until the result is called, as if the link had crashed before storing it.
func dropPositions(b *scripted.Broker) (stop func()) {
	var stopped atomic.Bool
	b.On("stream.store-offset", func(c scripted.Call) scripted.Answer {
		if stopped.Load() || !strings.HasSuffix(c.Key, ".scan") && !strings.HasSuffix(c.Key, ".confirmed") {
			return nil
		}
		return scripted.Silence
	})
	return func() { stopped.Store(true) }
}

func TestMirrorResumesFromItsStoredPosition(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.run(mirror).stopAfter(10)
	s.send(5)
	car := s.run(mirror)
	s.wantStream(s.us, "in", s.sent)
	car.stopAfter(5)
	if n := car.Status().Links[0].ForwardedMessages; n != 5 {
		t.Errorf("the second run forwarded %d messages, want only the 5 new ones", n)
	}
}

func TestStartNextDoesNotMoveOnWhileTheDestinationIsAway(t *testing.T) {
	s := newSites(t)
	s.send(3)
	link := withFrom(mirror, "start: next")
	s.us.Grant("app", scripted.Permissions{})
	car := s.run(link)
	car.says("access refused")
	car.stop()
	later := s.send(3)
	s.us.Grant("app", scripted.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	s.run(link)
	s.wantStream(s.us, "in", later)
}

func TestWhatIsSentAgainAfterACrashIsStoredOnce(t *testing.T) {
	s := newSites(t)
	keepPositions := dropPositions(s.eu)
	s.send(10)
	s.run(mirror).stopAfter(10)
	keepPositions()
	s.send(5)
	s.run(mirror).stopAfter(15)
	s.wantStream(s.us, "in", s.sent)
}

func TestLostConnectionKeepsTheOrderAndRepeatsNothing(t *testing.T) {
	for name, answer := range map[string]scripted.Answer{
		"after a publish":  scripted.InTurn(scripted.Usual, scripted.HangUp),
		"before a publish": scripted.HangUp,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSites(t)
			s.us.On("stream.publish", once(answer))
			s.send(100)
			s.run(mirror)
			s.wantStream(s.us, "in", s.sent)
		})
	}
}

// A message that was sent again on the same connection could follow a later one, and be discarded.
func TestFailedPublishEndsTheConnection(t *testing.T) {
	s := newSites(t)
	s.us.On("stream.publish", once(scripted.StreamCode(codeInternalError)))
	s.send(1)
	s.run(mirror)
	s.wantStream(s.us, "in", s.sent)
	if n := len(s.us.Calls("stream.declare-publisher")); n < 2 {
		t.Errorf("%d publishers were declared, want a second one", n)
	}
}

func TestOffsetsThatRetentionRemovedAreAGap(t *testing.T) {
	s := newSites(t)
	copied := s.send(5)
	s.run(mirror).stopAfter(5)
	s.send(20)
	s.eu.Expire("out")
	kept := s.send(5)
	car := s.run(mirror)
	s.wantStream(s.us, "in", slices.Concat(copied, kept))
	if link := car.says("retention removed"); link.Gaps != 1 || link.GapMessages < 20 {
		t.Errorf("%d gaps of %d offsets, want 1 of 20 or more", link.Gaps, link.GapMessages)
	}
}

func TestRecreatedSourceIsCopiedOnlyOnceAccepted(t *testing.T) {
	s := newSites(t)
	copied := s.send(5)
	car := s.run(mirror)
	car.forwards(5)
	s.recreateSource()
	s.send(8)
	accept := car.acceptance()
	s.wantStream(s.us, "in", copied)
	car.stop()

	for link, want := range map[string]int{mirror: 1, withFrom(mirror, accept): 0} {
		if problems := stream.Check(t.Context(), stream.Link{Config: s.load(link).Links[0], Mirrored: true}, amqp091.Network{Dialer: dial.New(nil)}); len(problems) != want {
			t.Errorf("checking %s found %v, want %d problems", link, problems, want)
		}
	}
	s.run(withFrom(mirror, accept))
	s.wantStream(s.us, "in", s.sent)
}

func TestSourceThatWentBackInTimeCountsAsANewStream(t *testing.T) {
	for evidence, written := range map[string]int{"ends before": 0, "has another message at": 60} {
		t.Run(evidence, func(t *testing.T) {
			s := newSites(t)
			car := s.run(mirror)
			s.send(1)
			car.forwards(1) // the link's own entries are stored by now, and so survive
			s.send(39)
			car.stopAfter(40)
			copied := slices.Clone(s.sent)
			s.eu.LoseTail("out", 30)
			s.send(written)
			car = s.run(mirror)
			car.says(evidence)
			car.acceptance()
			s.wantStream(s.us, "in", copied)
		})
	}
}

func TestDeletedDestinationIsFilledAgain(t *testing.T) {
	s := newSites(t)
	s.send(10)
	car := s.run(mirror)
	car.forwards(10)
	s.us.DeleteStream("in")
	s.send(1)
	car.says("filled again")
	s.wantStream(s.us, "in", s.sent)
}

func TestDestinationThatLostItsTailGetsItAgain(t *testing.T) {
	s := newSites(t)
	s.send(10)
	car := s.run(mirror)
	car.forwards(10)
	s.us.LoseTail("in", 4)
	s.send(1)
	car.says("lost messages that it had confirmed")
	s.wantStream(s.us, "in", s.sent)
}

func TestDestinationThatForgotTheProducerIsNotFilledTwice(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.run(mirror).stopAfter(10)
	s.us.ForgetProducers("in")
	s.send(1)
	s.run(mirror).says("has forgotten this link's last id")
	s.wantStream(s.us, "in", s.sent)
}

func TestAnotherDestinationGetsAllAndTheFirstWhatItMissed(t *testing.T) {
	s := newSites(t)
	s.send(5)
	s.run(mirror).stopAfter(5)
	s.send(5)
	s.run(strings.Replace(mirror, "stream: in", "stream: other", 1)).stopAfter(10)
	s.wantStream(s.us, "other", s.sent)
	s.run(mirror)
	s.wantStream(s.us, "in", s.sent)
}

func TestRenamedMirrorWaitsForRenamedFrom(t *testing.T) {
	s := newSites(t)
	copied := s.send(5)
	s.run(mirror).stopAfter(5)
	s.send(5)
	car := s.run(renamed(mirror))
	car.says("set renamed_from: l")
	car.stop()
	s.wantStream(s.us, "in", copied)
	s.run(with(renamed(mirror), "renamed_from: l"))
	s.wantStream(s.us, "in", s.sent)
}

func TestWhatCannotBeCopiedIsParkedAndTheRestPasses(t *testing.T) {
	s := newSites(t)
	large := bytes.Repeat([]byte("x"), 1<<20)
	s.send(2)
	s.eu.Append("out", []byte("not AMQP"))
	s.send(2)
	s.eu.Publish(scripted.Message{Key: "out", Body: large})
	s.send(2)
	car := s.run(mirror)
	s.wantStream(s.us, "in", s.sent)
	s.wantQueue(s.eu, parked, []string{"not AMQP", string(large)})
	car.await("each is counted with its reason", func(l bridge.LinkStatus) bool {
		return l.ParkedMessages["undecodable"] == 1 && l.ParkedMessages["refused"] == 1
	})
}

// The destination would confirm such a message's id and discard it.
func TestMessageLeftOutUnderOtherSettingsIsParked(t *testing.T) {
	s := newSites(t)
	keepPositions := dropPositions(s.eu)
	s.send(2)
	s.eu.Append("out", []byte("\x00\x53\x74\xc1\x08\x02\xa1\x04skip\x41"+"\x00\x53\x75\xa0\x08left out")) // with the application property skip: true
	s.send(2)
	s.run(with(mirror, `filter: 'headers.skip == nil'`)).stopAfter(4)
	keepPositions()
	s.run(mirror)
	s.wantQueue(s.eu, parked, []string{"left out"})
	s.wantStream(s.us, "in", s.sent)
}

func TestLinkBackDropsEchoesButRefillsARecreatedStream(t *testing.T) {
	s := newSites(t)
	const back = "{name: back, from: {cluster: us, stream: in}, to: {cluster: eu, stream: out}}"
	s.send(5)
	s.run(mirror).stopAfter(5)
	car := s.run(back)
	car.await("the echoes are dropped", func(l bridge.LinkStatus) bool { return l.DroppedMessages["cycle"] == 5 })
	s.wantStream(s.eu, "out", s.sent)
	car.stop()
	s.recreateSource()
	s.run(back)
	s.wantStream(s.eu, "out", s.sent)
}

func TestBacklogIsMeasuredWhileTheDestinationIsAway(t *testing.T) {
	s := newSites(t)
	s.us.Grant("app", scripted.Permissions{})
	s.send(10)
	s.run(mirror).await("the backlog shows", func(l bridge.LinkStatus) bool { return l.BacklogMessages >= 10 && l.LagSeconds > 0 })
}

func TestPartitionsAreMirroredEachIntoItsOwn(t *testing.T) {
	const link = "{name: l, from: {cluster: eu, super_stream: s}, to: {cluster: us, super_stream: s}}"
	for _, keys := range [][]string{nil, {"b", "a"}} {
		t.Run(fmt.Sprint("the destination has ", keys), func(t *testing.T) {
			s := newSites(t)
			s.eu.SuperStream("s", "a", "b")
			if keys != nil {
				s.us.SuperStream("s", keys...)
			}
			a, b := s.eu.Send("s-a", 3), s.eu.Send("s-b", 7)
			s.run(link)
			s.wantStream(s.us, "s-a", a)
			s.wantStream(s.us, "s-b", b)
		})
	}
	t.Run("the destination has fewer", func(t *testing.T) {
		s := newSites(t)
		s.eu.SuperStream("s", "a", "b")
		s.us.SuperStream("s", "a")
		s.run(link).says("has 2 partitions")
	})
}
