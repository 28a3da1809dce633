package main

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// logBacklog holds the burst of a thousand links that change state together.
	logBacklog = 4096
	// logFlushTimeout is how long a stop waits for the last lines.
	logFlushTimeout = 2 * time.Second
)

// logWriter keeps a log that is not being read, such as a full pipe, from stopping those who write to it.
// Each Write is one line. Lines that find the backlog full, or that cannot be written, are lost and counted.
type logWriter struct {
	out   io.Writer
	lines chan []byte // nil marks the end
	lost  atomic.Int64
}

func newLogWriter(out io.Writer) *logWriter {
	return &logWriter{out: out, lines: make(chan []byte, logBacklog)}
}

func (w *logWriter) Write(line []byte) (int, error) {
	select {
	case w.lines <- bytes.Clone(line):
	default:
		w.lost.Add(1)
	}
	return len(line), nil
}

// start begins to write. The function that it returns waits a short while for the lines so far.
func (w *logWriter) start() (flush func()) {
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
		timeout := time.After(logFlushTimeout)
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

func (w *logWriter) collector() prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "wanbridge_log_lines_lost_total",
		Help: "Log lines that were lost because standard error was blocked or closed.",
	}, func() float64 { return float64(w.lost.Load()) })
}
