package main

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// recoveries measures the times that the docs promise after a fault. The tests show only that a link recovers.
func recoveries() workload {
	const killed, silent, alarm = "the active replica is killed", "the path goes silent", "a stop during the destination's alarm"
	return workload{name: "recovery", title: "Time to recover from a fault, 80 ms", entries: []entry{
		{killed, takeover}, {silent, afterSilence}, {alarm, stopDuringAlarm},
	}, targets: []target{
		atMost(5, "seconds until the standby delivers", of(killed, took)),
		atMost(15, "seconds until a silent path is replaced", of(silent, took)),
		atMost(5, "seconds to stop", of(alarm, took)),
	}}
}

func takeover(t *trial) figures {
	t.startIdleLink()
	active := t.sidecars[0]
	wanbridge{}.start(t)
	t.sidecars[0].WaitState(t.link, "standby")
	active.Kill()
	return t.timeToDeliver()
}

func afterSilence(t *trial) figures {
	t.startIdleLink()
	t.emulated.Silence(wan.Both...)
	return t.timeToDeliver()
}

func stopDuringAlarm(t *trial) figures {
	t.startIdleLink()
	defer t.to.Node.Alarm(t, lab.Memory)()
	t.fill(sourceName, stock{count: 1000, size: 64 * kib})
	t.sidecars[0].WaitState(t.link, "blocked")
	began := time.Now()
	t.sidecars[0].Stop()
	return figures{took: time.Since(began).Seconds()}
}

func (t *trial) startIdleLink() {
	t.prepare(wan.Shape{RTT: 80 * ms}, stock{kind: quorum}, wanbridge{})
	wanbridge{}.start(t)
	t.sidecars[0].WaitRunning()
}

// timeToDeliver publishes one message, and times it until it is at the destination.
func (t *trial) timeToDeliver() figures {
	began, arrived := time.Now(), t.depth(t.to, destinationName)
	t.fill(sourceName, stock{count: 1, size: kib})
	lab.Eventually(t, "the message to arrive", func() bool { return arrived() > 0 })
	return figures{took: time.Since(began).Seconds()}
}
