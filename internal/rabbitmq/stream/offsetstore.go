package stream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

const (
	// bias is added to every stored number. A broker forgets a stored offset that is below the oldest one
	// that retention has left, and no stream will ever be this long.
	bias = 1 << 62
	// maxStored is the highest number that can be stored.
	maxStored = bias - 1
	// wordSize is how many bytes of a text fit in one number.
	wordSize = 7
)

// offsetStore keeps named numbers in one stream, as stored offsets.
type offsetStore struct {
	conn   *streamwire.Conn
	stream string
}

func (s offsetStore) load(ctx context.Context, name string) (n uint64, found bool, err error) {
	stored, found, err := s.conn.QueryOffset(ctx, s.stream, name)
	return stored &^ bias, found, err
}

// send stores a number without waiting to hear that it arrived. If it cannot be sent, the next load or store fails.
func (s offsetStore) send(name string, n uint64) { s.conn.StoreOffset(s.stream, name, n|bias) }

// store stores a number and reads it back, which shows that it arrived, and so did all that were sent before it.
func (s offsetStore) store(ctx context.Context, name string, n uint64) error {
	s.send(name, n)
	stored, found, err := s.load(ctx, name)
	if err == nil && (!found || stored != n) {
		return errNotKept
	}
	return err
}

// storeText stores a link's name. A stream keeps only numbers, so the text is spelled out under its digest
// first, and then one store makes the entry point to it. The last word ends in a zero byte.
func (s offsetStore) storeText(ctx context.Context, name, text string) error {
	sum, index := digest(text), 0
	for letters := range slices.Chunk([]byte(text+"\x00"), wordSize) {
		var word [8]byte
		copy(word[1:], letters)
		s.send(wordName(sum, index), binary.BigEndian.Uint64(word[:]))
		index++
	}
	return s.store(ctx, name, sum)
}

// loadText returns fallback where nothing is stored.
func (s offsetStore) loadText(ctx context.Context, name, fallback string) (string, error) {
	sum, found, err := s.load(ctx, name)
	if err != nil || !found || sum == digest(fallback) {
		return fallback, err
	}
	var text []byte
	for index := 0; len(text) <= maxName && !bytes.HasSuffix(text, []byte{0}); index++ {
		word, _, err := s.load(ctx, wordName(sum, index))
		if err != nil {
			return "", err
		}
		text = append(text, binary.BigEndian.AppendUint64(nil, word)[1:]...)
	}
	if spelled := string(bytes.TrimRight(text, "\x00")); digest(spelled) == sum {
		return spelled, nil
	}
	return "", fmt.Errorf("the stored offset %q points to a name that is not there", name)
}

// locate turns an offset specification into an offset, which only the chunk found there reveals. Storing a number makes
// sure that there is one, even at the end of a quiet stream.
func (s offsetStore) locate(ctx context.Context, from streamwire.OffsetSpec, timeout time.Duration) (uint64, error) {
	chunks := make(chan streamwire.Chunk, 1)
	if err := s.conn.Subscribe(ctx, s.stream, from, streamwire.SendOrDrop(chunks)); err != nil {
		return 0, err
	}
	if err := s.conn.Credit(1); err != nil {
		return 0, err
	}
	s.send(storedName("@probe"), 0)
	// A subscription that outlived a timeout would make the broker refuse every later one on this connection.
	chunk, err := s.conn.AwaitChunk(ctx, chunks, timeout)
	return chunk.First, cmp.Or(err, s.conn.Unsubscribe(ctx))
}
