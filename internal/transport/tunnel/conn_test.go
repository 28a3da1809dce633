package tunnel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

// wire keeps what is written for reading. When it is empty, a Read times out.
type wire struct {
	net.Conn
	bytes.Buffer
}

func (w *wire) Write(p []byte) (int, error) { return w.Buffer.Write(p) }

func (w *wire) Read(p []byte) (int, error) {
	if w.Len() == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	return w.Buffer.Read(p)
}

// looped returns a compressing Conn that reads what it wrote.
func looped() (*Conn, *wire) {
	w := new(wire)
	c := NewConn(w, NewMeters(nil).For("eu"))
	c.Compress()
	return c, w
}

// orders returns JSON with fresh ids and numbers.
func orders(size int, seed uint64) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"id":"%08x","customer":{"country":"DE","segment":"retail"},"status":"awaiting_payment",`+
			`"currency":"EUR","warehouse":"hamburg-north","amount":%d}`, random.Uint32(), random.IntN(9999))
	}
	return text[:size]
}

func noise(size int, seed uint64) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(p)
	return p
}

// arrived reads all that can be read without waiting.
func arrived(t rapid.TB, c *Conn) []byte {
	t.Helper()
	got, err := io.ReadAll(c)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read: %v", err)
	}
	return got
}

func TestEachWriteCanBeReadAtOnceThroughAnyTimeouts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sender, sent := looped()
		receiver, received := looped()
		for range rapid.IntRange(1, 8).Draw(t, "writes") {
			content := rapid.SampledFrom([]func(int, uint64) []byte{orders, noise}).Draw(t, "content")
			want := content(rapid.IntRange(0, 3*Chunk).Draw(t, "size"), rapid.Uint64().Draw(t, "seed"))
			sender.compressing.Store(rapid.Bool().Draw(t, "compress"))
			if n, err := sender.Write(want); n != len(want) || err != nil {
				t.Fatalf("wrote %d of %d: %v", n, len(want), err)
			}
			var got []byte
			for step := rapid.IntRange(1, 9).Draw(t, "first piece"); sent.Len() > 0; step *= 2 {
				_, _ = received.Write(sent.Next(step))
				got = append(got, arrived(t, receiver)...)
			}
			if !bytes.Equal(got, want) {
				t.Fatalf("read %d bytes that differ from the %d written", len(got), len(want))
			}
		}
	})
}

func TestLoneMessagesCompressAndNoiseHardlyGrows(t *testing.T) {
	for name, want := range map[string]struct {
		content func(int, uint64) []byte
		ratio   float64
	}{"JSON": {orders, 0.2}, "noise": {noise, 1.01}} {
		c, w := looped()
		for seed := range uint64(1000) {
			_, _ = c.Write(want.content(1024, seed))
		}
		if ratio := float64(w.Len()) / (1000 * 1024); ratio > want.ratio {
			t.Errorf("%s takes %.3f of its size, want at most %.2f", name, ratio, want.ratio)
		}
	}
}

// If a secret were in the compressor's history, a message that guessed it would come out shorter.
func TestCredentialsNeverMeetTheCompressor(t *testing.T) {
	password, token := noise(500, 1), noise(500, 2)
	sizeAfterLogin := func(guess []byte) int {
		w := new(wire)
		c := NewConn(w, NewMeters(nil).For("eu"))
		_, _ = c.Write(password)
		c.Compress()
		_, _ = c.Write(orders(1024, 0))
		_ = c.Private(func() error { _, err := c.Write(token); return err })
		before := w.Len()
		_, _ = c.Write(guess)
		return w.Len() - before
	}
	wrong := sizeAfterLogin(noise(500, 3))
	if a, b := sizeAfterLogin(password), sizeAfterLogin(token); a != wrong || b != wrong {
		t.Errorf("right guesses take %d and %d bytes, and a wrong one %d", a, b, wrong)
	}
	if repeat := sizeAfterLogin(orders(500, 0)); repeat > 50 {
		t.Errorf("a repeated message takes %d bytes: compression did not resume", repeat)
	}
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleConnectionGivesItsMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conns, base := make([]*Conn, 20), liveHeap()
		exchange := func(p []byte) (bytesEach int) {
			for i, c := range conns {
				if c == nil {
					c, _ = looped()
					conns[i] = c
				}
				if _, _ = c.Write(p); !bytes.Equal(arrived(t, c), p) {
					t.Fatal("the bytes changed")
				}
			}
			defer runtime.KeepAlive(conns)
			return (liveHeap() - base) / len(conns)
		}
		busy := exchange(orders(8*Chunk, 0))
		time.Sleep(maxIdle + time.Second)
		idle := exchange([]byte("heartbeat"))
		t.Logf("both ends hold %d KiB when busy and %d KiB when idle", busy>>10, idle>>10)
		if busy > 1500<<10 || idle > 100<<10 {
			t.Errorf("that is too much")
		}
		exchange(orders(Chunk, 1))
	})
}

func frame(kind byte, payload []byte, plainSize int) []byte {
	h := headerOf(kind, len(payload), plainSize)
	return append(h[:], payload...)
}

func zstdOf(plain []byte, window int) []byte {
	var out bytes.Buffer
	w, _ := zstd.NewWriter(&out, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1))
	_, _ = w.Write(plain)
	_ = w.Flush()
	return out.Bytes()
}

var corrupt = map[string][]byte{
	"an unknown kind":        frame(9, nil, 0),
	"sizes that disagree":    frame(kindPlain, []byte("abc"), 2),
	"not zstd":               frame(kindCompressed, []byte("not zstd at all"), 10),
	"less than it declares":  frame(kindCompressed, zstdOf([]byte("short"), window), 99),
	"a bomb":                 frame(kindCompressed, zstdOf(make([]byte, 8<<20), window), 100),
	"a window past the most": frame(kindCompressed, zstdOf(make([]byte, 100), 2*maxWindow), 100),
}

func TestCorruptFramesEndTheConnection(t *testing.T) {
	for name, input := range corrupt {
		c, w := looped()
		_, _ = w.Write(slices.Concat(input, frame(kindPlain, []byte("next"), 4)))
		for range 2 {
			if got, err := io.ReadAll(c); len(got) > 0 || !errors.Is(err, ErrCorrupt) {
				t.Errorf("%s: read %d bytes and %v", name, len(got), err)
			}
		}
	}
}

func TestACutInsideAFrameIsNoCleanEnd(t *testing.T) {
	for _, whole := range [][]byte{frame(kindPlain, []byte("abc"), 3), frame(kindCompressed, zstdOf([]byte("abc"), window), 3)} {
		for n := 1; n <= len(whole); n++ {
			c, _ := looped()
			c.reader.from = bytes.NewReader(whole[:n])
			if _, err := io.ReadAll(c); errors.Is(err, io.ErrUnexpectedEOF) != (n < len(whole)) {
				t.Errorf("%d of %d bytes: %v", n, len(whole), err)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, input := range corrupt {
		f.Add(input)
	}
	f.Add(slices.Concat(frame(kindCompressed, zstdOf(orders(999, 0), window), 999), frame(kindReset, nil, 0)))
	f.Fuzz(func(t *testing.T, input []byte) {
		c, w := looped()
		_, _ = w.Write(input)
		n, err := io.Copy(io.Discard, c)
		if n > int64(len(input)/headerSize)<<16 || !errors.Is(err, ErrCorrupt) && !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("read %d bytes and %v", n, err)
		}
	})
}

func BenchmarkTunnel(b *testing.B) {
	for name, content := range map[string]func(int, uint64) []byte{"JSON": orders, "noise": noise} {
		b.Run(name, func(b *testing.B) {
			c, _ := looped()
			data, into := content(64*Chunk, 0), make([]byte, Chunk)
			b.SetBytes(Chunk)
			for i := 0; b.Loop(); i++ {
				_, _ = c.Write(data[i%64*Chunk:][:Chunk])
				_, _ = io.ReadFull(c, into)
			}
		})
	}
}
