package stream

import (
	"context"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// modelStream is a stream in memory, and the link that writes to it from the other stream.
type modelStream struct {
	chunks []modelChunk
	first  int // retention has removed the chunks before it
	next   uint64
	open   []modelMessage // of the chunk that is being written
	size   int            // of each message

	other        *modelStream
	scan, lastID uint64
	sent         *sentIDs
	keeps        func(body int) bool // the link's filter; nil if it has none
	bytesRead    int
}

type modelChunk struct {
	first    uint64
	messages []modelMessage // none in a chunk of stored offsets
}

type modelMessage struct {
	body    int
	id      uint64 // 0 unless a link wrote it
	sibling bool   // another link from the same source did
}

func newModelStreams(size int) (source, destination *modelStream) {
	source, destination = &modelStream{size: size, sent: &sentIDs{}}, &modelStream{size: size, sent: &sentIDs{}}
	source.other, destination.other = destination, source
	return source, destination
}

func (s *modelStream) endChunk() {
	if len(s.open) > 0 {
		s.chunks, s.next, s.open = append(s.chunks, modelChunk{s.next, s.open}), s.next+uint64(len(s.open)), nil
	}
}

func (s *modelStream) storeOffset() {
	s.endChunk()
	s.chunks, s.next = append(s.chunks, modelChunk{first: s.next}), s.next+1
}

// messages iterates over what retention has left.
func (s *modelStream) messages(yield func(uint64, modelMessage) bool) {
	for _, c := range s.chunks[s.first:] {
		for i, m := range c.messages {
			if !yield(c.first+uint64(i), m) {
				return
			}
		}
	}
}

// copyIn lets the link look at up to n messages, and write chunks of a size.
func (s *modelStream) copyIn(n, chunkSize int) {
	for offset, m := range s.other.messages {
		if offset < s.scan || n == 0 {
			continue
		}
		s.scan, n = offset+1, n-1
		switch {
		case m.id != 0: // an echo
		case s.keeps == nil || s.keeps(m.body):
			s.open, s.lastID = append(s.open, modelMessage{body: m.body, id: offset + 1}), offset+1
			s.sent.add(offset + 1)
		}
		if len(s.open) >= chunkSize {
			s.endChunk()
		}
	}
}

func (s *modelStream) summarize(c modelChunk) chunkSummary {
	summary := chunkSummary{first: c.first, end: c.first + uint64(max(len(c.messages), 1)), size: len(c.messages) * s.size}
	for _, m := range c.messages {
		if summary.copied = append(summary.copied, m.id != 0); m.sibling {
			summary.siblingID = m.id
		} else {
			summary.lastID = max(summary.lastID, m.id)
		}
	}
	s.bytesRead += summary.size
	return summary
}

func (s *modelStream) from(offset uint64) []modelChunk {
	left := s.chunks[s.first:]
	i := slices.IndexFunc(left, func(c modelChunk) bool { return c.first+uint64(max(len(c.messages), 1)) > offset })
	if i < 0 {
		return nil
	}
	return left[i:]
}

func (s *modelStream) chunkAt(_ context.Context, offset uint64) (chunkSummary, bool, error) {
	if chunks := s.from(offset); len(chunks) > 0 {
		return s.summarize(chunks[0]), true, nil
	}
	return chunkSummary{}, false, nil
}

func (s *modelStream) readWhile(_ context.Context, from, end uint64, visit func(chunkSummary) bool) error {
	for _, c := range s.from(from) {
		if c.first >= end || !visit(s.summarize(c)) {
			break
		}
	}
	return nil
}

func (s *modelStream) readBelow(_ context.Context, limit, _ uint64) (uint64, error) {
	search := idSearch{end: limit}
	for _, c := range slices.Backward(s.other.from(0)) {
		if s.other.keeps == nil && c.first < limit && search.visit(s.other.summarize(c)) {
			break
		}
	}
	return search.id(), nil
}

func (s *modelStream) newMap() *offsetMap {
	return &offsetMap{log: s, sent: s.sent, walks: map[string]walk{}}
}

// modelConsumer has read a source below one offset, and is carried to another.
type modelConsumer struct {
	name         string
	limit, place uint64
}

// world is two linked streams, and consumers of the first.
type world struct {
	source, destination *modelStream
	places              *offsetMap
	consumers           []*modelConsumer
	bodies              int
	largestChunk        int
	alone               bool // the link is the destination's only writer
	forgot              bool // it has reconnected, and so does not know all the ids that it sent
	sibling             bool // a second link copies the source too, at its own pace
	siblingScan         uint64
}

func (w *world) write(s *modelStream, n, chunkSize int) {
	for range n {
		w.bodies++
		if s.open = append(s.open, modelMessage{body: w.bodies}); len(s.open) >= chunkSize {
			s.endChunk()
		}
	}
}

func (w *world) copyBySibling(skip uint64) {
	for offset, m := range w.source.messages {
		if offset >= w.siblingScan+skip && m.id == 0 {
			w.destination.open, w.siblingScan = append(w.destination.open, modelMessage{m.body, offset + 1, true}), offset+1
			return
		}
	}
}

// carry checks the two promises for each consumer.
func (w *world) carry(t *rapid.T) {
	w.destination.endChunk()
	for _, c := range w.consumers {
		found, err := w.places.find(context.Background(), c.name, max(c.limit, 1), c.place, w.destination.next)
		if err != nil {
			t.Fatal(err)
		}
		c.place = max(c.place, found.resume)
		read := map[int]bool{}
		for _, chunk := range w.source.chunks {
			for i, m := range chunk.messages {
				read[m.body] = read[m.body] || chunk.first+uint64(i) < max(c.limit, 1)
			}
		}
		repeats := 0
		for offset, m := range w.destination.messages {
			if offset < c.place && !read[m.body] {
				t.Fatalf("%s, which has read the source below %d, would resume at %d and skip offset %d", c.name, c.limit, c.place, offset)
			} else if offset >= c.place && read[m.body] {
				repeats++
			}
		}
		if allowed := w.allowedRepeats(); allowed >= 0 && repeats > allowed {
			t.Fatalf("%s, which has read the source below %d, would resume at %d and repeat %d messages", c.name, c.limit, c.place, repeats)
		}
	}
}

// allowedRepeats is negative where nothing is promised.
func (w *world) allowedRepeats() int {
	switch {
	case !w.alone:
		return -1
	case w.forgot:
		return w.largestChunk
	}
	return 0
}

func TestCarriedConsumerSkipsNothingAndWithOneWriterRepeatsAtMostAChunk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{alone: rapid.Bool().Draw(t, "alone"), largestChunk: rapid.SampledFrom([]int{1, 3, 10, 60}).Draw(t, "largest chunk")}
		// The larger the messages, the shorter the stretches that are leapt over.
		w.source, w.destination = newModelStreams(rapid.SampledFrom([]int{100, leapBytes / 8, leapBytes}).Draw(t, "message size"))
		w.places, w.consumers = w.destination.newMap(), []*modelConsumer{{name: "a"}}
		if every := rapid.IntRange(1, 4).Draw(t, "filter"); every > 1 {
			w.destination.keeps = func(body int) bool { return body%every == 0 }
		}
		w.sibling = !w.alone && rapid.Bool().Draw(t, "sibling")
		back := !w.alone && rapid.Bool().Draw(t, "link back")
		either := func(t *rapid.T) *modelStream {
			if rapid.Bool().Draw(t, "at the source") {
				return w.source
			}
			return w.destination
		}
		count, chunk := rapid.IntRange(1, 150), rapid.IntRange(1, w.largestChunk)
		step := func(t *rapid.T) {
			w.write(w.source, count.Draw(t, "published"), chunk.Draw(t, "chunk"))
			w.destination.copyIn(2*count.Draw(t, "copied"), chunk.Draw(t, "chunk"))
		}
		consume := func(t *rapid.T) {
			c := rapid.SampledFrom(w.consumers).Draw(t, "consumer")
			c.limit = max(c.limit, w.source.next-rapid.Uint64Range(0, w.source.next).Draw(t, "lag"))
			w.carry(t)
		}
		w.source.storeOffset() // a link's mark, so that a consumer at 0 has read nothing
		t.Repeat(map[string]func(*rapid.T){
			"publish and copy": step, "publish and copy more": step, "consume": consume, "consume more": consume,
			"store an offset": func(t *rapid.T) { either(t).storeOffset() },
			"retention": func(t *rapid.T) {
				s := either(t)
				s.first += rapid.IntRange(0, (len(s.chunks)-s.first)/3).Draw(t, "chunks")
			},
			"another writer": func(t *rapid.T) {
				if w.sibling && rapid.IntRange(0, 5).Draw(t, "by the sibling") > 0 {
					w.copyBySibling(rapid.Uint64Range(0, 200).Draw(t, "passed over"))
				} else if !w.alone {
					w.write(w.destination, rapid.IntRange(1, 3).Draw(t, "written"), w.largestChunk)
				}
			},
			"copy back": func(t *rapid.T) {
				// What retention takes before it is copied is a gap, which the link reports.
				if back && (w.destination.first == 0 || w.destination.chunks[w.destination.first].first <= w.source.scan) {
					w.source.copyIn(3*count.Draw(t, "copied"), chunk.Draw(t, "chunk"))
				}
			},
			"new consumer": func(*rapid.T) {
				if n := len(w.consumers); n < 4 {
					w.consumers = append(w.consumers, &modelConsumer{name: string(rune('a' + n))})
				}
			},
			"reconnect": func(t *rapid.T) {
				if rapid.IntRange(0, 2).Draw(t, "really") == 0 {
					clean := w.places.cleanUntil(0)
					w.destination.sent, w.forgot = &sentIDs{base: w.destination.lastID, last: w.destination.lastID}, true
					w.places = w.destination.newMap()
					w.places.markClean(0, clean)
				}
			},
		})
		w.carry(t)
	})
}

