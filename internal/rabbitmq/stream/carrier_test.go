package stream_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const home = "{name: home, consumer_offsets: app, from: {cluster: us, stream: in}, to: {cluster: eu, stream: out}}"

var carrying = with(mirror, "consumer_offsets: [app, '^audit-']")

func network() amqp091.Network { return amqp091.Network{Dialer: dial.New(nil)} }

// wantPassed waits until a consumer's offset is past n messages, and fails if it gets past more.
func (s *sites) wantPassed(b *scripted.Broker, stream, consumer string, n int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%s passes %d messages of %q", consumer, n, stream), func() bool { return b.Passed(stream, consumer) >= n })
	if got := b.Passed(stream, consumer); got != n {
		s.t.Fatalf("%s has passed %d messages of %q, want %d", consumer, got, stream, n)
	}
}

// awaitRounds waits until the link has had a whole round in which to carry the consumer "app" from a broker.
func (s *sites) awaitRounds(from *scripted.Broker) {
	s.t.Helper()
	var asked atomic.Int64
	from.On("stream.query-offset", func(c scripted.Call) scripted.Answer {
		if c.Key == "app" {
			asked.Add(1)
		}
		return nil
	})
	eventually(s.t, "three rounds", func() bool { return asked.Load() >= 3 })
}

func (s *sites) copyOf(link string) stream.Copy {
	s.t.Helper()
	links := s.load(link).Links
	_, copies, err := plan.Copies(s.t.Context(), links, network(), links[0].ID)
	if err != nil {
		s.t.Fatal(err)
	}
	return copies[0]
}

func (s *sites) read(link string, takeOver func(string) bool) stream.CopyState {
	s.t.Helper()
	state, err := s.copyOf(link).Read(s.t.Context(), takeOver)
	if err != nil {
		s.t.Fatal(err)
	}
	return state
}

func everyone(string) bool { return true }

func (s *sites) sendAtUS(bodies ...string) {
	for _, body := range bodies {
		s.us.Publish(scripted.Message{Key: "in", Body: []byte(body)})
	}
}

func TestListedConsumersAreCarriedAndNoOthers(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.StoreOffset("out", "audit-early", 3)
	s.eu.StoreOffset("out", "other", 3)
	s.run(mirror).stopAfter(10)
	s.run(carrying)
	s.send(10)
	s.eu.StoreOffset("out", "app", 14)
	s.eu.StoreOffset("out", "audit-late", 20)
	for consumer, n := range map[string]int{"audit-early": 3, "app": 14, "audit-late": 20, "other": -1} {
		s.wantPassed(s.us, "in", consumer, n)
	}
}

func TestConsumerAheadOfTheLinkGetsTheLastMessageCopied(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.StoreOffset("out", "app", 10)
	car := s.run(withFrom(carrying, "end: 6"))
	s.wantPassed(s.us, "in", "app", 6)
	car.stop()
	s.run(carrying)
	s.wantPassed(s.us, "in", "app", 10)
}

func TestCarryingGoesOnlyForwardAndStoresNothingWhileNothingChanges(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.StoreOffset("out", "app", 8)
	s.run(carrying)
	s.wantPassed(s.us, "in", "app", 8)
	s.eu.StoreOffset("out", "app", 2)
	s.awaitRounds(s.eu)
	before := len(s.us.Calls("stream.store-offset"))
	s.awaitRounds(s.eu)
	if n := len(s.us.Calls("stream.store-offset")) - before; n > 0 {
		t.Errorf("an idle link stored %d offsets", n)
	}
	s.wantPassed(s.us, "in", "app", 8)
}

func TestConsumerThatIsLiveAtTheDestinationIsNeverMoved(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.StoreOffset("out", "app", 3)
	car := s.run(carrying)
	s.wantPassed(s.us, "in", "app", 3)
	s.wantStream(s.us, "in", s.sent)
	s.us.StoreOffset("in", "app", 5)
	s.eu.StoreOffset("out", "app", 9)
	s.awaitRounds(s.eu)
	car.stop()
	s.run(carrying)
	s.awaitRounds(s.eu)
	s.wantPassed(s.us, "in", "app", 5)
	if got := s.read(carrying, nil).Consumers[0]; got.State != stream.Moved {
		t.Errorf("the consumer is shown as %+v", got)
	}

	if got := s.read(carrying, everyone).Consumers[0]; !got.TakenOver {
		t.Errorf("the consumer is shown as %+v", got)
	}
	s.wantPassed(s.us, "in", "app", 9)
}

func TestCrashBetweenTheStoresOfAnOffsetDoesNotLookLikeAMove(t *testing.T) {
	for _, lost := range []string{".carried.app", "app"} {
		t.Run(lost, func(t *testing.T) {
			s := newSites(t)
			s.send(10)
			s.eu.StoreOffset("out", "app", 3)
			s.run(carrying)
			s.wantPassed(s.us, "in", "app", 3)
			s.awaitRounds(s.eu)
			crash := once(scripted.HangUp)
			s.us.On("stream.store-offset", func(c scripted.Call) scripted.Answer {
				if c.Key == lost || lost != "app" && strings.HasSuffix(c.Key, lost) {
					return crash(c)
				}
				return nil
			})
			for _, n := range []int{5, 9} {
				s.eu.StoreOffset("out", "app", n)
				s.wantPassed(s.us, "in", "app", n)
			}
		})
	}
}

