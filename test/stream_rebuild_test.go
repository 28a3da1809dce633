package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// ringLinks lead from the stream "audit" at eu through streams at us. Home leads from the last of them back.
func ringLinks(accept string, streams ...string) (out []string, home string) {
	out = []string{fmt.Sprintf("name: out, from: {cluster: eu, stream: audit, %s}, to: {cluster: us, stream: %s}", accept, streams[0])}
	for i, name := range streams[1:] {
		out = append(out, fmt.Sprintf("name: to-%[2]s, from: {cluster: us, stream: %[1]s}, to: {cluster: us, stream: %[2]s}", streams[i], name))
	}
	return out, fmt.Sprintf("name: home, from: {cluster: us, stream: %s}, to: {cluster: eu, stream: audit}", streams[len(streams)-1])
}

// testRebuiltStream lets one build copy a stream, and this one bring it home after it is lost.
func testRebuiltStream(t *testing.T, copier sidecar.Build) {
	for name, c := range map[string]struct {
		streams []string
		closed  bool // the link home ran before the loss too
	}{
		"a new link back": {[]string{"audit"}, false},
		"both ways":       {[]string{"audit"}, true},
		"a ring":          {[]string{"audit", "far"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, old, local, fresh := newStreamSites(t), lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
			for _, name := range c.streams {
				s.atUS.Create(name)
			}
			out, home := ringLinks("", c.streams...)
			before := out
			if c.closed {
				before = append(before, home)
			}
			s.atEU.Send(old, "audit", 300, 0)
			s.atUS.Send(local, "audit", 50, 0)
			car := copier.Start(t, s.file(before...))
			s.wantExactly(t, c.streams[len(c.streams)-1], old, local)
			car.Stop()

			lab.Must(t, s.atEU.DeleteStream("audit"))
			s.atEU.Create("audit")
			s.atEU.Send(fresh, "audit", 20, 0)
			car = sidecar.Start(t, s.file(append(out, home)...))
			remedy := streamWantDown(car, "out", "deleted and created again", "only copy").Remedy
			if strings.Contains(remedy, "delete") {
				t.Errorf("the remedy is %q", remedy)
			}
			streamWantExactly(t, s.atEU, "audit", old, local, fresh)

			// The new stream's own messages go round once.
			out, _ = ringLinks("accept_recreated: "+regexp.MustCompile(`m-[0-9a-f]+`).FindString(remedy), c.streams...)
			car.Reload(s.file(append(out, home)...))
			car.WaitMetric(20, "wanbridge_dropped_messages_total", "link=home", "reason=cycle")
			car.WaitMetric(350, "wanbridge_dropped_messages_total", "link=out", "reason=cycle")
			streamWantExactly(t, s.atEU, "audit", old, local, fresh)
			for _, name := range c.streams {
				s.wantExactly(t, name, old, local, fresh)
			}
		})
	}
}

func TestRebuiltStreamGetsAllOfItsMessagesBack(t *testing.T) {
	t.Parallel()
	testRebuiltStream(t, sidecar.Current)
}
