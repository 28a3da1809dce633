package main

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// fault is something that goes wrong, and is over when inflict returns.
type fault struct {
	name    string
	inflict func(w *world)
}

var faults = []fault{
	{"the WAN resets every connection", func(w *world) { w.line.Reset() }},
	{"the WAN is cut", func(w *world) { w.while(w.line.Cut, w.line.Heal) }},
	{"the WAN goes silent", func(w *world) {
		w.line.Silence([][]wan.Direction{{wan.Out}, {wan.Back}, wan.Both}[w.random.IntN(3)]...)
		w.pause(10*time.Second, 12*time.Second) // until both ends have given up
		w.line.Heal()
	}},
	{"the WAN turns slow and narrow", func(w *world) {
		w.while(func() { w.line.Reshape(wan.Shape{RTT: 400 * time.Millisecond, Bandwidth: wan.Mbit}) }, func() { w.line.Reshape(usualLine) })
	}},
	{"the active replica at eu is killed", func(w *world) { w.crash(w.active("payments")) }},
	{"the sidecar at us is killed", func(w *world) { w.crash(w.active("orders")) }},
	{"a sidecar is restarted", func(w *world) {
		s := w.active(w.links[w.random.IntN(len(w.links))].queue)
		w.while(s.Stop, s.Restart)
	}},
	{"the replicas at eu are restarted in turn, and share the links again", func(w *world) {
		for _, s := range w.sharers[:2] {
			s.Stop()
			s.Restart()
			lab.Eventually(w.t, "the restarted replica to get a link", func() bool { return sidecar.Replicas{s}.Split()[0] > 0 })
		}
	}},
	{"a reload turns the relay on or off", func(w *world) {
		w.shared.relayed = !w.shared.relayed
		w.reload()
	}},
	{"the source broker is killed", func(w *world) { w.eu.Node.Restart(w.t) }},
	{"the destination broker is killed", func(w *world) { w.us.Node.Restart(w.t) }},
	{"the source has an alarm", func(w *world) { w.alarm(w.eu.Node) }},
	{"the destination has an alarm", func(w *world) { w.alarm(w.us.Node) }},
	{"a destination queue is full", func(w *world) { w.while(func() {}, w.fill("jobs")) }},
	{"the destination withdraws the right to publish", func(w *world) {
		w.while(func() {
			w.us.Permit(lab.User, ".*", "", ".*")
			w.line.Reset() // a channel remembers what it was allowed
		}, func() { w.us.Permit(lab.User, ".*", ".*", ".*") })
	}},
	{"messages cannot be decoded", func(w *world) {
		w.eu.Publish(w.unfit, lab.Traffic{Key: "payments", Count: 3, Edit: func(_ int, m *amqp.Publishing) {
			m.Headers = amqp.Table{"too long": slices.Repeat([]any{true}, 9000)}
		}})
	}},
	{"a burst of stops, kills and reloads meets a full destination", func(w *world) {
		defer w.fill("refunds|events")()
		w.burst()
	}},
	{"a burst of stops, kills and reloads meets an alarm", func(w *world) {
		defer w.us.Node.Alarm(w.t, lab.Memory)()
		w.burst()
	}},
	{"a policy or an operator policy reaches the links' own queues", (*world).policyOnOwnQueues},
	{"a policy would end a pause", (*world).policyOnPause},
	{"links are renamed by a reload", (*world).renameByReload},
	{"links are renamed across a restart, with renamed_from", (*world).renameAcrossRestart},
	{"the destination binds its queue late", func(w *world) {
		w.lone.Stop()
		w.us.Delete("exchanges", "events")
		w.us.Exchange("events", "topic")
		w.while(w.lone.Restart, w.subscribe)
	}},
}

// while keeps a fault up for a few seconds.
func (w *world) while(begin, end func()) {
	begin()
	w.pause(2*time.Second, 6*time.Second)
	end()
}

func (w *world) crash(s *sidecar.Sidecar) { w.while(s.Kill, s.Restart) }

func (w *world) alarm(node *lab.Node) {
	w.while(func() {}, node.Alarm(w.t, []lab.Resource{lab.Memory, lab.Disk}[w.random.IntN(2)]))
}

// fill makes the queues at us whose names match refuse messages.
func (w *world) fill(queues string) (makeRoom func()) {
	w.us.Put("policies", "full", lab.Object{
		"pattern": "^(" + queues + ")$", "apply-to": "queues", "definition": lab.Object{"max-length": 1, "overflow": "reject-publish"},
	})
	return func() { w.us.Delete("policies", "full") }
}

// reload gives the shared file to its sidecars, one after the other.
func (w *world) reload() {
	for _, s := range w.sharers {
		s.Reload(w.shared.String())
	}
}

// active returns the sidecar that is moving the messages of a link, given by its first name.
func (w *world) active(queue string) (active *sidecar.Sidecar) {
	link := w.link(queue).name()
	lab.Eventually(w.t, "a sidecar to run "+link, func() bool {
		return slices.ContainsFunc(w.sidecars(), func(s *sidecar.Sidecar) bool {
			active = s
			return s.Link(link).State == "running"
		})
	})
	return active
}
