package stream

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	chunkMagic    = 0x5
	userChunk     = 0 // the other types hold the broker's record of stored offsets and producers
	snapshotChunk = 2
	batchFlag     = 0x80 // in the first byte of an entry, followed by three bits for the codec
)

// ErrChunkTooLarge ends a connection on which a chunk over Options.MaxChunk arrives.
var ErrChunkTooLarge = errors.New("a chunk of the stream is too large to hold")

// Chunk is what a broker wrote to a stream in one go. It takes up the offsets from First to before End.
type Chunk struct {
	First, End uint64
	Time       time.Time // by the broker's clock
	Size       int       // in bytes
	entries    []entry
	tracking   []byte
	snapshot   bool
}

// entry is one message, or a batch that a client made of several.
type entry struct {
	data    []byte
	batch   bool
	codec   uint8
	records uint16
	size    uint32 // of a batch once decompressed
}

// Record is a message and the offsets that it takes up. If Err is set it is instead a batch that
// cannot be opened, as it is stored.
type Record struct {
	Offset, End uint64
	Data        []byte
	Err         error
}

func parseChunk(f *decoder) (Chunk, error) {
	magic, kind, entries, records := f.u8()>>4, f.u8(), f.u16(), f.u32()
	chunk := Chunk{Time: time.UnixMilli(int64(f.u64()))}
	f.u64() // the epoch
	chunk.First = f.u64()
	chunk.End = chunk.First + uint64(records)
	checksum, size := f.u32(), f.u32()
	f.u64() // the sizes of the trailer, which follows the data, and of the Bloom filter, which is not sent
	data := decoder{rest: f.take(size)}
	if f.err != nil || magic != chunkMagic {
		return Chunk{}, errMalformed
	}
	if crc32.ChecksumIEEE(data.rest) != checksum {
		return Chunk{}, fmt.Errorf("the chunk at offset %d fails its checksum", chunk.First)
	}
	chunk.Size, chunk.tracking = int(size), f.rest
	if kind != userChunk {
		chunk.tracking, chunk.snapshot = data.take(data.u32()), kind == snapshotChunk
		return chunk, nil
	}
	chunk.entries = make([]entry, 0, min(int(entries), len(data.rest)/4))
	for len(data.rest) > 0 && len(chunk.entries) < int(entries) {
		e := entry{records: 1, batch: data.rest[0]&batchFlag != 0}
		if e.batch {
			e.codec, e.records, e.size = data.u8()>>4&7, data.u16(), data.u32()
		}
		e.data = data.take(data.u32())
		chunk.entries = append(chunk.entries, e)
		records -= uint32(e.records)
	}
	if data.err != nil || len(data.rest) > 0 || records != 0 {
		return Chunk{}, fmt.Errorf("the chunk at offset %d does not hold the entries that it says", chunk.First)
	}
	return chunk, nil
}

// HasMessages is false for one of the broker's own chunks.
func (c Chunk) HasMessages() bool { return len(c.entries) > 0 }

// Records iterates over the messages from an offset on. It holds one decompressed batch at a time, of
// at most limit bytes. A record's data shares the memory of its chunk or batch.
func (c Chunk) Records(from uint64, limit int64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		end := c.First
		for _, e := range c.entries {
			offset := end
			end += uint64(e.records)
			if end <= from || end == offset {
				continue
			}
			if !e.batch {
				if !yield(Record{Offset: offset, End: end, Data: e.data}) {
					return
				}
				continue
			}
			messages, err := e.open(limit)
			if err != nil && !yield(Record{offset, end, e.data, fmt.Errorf("a batch of %d messages cannot be opened: %w", e.records, err)}) {
				return
			}
			for _, message := range messages {
				if offset++; offset > from && !yield(Record{Offset: offset - 1, End: offset, Data: message}) {
					return
				}
			}
		}
	}
}

// open returns all of a batch's messages, or none.
func (e entry) open(limit int64) ([][]byte, error) {
	plain, err := e.decompress(limit)
	if err != nil {
		return nil, err
	}
	f := decoder{rest: plain}
	messages := make([][]byte, 0, min(int(e.records), len(plain)/4))
	for len(f.rest) > 0 && len(messages) < int(e.records) {
		messages = append(messages, f.take(f.u32()))
	}
	if f.err != nil || len(f.rest) > 0 || len(messages) != int(e.records) {
		return nil, errors.New("it does not hold the messages that it says")
	}
	return messages, nil
}

// maxZstdWindow is the largest that zstd's own tool reads without being asked.
const maxZstdWindow = 128 << 20

// Decoders are kept because each brings buffers far larger than most batches.
var (
	zstdReaders = sync.Pool{New: func() any {
		r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)) // fails only on a bad option
		return r
	}}
	snappyReaders = sync.Pool{New: func() any { return snappy.NewReader(nil) }}
)

func (e entry) decompress(limit int64) (plain []byte, err error) {
	var r io.Reader = bytes.NewReader(e.data)
	switch e.codec {
	case 0:
		return e.data, nil
	case 1:
		r, err = gzip.NewReader(r)
	case 2:
		decoder := snappyReaders.Get().(*snappy.Reader)
		defer snappyReaders.Put(decoder)
		decoder.Reset(r)
		r = decoder
	case 3:
		r = lz4.NewReader(r)
	case 4:
		decoder := zstdReaders.Get().(*zstd.Decoder)
		defer zstdReaders.Put(decoder)
		r, err = decoder, decoder.Reset(r)
	default:
		err = fmt.Errorf("its compression, type %d, is the publisher's own", e.codec)
	}
	if err != nil {
		return nil, err
	}
	if int64(e.size) > limit {
		return nil, fmt.Errorf("it expands to %d bytes, with a limit of %d", e.size, limit)
	}
	// Memory follows the bytes that come out, and not the size that the publisher claims.
	return io.ReadAll(io.LimitReader(r, int64(e.size)+1))
}

// TrackingEntry is a name that a stream keeps a number under: a producer's last id, or a stored offset.
type TrackingEntry struct {
	Name     string
	Value    uint64
	Producer bool
}

const trackedProducer = 0 // the type of an entry; the others are offsets and timestamps

// IsSnapshot is true for the chunk that begins a segment, and lists all that the stream tracked until then.
func (c Chunk) IsSnapshot() bool { return c.snapshot }

// Tracking iterates over what a broker recorded in a chunk. No command lists these names. For a chunk of
// messages they include the producers that wrote it, unless it came from Peek.
func (c Chunk) Tracking() iter.Seq[TrackingEntry] {
	return func(yield func(TrackingEntry) bool) {
		for f := (decoder{rest: c.tracking}); len(f.rest) > 0; {
			entry := TrackingEntry{Producer: f.u8() == trackedProducer}
			entry.Name = string(f.take(uint32(f.u8())))
			if entry.Producer && c.snapshot {
				f.u64() // the chunk that it last wrote
			}
			if entry.Value = f.u64(); f.err != nil || !yield(entry) {
				return
			}
		}
	}
}