func TestCarryingReadsBackLittleOfWhatTheLinkHasSent(t *testing.T) {
	source, destination := newModelStreams(1 << 10)
	w := &world{source: source, destination: destination}
	places, place := destination.newMap(), uint64(0)
	const rounds, perRound = 5, 200_000
	for range rounds {
		for range 20 {
			w.write(source, perRound/20, 100)
			source.storeOffset()
		}
		destination.copyIn(perRound/2, 128)
		destination.storeOffset()
		destination.copyIn(perRound/2, 128)
		destination.endChunk()
		found, _ := places.find(t.Context(), "a", source.next, place, destination.next)
		if place = found.resume; place != destination.next {
			t.Fatalf("the consumer resumes at %d, want %d", place, destination.next)
		}
		destination.storeOffset()
	}
	if sent := rounds * perRound << 10; destination.bytesRead > sent/50 {
		t.Errorf("read %d bytes back of %d, want under 2%%", destination.bytesRead, sent)
	}
}

func TestFailBackPassesWhatTheOppositeLinkCopied(t *testing.T) {
	primary, spare := newModelStreams(100)
	w := &world{}
	w.write(primary, 100, 10)
	spare.copyIn(80, 10) // the last 20 never cross
	w.write(spare, 50, 10)
	primary.copyIn(1000, 10)
	for limit, want := range map[uint64]uint64{35: 35, 80: 80, 130: 80} {
		if found, _ := primary.newMap().find(t.Context(), "a", limit, 0, primary.next); found.resume != want {
			t.Errorf("having read the spare below %d, the consumer resumes at %d, want %d", limit, found.resume, want)
		}
	}
	spare.copyIn(1000, 10)
	if found, _ := primary.newMap().find(t.Context(), "a", spare.next, 0, primary.next); found.resume != primary.next {
		t.Errorf("having read everything, the consumer resumes at %d, want %d", found.resume, primary.next)
	}
}

func TestCopiesThatAnEarlierConnectionDeliveredLateAreNotPassedUnread(t *testing.T) {
	source, destination := newModelStreams(100)
	(&world{}).write(source, 10, 10)
	destination.copyIn(10, 10)
	destination.sent = &sentIDs{} // the new connection asked for the last id before they arrived
	if found, _ := destination.newMap().find(t.Context(), "a", 4, 0, destination.next); found.resume != 4 {
		t.Errorf("having read 4 messages, the consumer resumes at %d", found.resume)
	}
}

func TestSentIDsForgetOnlyTheOldest(t *testing.T) {
	var sent sentIDs
	for id := uint64(2); id <= 2*(maxRuns+10); id += 2 {
		sent.add(id)
	}
	if _, known := sent.between(0, sent.last); known || len(sent.runs) > maxRuns {
		t.Errorf("it still knows the first id, and holds %d runs", len(sent.runs))
	}
	if n, known := sent.between(sent.base, sent.last+7); !known || n != maxRuns/2+10 {
		t.Errorf("it counts %d ids (known: %t), want %d", n, known, maxRuns/2+10)
	}
}
