package tunnel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// reader decodes frames. It reads no further than its caller does, which passes back-pressure on, and
// keeps its place through a timeout.
type reader struct {
	from  io.Reader
	meter byteCounters

	header   header
	payload  []byte // of a compressed frame
	received int    // bytes of the header and that payload
	left     int    // plain bytes of the current frame that the caller has yet to read

	blocks       bytes.Reader
	decompressor *zstd.Decoder // nil while the peer is idle
	corrupt      error
}

func (r *reader) read(p []byte) (n int, err error) {
	for r.left == 0 && r.corrupt == nil {
		if err := r.nextFrame(); err != nil {
			return 0, err
		}
	}
	if r.corrupt != nil {
		return 0, r.corrupt
	}
	p = p[:min(len(p), r.left)]
	if r.header.kind() == kindPlain {
		n, err = r.from.Read(p)
		r.left -= n
		if r.left > 0 {
			err = midFrame(err)
		}
		return n, err
	}
	if n, err = io.ReadFull(r.decompressor, p); err != nil {
		return 0, r.fail(err.Error())
	}
	if r.left -= n; r.left == 0 && r.blocks.Len() > 0 {
		return 0, r.fail("it holds more than it declares")
	}
	return n, nil
}

func (r *reader) nextFrame() error {
	if err := r.fill(r.header[:], 0); err != nil {
		return err
	}
	size, plainSize := r.header.size(), r.header.plainSize()
	switch kind := r.header.kind(); {
	case kind == kindPlain && size == plainSize:
	case kind == kindReset && size == 0 && plainSize == 0:
		r.decompressor, r.payload = nil, nil
		r.blocks.Reset(nil)
	case kind == kindCompressed && plainSize > 0:
		r.payload = slices.Grow(r.payload[:0], size)[:size]
		if err := r.fill(r.payload, headerSize); err != nil {
			return err
		}
		if err := r.decompress(); err != nil {
			return r.fail(err.Error())
		}
	default:
		return r.fail(fmt.Sprintf("header % x", r.header))
	}
	r.received, r.left = 0, plainSize
	r.meter.add(plainSize, headerSize+size)
	return nil
}

// fill completes the part of the frame that starts at offset.
func (r *reader) fill(part []byte, offset int) error {
	if have := r.received - offset; have < len(part) {
		n, err := io.ReadFull(r.from, part[have:])
		if r.received += n; r.received > 0 {
			return midFrame(err)
		}
		return err
	}
	return nil
}

func (r *reader) decompress() (err error) {
	r.blocks.Reset(r.payload)
	if r.decompressor == nil {
		// With a concurrency of one it reads only the blocks that it is asked for, and starts no goroutine.
		r.decompressor, err = zstd.NewReader(&r.blocks, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow), zstd.WithDecodeBuffersBelow(0))
	}
	return err
}

func (r *reader) fail(why string) error {
	r.corrupt = fmt.Errorf("%w: %s", ErrCorrupt, why)
	return r.corrupt
}

func midFrame(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