func TestCarryingStopsAtAnotherWritersMessageAndSaysSo(t *testing.T) {
	s := newSites(t)
	s.send(5)
	car := s.run(with(carrying, "max_lag: 10ms"))
	s.wantStream(s.us, "in", s.sent)
	s.sendAtUS("local")
	for range 2 {
		s.send(1)
		s.eu.StoreOffset("out", "app", len(s.sent))
		s.awaitRounds(s.eu)
	}
	car.needsAttention("another writer")
	s.wantPassed(s.us, "in", "app", 5)

	// The operator moves the consumer past the message.
	s.us.StoreOffset("in", "app", 6)
	s.read(carrying, everyone)
	s.wantPassed(s.us, "in", "app", 8)
	car.await("healthy again", func(l bridge.LinkStatus) bool { return l.Health == "ok" })
}

func (c sidecar) needsAttention(text string) {
	c.t.Helper()
	c.await("attention for "+text, func(l bridge.LinkStatus) bool { return strings.Contains(fmt.Sprint(l.Attention), text) })
}

func TestFailureToCarryAsksForAttentionAndHoldsNoMessageUp(t *testing.T) {
	s := newSites(t)
	s.eu.On("stream.query-offset", func(c scripted.Call) scripted.Answer {
		if c.Key == "app" {
			return scripted.StreamCode(codeInternalError)
		}
		return nil
	})
	s.run(with(carrying, "max_lag: 10ms")).needsAttention("offsets were not carried")
	s.wantStream(s.us, "in", s.send(5))
}

func TestCheckWarnsOfAListedConsumerWithNoOffset(t *testing.T) {
	s := newSites(t)
	s.send(1)
	s.eu.StoreOffset("out", "app", 1)
	link := plan.For(s.load(with(mirror, "consumer_offsets: [app, bililng, '^audit-']")).Links[0]).Stream()
	if warnings := stream.CheckConsumers(t.Context(), link, network()); len(warnings) != 1 || !strings.Contains(warnings[0].Error(), `"bililng"`) {
		t.Errorf("the warnings are %v, want one of the misspelt name", warnings)
	}
}

func TestCopiesOfAnotherLinkFromTheSameSourceArePassedOnceRead(t *testing.T) {
	s := newSites(t)
	s.send(5)
	s.eu.StoreOffset("out", "app", 5)
	links := carrying + "," + withFrom(renamed(mirror), "end: 3")
	s.run(links)
	eventually(t, "both links have copied", func() bool { return len(s.us.Stored("in")) == 8 })
	s.wantPassed(s.us, "in", "app", 8)
}

func TestFailBackSkipsNothingThatNeverCrossed(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.StoreOffset("out", "app", 4)
	car := s.run(carrying)
	s.wantPassed(s.us, "in", "app", 4)
	car.stopAfter(10)
	s.send(3) // never cross
	s.sendAtUS("a", "b")
	s.us.StoreOffset("in", "app", 12)

	s.run(home)
	s.wantStream(s.eu, "out", append(slices.Clone(s.sent), "a", "b"))
	s.awaitRounds(s.us)
	s.wantPassed(s.eu, "out", "app", 4)
	s.read(home, everyone)
	s.wantPassed(s.eu, "out", "app", 10)
	s.awaitRounds(s.us)
	s.wantPassed(s.eu, "out", "app", 10)

	s.run(carrying)
	eventually(t, "the rest crosses", func() bool { return len(s.us.Stored("in")) == 15 })
	s.us.StoreOffset("in", "app", 15)
	s.wantPassed(s.eu, "out", "app", 15)
}

func TestFailBackTrustsNoOppositeLinkWithAFilter(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.eu.Publish(scripted.Message{Key: "out", Body: []byte("last")})
	s.run(with(mirror, `filter: 'routing_key != "private"'`) + "," + home)
	eventually(t, "all cross", func() bool { return len(s.us.Stored("in")) == 11 })
	s.us.StoreOffset("in", "app", 11)
	s.awaitRounds(s.us)
	if n := s.eu.Passed("out", "app"); n > 0 {
		t.Errorf("the consumer has passed %d messages that the filter may have kept from it", n)
	}
}

func TestFailBackPassesNoThirdSitesMessageThatTheHopLimitKeptBack(t *testing.T) {
	s := newSites(t)
	s.us.Queue("third", streamType)
	s.us.Publish(scripted.Message{Key: "third", Body: []byte("far")})
	s.run("{name: third, from: {cluster: us, stream: third}, to: {cluster: eu, stream: out}}").stopAfter(1)
	near := s.send(1)
	s.run(with(mirror, "max_hops: 1") + "," + home)
	s.wantStream(s.us, "in", near)
	s.us.StoreOffset("in", "app", 1)
	s.awaitRounds(s.us)
	if n := s.eu.Passed("out", "app"); n > 0 {
		t.Errorf("the consumer has passed %d messages, of which the first never reached it", n)
	}
}

