package main

import (
	"time"

	"github.com/prometheus/procfs"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// The names of the source and the destination.
const (
	sourceName      = "out"
	destinationName = "in"
)

// A trial is one run of one contender, in vhosts and on a line of its own.
type trial struct {
	lab.T
	bench *bench
	build sidecar.Build
	link  string // a name of its own, so that it inherits no position in a source that was kept

	from, to *lab.VHost
	kind     amqp.Table // of the source
	line     line
	emulated *wan.Line // the line, unless that carries packets
	sidecars []*sidecar.Sidecar
}

// A line is the emulated WAN, or one that carries packets.
type line interface {
	Route(target string) string
	Bytes(wan.Direction) int64
}

// far returns the URI of a vhost across the line.
func (t *trial) far(v *lab.VHost) string { return v.URIAt(t.line.Route(v.Node.AMQP)) }

// prepare makes an emulated line, and an empty source and destination. It returns the source's name.
func (t *trial) prepare(shape wan.Shape, s stock, c contender) string {
	t.emulated = wan.New(t, shape)
	return t.prepareOn(t.emulated, s, c)
}

func (t *trial) prepareOn(l line, s stock, c contender) string {
	t.line, t.kind = l, s.arguments()
	t.to = t.bench.us.VHost(t)
	if s.kind == stream {
		t.to.Queue(destinationName, lab.Stream)
	} else {
		t.to.Queue(destinationName, lab.Classic)
	}
	if !s.keep {
		t.from = t.bench.eu.VHost(t)
		return c.declare(t)
	}
	if t.bench.kept[s] == nil {
		t.bench.kept[s] = t.bench.eu.VHost(t.bench.t)
	}
	t.from = t.bench.eu.Open(t, t.bench.kept[s].Name)
	return c.declare(t)
}

// depth returns a function that counts a queue's ready messages, on a channel that stays open.
func (t *trial) depth(v *lab.VHost, queue string) func() int {
	ch := v.Channel()
	return func() int {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		lab.Must(t, err)
		return q.Messages
	}
}

// usage is what the trial's sidecars have used.
type usage struct {
	cpu            time.Duration // of all
	resident, peak float64       // bytes, of the largest
}

func (t *trial) usage() (u usage) {
	for _, s := range t.sidecars {
		status, err := t.process(s.PID()).NewStatus()
		lab.Must(t, err)
		u.cpu += t.cpuTime(s.PID())
		u.resident, u.peak = max(u.resident, float64(status.VmRSS)), max(u.peak, float64(status.VmHWM))
	}
	return u
}

func (t *trial) cpuTime(pids ...int) (sum time.Duration) {
	for _, pid := range pids {
		stat, err := t.process(pid).Stat()
		lab.Must(t, err)
		sum += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return sum
}

func (t *trial) process(pid int) procfs.Proc {
	process, err := procfs.NewProc(pid)
	lab.Must(t, err)
	return process
}

// pause lets time pass, unless the run is interrupted.
func (t *trial) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		t.Fatalf("interrupted")
	}
}
