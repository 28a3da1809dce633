package test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestWhoPausedAndWhyOutlastsAPolicyAndARename(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	d.eu.Queue("other", nil)
	const other = "name: b, from: {cluster: eu, queue: other}, to: {cluster: us, queue: in}"
	d.eu.Put("policies", "ttl", lab.Object{"pattern": `^wanbridge\.b\.note`, "apply-to": "queues", "definition": lab.Object{"message-ttl": 1}})
	path := d.write(deskQueueLink, other)
	wantFailure(t, sidecar.Run(t, "pause", "a", "--all", "-c", path), "either")
	wantFailure(t, sidecar.Run(t, "pause", "a", "--reason", "two\nlines", "-c", path), "one line")
	wantSuccess(t, sidecar.Run(t, "pause", "--all", "--by", "ana", "--reason", "<b>Zürich</b> moves", "-c", path), "a paused", "b paused")
	wantSuccess(t, sidecar.Run(t, "pause", "a", "--reason", "later", "-c", path), "paused already (paused by ana")
	d.eu.WaitDepth("wanbridge.b.note.pause", 0)

	s := sidecar.Start(t, d.file(strings.Replace(deskQueueLink, "name: a", "name: c, renamed_from: a", 1), other))
	for _, name := range []string{"b", "c"} {
		s.WaitLink(name, "to say who paused it and why", func(l bridge.LinkStatus) bool {
			return l.Pause != nil && l.Pause.By == "ana" && !l.Pause.Time.IsZero() && l.Reason == "paused by ana: <b>Zürich</b> moves"
		})
	}
	wantSuccess(t, s.Run("resume", "--all"), "b resumed", "c resumed")
	s.WaitRunning()
	for _, name := range []string{"a", "c"} {
		lab.Eventually(t, "the note of "+name+" to go", func() bool { _, err := d.eu.Inspect("wanbridge." + name + ".note.pause"); return err != nil })
	}
}
