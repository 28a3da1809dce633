// Package logwriter keeps a log that is not being read, such as a full pipe, from blocking those who write to it.
package logwriter

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// backlog holds the burst of a thousand links that change state together.
	backlog = 4096
	// flushTimeout is how long a stop waits for the last lines.
	flushTimeout = 2 * time.Second
)

// Writer takes one line with each Write. Lines that find the backlog full, or that cannot be written, are lost and counted.
type Writer struct {
	out   io.Writer
	lines chan []byte // nil marks the end
	lost  atomic.Int64
}

// New returns a writer that holds its lines until it is started.
func New(out io.Writer) *Writer {
	return &Writer{out: out, lines: make(chan []byte, backlog)}
}

func (w *Writer) Write(line []byte) (int, error) {
	select {
	case w.lines <- bytes.Clone(line):
	default:
		w.lost.Add(1)
	}
	return len(line), nil
}

// Start begins to write. The function that it returns waits a short while for the lines so far.
func (w *Writer) Start() (flush func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for line := <-w.lines; line != nil; line = <-w.lines {
			if _, err := w.out.Write(line); err != nil {
				w.lost.Add(1)
			}
		}
	}()
	return func() {
		timeout := time.After(flushTimeout)
		select {
		case w.lines <- nil:
		case <-timeout:
			return
		}
		select {
		case <-done:
		case <-timeout:
		}
	}
}

// Collector counts the lost lines.
func (w *Writer) Collector() prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "wanbridge_log_lines_lost_total",
		Help: "Log lines that were lost because standard error was blocked or closed.",
	}, func() float64 { return float64(w.lost.Load()) })
}
