// Package logwriter keeps a log that is not being read, such as a full pipe or disk, from blocking those who write to it.
package logwriter

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// chunkSize is the most that a pipe takes in one piece, so the lines of two logs that share a pipe never mix.
	chunkSize = 4096
	// flushTimeout is how long a stop waits for the last lines.
	flushTimeout = 2 * time.Second
)

// Writer takes one line with each Write. Lines that find the backlog full, or that cannot be written, are lost and counted.
type Writer struct {
	out     io.Writer
	backlog int // bytes
	added   chan struct{}
	torn    bool // the output ends in the middle of a line; only the goroutine that writes uses it

	mu      sync.Mutex
	chunks  [][]byte // of whole lines
	waiting int      // the bytes in chunks
	pending int64    // lines that are neither written nor lost
	loss    Loss
}

// Loss is what a writer has lost.
type Loss struct {
	Lines int64
	Last  time.Time
	Err   error // of the last loss; nil if the backlog was full
}

// New returns a writer that holds up to backlog bytes of lines, until it is started and whenever out is slow.
func New(out io.Writer, backlog int) *Writer {
	return &Writer{out: out, backlog: backlog, added: make(chan struct{}, 1)}
}

// Write never blocks, and never fails.
func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch last := len(w.chunks) - 1; {
	case w.waiting+len(line) > w.backlog:
		w.lose(1, nil)
		return len(line), nil
	case last >= 0 && len(w.chunks[last])+len(line) <= chunkSize:
		w.chunks[last] = append(w.chunks[last], line...)
	default:
		w.chunks = append(w.chunks, append(make([]byte, 0, max(len(line), min(w.waiting, chunkSize))), line...))
	}
	w.waiting, w.pending = w.waiting+len(line), w.pending+countLines(line)
	select {
	case w.added <- struct{}{}:
	default:
	}
	return len(line), nil
}

func countLines(text []byte) int64 { return int64(bytes.Count(text, []byte{'\n'})) }

func (w *Writer) lose(lines int64, err error) { w.loss = Loss{w.loss.Lines + lines, time.Now(), err} }

// Loss returns what has been lost so far.
func (w *Writer) Loss() Loss {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.loss
}

// Start begins to write. The function that it returns waits a short while for the lines so far, and counts those still unwritten.
func (w *Writer) Start() (flush func() (unwritten int64)) {
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for stopped := false; !stopped; w.drain() {
			select {
			case <-w.added:
			case <-stop:
				stopped = true
			}
		}
	}()
	stopOnce := sync.OnceFunc(func() { close(stop) })
	return func() int64 {
		stopOnce()
		select {
		case <-done:
		case <-time.After(flushTimeout):
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.pending
	}
}

// drain writes until nothing waits. It holds the lock except while it writes.
func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.chunks) > 0 {
		chunk := w.chunks[0]
		w.chunks[0] = nil
		w.chunks, w.waiting = w.chunks[1:], w.waiting-len(chunk)
		w.mu.Unlock()
		n, err := w.put(chunk)
		w.mu.Lock()
		if w.pending -= countLines(chunk); err != nil {
			w.lose(countLines(chunk[n:]), err)
		}
	}
}

// put first ends a line that a full disk has cut short, which would otherwise spoil the next line too.
func (w *Writer) put(chunk []byte) (n int, err error) {
	if w.torn {
		if _, err := w.out.Write([]byte{'\n'}); err != nil {
			return 0, err
		}
	}
	n, err = w.out.Write(chunk)
	w.torn = err != nil && n > 0 && chunk[n-1] != '\n'
	return n, err
}
