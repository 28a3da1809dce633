// Package lab runs throwaway RabbitMQ nodes on loopback, and numbered traffic between them, for the
// tests, the demo, the chaos run and the benchmark.
//
// Nothing here returns an error that its caller could only give up on: it fails the T instead, and
// what it starts is removed when the T ends.
package lab

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of testing.TB that the lab needs. Run gives one to a plain program.
type T interface {
	Helper()
	Name() string
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Run calls body as if it were a test, cleans up, and returns an exit code. An interrupt ends the
// T's context, and so does a Fatalf from any goroutine.
func Run(name string, body func(T)) int {
	interrupt, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithCancel(interrupt)
	p := &program{name: name, interrupt: interrupt, ctx: ctx, cancel: cancel}

	var finished atomic.Bool
	done := spawn(func() {
		body(p)
		finished.Store(true)
	})
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(3 * time.Second): // the body may be waiting on something that cleanup ends
		}
	}
	cancel()
	p.mu.Lock()
	cleanups := p.cleanups
	p.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		<-spawn(cleanup)
	}
	switch {
	case p.Failed():
		return 1
	case !finished.Load():
		return 128 + int(syscall.SIGINT)
	}
	return 0
}

// spawn gives f a goroutine of its own, which Fatalf may end.
func spawn(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

type program struct {
	name      string
	interrupt context.Context
	ctx       context.Context
	cancel    func()
	failed    atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func (p *program) Helper()                  {}
func (p *program) Name() string             { return p.name }
func (p *program) Context() context.Context { return p.ctx }
func (p *program) Failed() bool             { return p.failed.Load() }

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(p.name+": "+format, args...)
}

func (p *program) Fatalf(format string, args ...any) {
	if p.interrupt.Err() == nil { // after one, giving up is no failure
		p.Errorf(format, args...)
	}
	p.cancel()
	runtime.Goexit()
}

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// TempDir makes a directory that is removed when t ends.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "wanbridge-lab-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
