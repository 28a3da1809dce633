package stream

import (
	"bytes"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
)

const gzipCodec = 1

// encodeChunk starts at offset 100.
func encodeChunk(entries uint16, records uint32, data []byte) []byte {
	head := frame{chunkMagic << 4, userChunk}.u16(entries).u32(records).u64(0).u64(1).u64(100)
	return append(head.u32(crc32.ChecksumIEEE(data)).u32(uint32(len(data))).u64(0), data...)
}

func simple(messages ...string) (f frame) {
	for _, m := range messages {
		f = f.opaque(m)
	}
	return f
}

func batch(codec uint8, size int, data []byte) frame {
	return frame{batchFlag | codec<<4}.u16(2).u32(uint32(size)).opaque(string(data))
}

func zipped(plain []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(plain)
	_ = w.Close()
	return out.Bytes()
}

func TestDamagedChunksAreRefused(t *testing.T) {
	whole := encodeChunk(2, 2, simple("a", "b"))
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-1]++
	for name, raw := range map[string][]byte{
		"cut": whole[:len(whole)-1], "flipped": flipped, "no magic": append([]byte{0}, whole[1:]...),
		"too few records": encodeChunk(2, 3, simple("a", "b")), "too many entries": encodeChunk(1, 1, simple("a", "b")),
	} {
		if _, err := parseChunk(&decoder{rest: raw}); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestBatchThatCannotBeOpenedIsPassedOnWholeAndKeepsItsOffsets(t *testing.T) {
	const limit = 1 << 10
	plain, bomb := simple("b", "c"), simple("b", strings.Repeat("c", 8<<20))
	for name, entry := range map[string]frame{
		"cut":             batch(gzipCodec, len(plain), zipped(plain)[:15]),
		"short of one":    batch(0, 5, simple("b")),
		"private codec":   batch(7, len(plain), plain),
		"too large":       batch(gzipCodec, len(bomb), zipped(bomb)),
		"larger than put": batch(gzipCodec, limit, zipped(bomb)),
	} {
		chunk, err := parseChunk(&decoder{rest: encodeChunk(3, 4, slices.Concat(simple("a"), entry, simple("d")))})
		got := slices.Collect(chunk.Records(0, limit))
		if err != nil || len(got) != 3 || got[1].Err == nil || !bytes.HasSuffix(entry, got[1].Data) || len(got[1].Data) == 0 ||
			got[1].Offset != 101 || got[1].End != 103 || got[2].Offset != 103 || string(got[2].Data) != "d" {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func FuzzRecordsCoverTheChunksOffsets(f *testing.F) {
	plain := simple("b", "c")
	f.Add(uint16(2), uint32(2), []byte(plain))
	for codec := range uint8(5) {
		f.Add(uint16(2), uint32(3), []byte(slices.Concat(simple("a"), batch(codec, len(plain), zipped(plain)))))
	}
	f.Fuzz(func(t *testing.T, entries uint16, records uint32, data []byte) {
		_, _ = parseChunk(&decoder{rest: data})
		chunk, err := parseChunk(&decoder{rest: encodeChunk(entries, records, data)})
		if err != nil {
			return
		}
		next := chunk.First
		for record := range chunk.Records(0, 1<<20) {
			if record.Offset != next || record.End <= next {
				t.Fatalf("offsets %d to %d follow %d", record.Offset, record.End, next)
			}
			next = record.End
		}
		if next != chunk.End {
			t.Fatalf("the records end at %d, and the chunk at %d", next, chunk.End)
		}
	})
}
