package tunnel

import (
	"bytes"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// Heartbeats, acks and depth samples are shorter than this, so they never start a compressor.
	minCompressed = 192
	// A compressor and its decompressor hold about a megabyte, which an idle link gives back.
	maxIdle = 10 * time.Second
)

// writer sends frames. Each is written at once: batching is the caller's business, and the stream's
// history lets even a lone message compress well.
type writer struct {
	to    io.Writer
	meter byteCounters

	frame      bytes.Buffer
	compressor *zstd.Encoder // nil while idle
	lastUse    time.Time
}

// write sends up to Chunk bytes.
func (w *writer) write(p []byte, mayCompress bool) error {
	w.frame.Reset()
	if mayCompress && len(p) >= minCompressed {
		if err := w.compress(p); err != nil {
			return err
		}
	} else {
		w.resetIfIdle()
		w.begin(kindPlain, len(p))
		w.frame.Write(p)
	}
	if _, err := w.to.Write(w.frame.Bytes()); err != nil {
		return err
	}
	w.meter.add(len(p), w.frame.Len())
	return nil
}

func (w *writer) begin(kind byte, size int) {
	h := headerOf(kind, size, size)
	w.frame.Write(h[:])
}

func (w *writer) compress(p []byte) (err error) {
	if w.compressor == nil {
		// With a concurrency of one it starts no goroutine, and so needs no closing. TLS checks integrity.
		w.compressor, err = zstd.NewWriter(&w.frame, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window),
			zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
		if err != nil {
			return err
		}
	}
	w.lastUse = time.Now()
	w.begin(kindCompressed, 0)
	if _, err := w.compressor.Write(p); err != nil {
		return err
	}
	if err := w.compressor.Flush(); err != nil {
		return err
	}
	h := headerOf(kindCompressed, w.frame.Len()-headerSize, len(p))
	copy(w.frame.Bytes(), h[:])
	return nil
}

// resetIfIdle frees the compressor and tells the peer, along with the next short write, such as a heartbeat.
// A timer could not tell the peer, since it would write under whatever deadline the caller last set.
func (w *writer) resetIfIdle() {
	if w.compressor != nil && time.Since(w.lastUse) > maxIdle {
		w.compressor, w.frame = nil, bytes.Buffer{}
		w.begin(kindReset, 0)
	}
}