func TestFailBackPassesNothingFromBeforeTheOppositeLinksStart(t *testing.T) {
	for _, form := range []string{"offset", "time"} {
		t.Run(form, func(t *testing.T) {
			s := newSites(t)
			s.send(6)
			start := map[string]string{"offset": "6", "time": betweenWrites()}[form]
			copied := s.send(4)
			s.eu.StoreOffset("out", "app", 2)
			s.run(withFrom(mirror, "start: "+start) + "," + home)
			s.wantStream(s.us, "in", copied)
			s.us.StoreOffset("in", "app", 4)
			s.awaitRounds(s.us)
			s.read(home, everyone)
			s.awaitRounds(s.us)
			s.wantPassed(s.eu, "out", "app", 2)

			s.eu.StoreOffset("out", "app", 6)
			s.read(home, everyone)
			s.wantPassed(s.eu, "out", "app", 10)
		})
	}
}

func TestProgressCountsWhatCameFromADestinationThatHasLostIt(t *testing.T) {
	s := newSites(t)
	s.send(5)
	s.run(mirror).stopAfter(5)
	s.recreateSource()
	if n := s.waiting(home); n != 5 {
		t.Errorf("%d messages are waiting, want the 5 that only us has", n)
	}
}

func TestProgressCountsNoEchoThatTheLinkHasPassed(t *testing.T) {
	s := newSites(t)
	s.run(mirror + "," + home)
	s.wantStream(s.us, "in", s.send(5))
	eventually(t, "nothing is waiting", func() bool { return s.waiting(home) == 0 })
}

func (s *sites) waiting(link string) int64 {
	s.t.Helper()
	p, err := stream.ReadProgress(s.t.Context(), plan.For(s.load(link).Links[0]).Stream(), network())
	if err != nil {
		s.t.Fatal(err)
	}
	return p.Waiting
}

func TestCopyIsReadWithoutItsSourceAfterARename(t *testing.T) {
	s := newSites(t)
	s.send(10)
	s.run(carrying).stopAfter(10)
	s.eu.StoreOffset("out", "app", 4)
	link := with(renamed(carrying), "renamed_from: l")
	car := s.run(link)
	s.wantPassed(s.us, "in", "app", 4)
	s.awaitRounds(s.eu)
	car.stop()
	before := len(s.eu.Calls("stream.open"))
	state := s.read(link, nil)
	if last := state.LastCopied; last == nil || last.SourceOffset != 9 || last.Time.IsZero() {
		t.Errorf("the last message copied is %+v, want offset 9 and its time", last)
	}
	if c := state.Consumers; len(c) != 1 || c[0].State != stream.Carried || *c[0].SourceOffset != 3 || c[0].Left != 6 {
		t.Errorf("the consumers are %+v, want one that is carried from offset 3, with 6 left", c)
	}
	if len(s.eu.Calls("stream.open")) > before {
		t.Error("the source was dialled")
	}
}

func TestProgressListsWhatIsNotCarriedAndChangesNothing(t *testing.T) {
	s := newSites(t)
	progress := func() stream.Progress {
		t.Helper()
		changes := func() (n int) {
			for _, method := range []string{"stream.store-offset", "stream.create", "stream.publish"} {
				n += len(s.eu.Calls(method)) + len(s.us.Calls(method))
			}
			return n
		}
		before := changes()
		p, err := stream.ReadProgress(t.Context(), plan.For(s.load(carrying).Links[0]).Stream(), network())
		if err != nil || changes() != before {
			t.Fatalf("made %d changes, and ended with %v", changes()-before, err)
		}
		return p
	}
	s.send(10)
	if p := progress(); p.Waiting != 10 {
		t.Errorf("before the link ran: %+v", p)
	}
	for _, name := range []string{"app", "audit-1", "audit-2", "other"} {
		s.eu.StoreOffset("out", name, 5)
	}
	car := s.run(carrying)
	s.wantStream(s.us, "in", s.sent)
	s.awaitRounds(s.eu)
	car.stopAfter(10)
	s.send(2)
	s.eu.StoreOffset("out", "audit-1", 7)
	s.us.StoreOffset("in", "audit-2", 7)
	want := stream.Progress{Waiting: 2, Consumers: []stream.ConsumerProgress{
		{Name: "app", Offset: 4, State: stream.Carried}, {Name: "audit-1", Offset: 6, State: stream.Behind},
		{Name: "audit-2", Offset: 4, State: stream.Moved}, {Name: "other", Offset: 4, State: stream.Unlisted},
	}}
	if p := progress(); !reflect.DeepEqual(p, want) {
		t.Errorf("got %+v, want %+v", p, want)
	}
	s.us.DeleteStream("in")
	if p := progress(); p.Waiting != 12 || p.Consumers[0].State != stream.Behind {
		t.Errorf("without the destination: %+v", p)
	}
}
