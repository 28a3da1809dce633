package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// streamSites is a vhost at eu with the stream "audit", and an empty one at us, beyond a line.
type streamSites struct {
	eu, us             *lab.VHost
	atEU, atUS         *streams.Client
	line               *wan.Line
	euAccess, usAccess string // each cluster's entry in the file
}

func newStreamSites(t *testing.T) *streamSites { return streamSitesOn(t, euNode, usNode) }

func streamSitesOn(t *testing.T, eu, us *lab.Node) *streamSites {
	t.Helper()
	s := &streamSites{eu: eu.VHost(t), us: us.VHost(t), line: wan.New(t, wan.Shape{RTT: 10 * time.Millisecond})}
	s.atEU, s.atUS = streams.Connect(t, s.eu), streams.Connect(t, s.us)
	s.euAccess, s.usAccess = streamAccess(s.eu.URI(), s.eu.StreamURI()), streamAccess(s.line.URI(s.us), s.line.StreamURI(s.us))
	s.atEU.Create("audit")
	return s
}

func streamAccess(uri, streamURI string) string {
	return fmt.Sprintf("uri: %q, stream_uri: %q", uri, streamURI)
}

// file is a configuration with the given links.
func (s *streamSites) file(links ...string) string {
	text := fmt.Sprintf("clusters: {eu: {%s}, us: {%s}}\ndefaults: {reconnect_delay: 500ms}\nlinks:\n", s.euAccess, s.usAccess)
	for _, link := range links {
		text += "  - {" + link + "}\n"
	}
	return text
}

// mirror is a configuration that copies audit to audit, with more keys for from, to and the link.
func (s *streamSites) mirror(from, to, link string) string {
	return s.file(fmt.Sprintf("name: audit, from: {cluster: eu, stream: audit, %s}, to: {cluster: us, stream: audit, %s}, %s", from, to, link))
}

// wantCopied waits for the link to catch up, and checks the whole of the destination.
func (s *streamSites) wantCopied(t *testing.T, car *sidecar.Sidecar, ledgers ...*lab.Ledger) {
	t.Helper()
	car.WaitIdle("audit")
	copies := make([]*lab.Ledger, len(ledgers))
	for i, ledger := range ledgers {
		copies[i] = ledger.Copy()
	}
	s.atUS.Receive("audit", copies...)
	for _, ledger := range copies {
		ledger.WantExactlyOnce(t)
	}
}

func streamWaitForwarded(car *sidecar.Sidecar, link string, count int64) bridge.LinkStatus {
	return car.WaitLink(link, fmt.Sprintf("%d messages forwarded", count), func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= count })
}

func TestStreamIsMirroredIntoOneCreatedWithItsRetention(t *testing.T) {
	t.Parallel()
	s, ledger := newStreamSites(t), lab.NewLedger()
	s.atEU.Send(ledger, "audit", 3000, 100)
	car := sidecar.Start(t, s.mirror("", "retention: {max_age: 48h, max_bytes: 1GiB, max_segment_bytes: 8MiB}", ""))
	car.WaitRunning()
	s.eu.Send(ledger, "audit", 500) // over AMQP 0-9-1
	s.wantCopied(t, car, ledger)

	var queue struct{ Arguments map[string]any }
	s.us.Node.Get(t, s.us.Path("queues", "audit"), &queue)
	for name, want := range map[string]any{
		"x-queue-type": "stream", "x-max-age": "172800s", "x-max-length-bytes": float64(1 << 30), "x-stream-max-segment-size-bytes": float64(8 << 20),
	} {
		if got := queue.Arguments[name]; got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	car.WaitMetric(3500, "wanbridge_forwarded_messages_total", "link=audit")
	if gaps := car.Metric("wanbridge_gaps_total"); gaps != 0 {
		t.Errorf("%v gaps were reported", gaps)
	}
}
