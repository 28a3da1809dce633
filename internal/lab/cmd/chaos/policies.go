package main

import (
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// ownQueues matches what the links keep for themselves, apart from the queues that hold messages. Those
// would lose some, which is a gap and not a broken promise.
const ownQueues = `^wanbridge\..*\.(lease|pause|bindings|active|origin)`

var discarding = []lab.Object{
	{"expires": 1000},
	{"message-ttl": 500},
	{"max-length": 0},
	{"max-length-bytes": 1},
	{"delivery-limit": 1},
	{"expires": 2000, "message-ttl": 1000, "max-length": 1},
}

// imposePolicy sets a random policy or operator policy at the source.
func (w *world) imposePolicy() (lift func()) {
	kind := []string{"policies", "operator-policies"}[w.random.IntN(2)]
	w.eu.Put(kind, "discarding", lab.Object{"pattern": ownQueues, "apply-to": "queues", "definition": discarding[w.random.IntN(len(discarding))]})
	return func() { w.eu.Delete(kind, "discarding") }
}

// policyOnOwnQueues changes the policy, and lasts long enough for a standby to try a lease that has expired.
func (w *world) policyOnOwnQueues() {
	for range 2 {
		lift := w.imposePolicy()
		w.pause(8*time.Second, 9*time.Second)
		lift()
	}
	running := 0
	for _, s := range w.sharers {
		if s.Link(w.link("payments").name()).State == "running" {
			running++
		}
	}
	if running > 1 {
		w.t.Errorf("%d replicas run payments", running)
	}
}

// policyOnPause keeps a link paused under a policy, through the death of its active replica.
func (w *world) policyOnPause() {
	active, link := w.active("payments"), w.link("payments").name()
	command := func(name string) {
		if result := active.Run(name, link); result.Code != 0 {
			w.t.Fatalf("%s %s: %s", name, link, result.Stderr)
		}
	}
	defer w.imposePolicy()()
	command("pause")
	active.WaitState(link, "paused")
	w.crash(active)
	lab.Throughout(w.t, 10*time.Second, func() error {
		for _, s := range w.sharers {
			if s.Link(link).State == "running" {
				return fmt.Errorf("%s has resumed by itself", link)
			}
		}
		return nil
	})
	command("resume")
}
