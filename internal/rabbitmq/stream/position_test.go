package stream

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestResume(t *testing.T) {
	running := position{start: 10, scan: 100, scanned: true, confirmed: 80}
	for name, c := range map[string]struct {
		at              position
		has             destinationState
		scan, confirmed uint64
		found           discrepancy
	}{
		"a new link":                      {position{start: 10, scan: 10}, destinationState{}, 10, 0, intact},
		"echoes since the last message":   {running, destinationState{knowsSource: true, lastID: 80}, 100, 80, intact},
		"the destination is ahead":        {running, destinationState{knowsSource: true, lastID: 150}, 100, 80, intact},
		"nothing but echoes so far":       {position{start: 10, scan: 100, scanned: true}, destinationState{knowsSource: true, lastID: 0}, 100, 0, intact},
		"the start was moved on":          {position{start: 500, scan: 500}, destinationState{knowsSource: true, lastID: 40}, 40, 0, intact},
		"killed before the first save":    {position{start: 10, scan: 10}, destinationState{knowsSource: true, lastID: 40}, 10, 0, intact},
		"the source cluster was renamed":  {running, destinationState{knowsSource: false, lastID: 80}, 100, 80, intact},
		"a new destination":               {running, destinationState{}, 10, 0, emptied},
		"the destination lost its tail":   {running, destinationState{knowsSource: true, lastID: 60}, 60, 60, truncated},
		"it did so while a park was due":  {position{scan: 50, scanned: true, confirmed: 80}, destinationState{knowsSource: true, lastID: 60}, 50, 60, truncated},
		"back from another destination":   {running, destinationState{knowsSource: true, lastID: 80, switched: true}, 80, 80, intact},
		"back to one that got nothing":    {running, destinationState{knowsSource: true, switched: true}, 10, 0, intact},
		"the destination forgot the name": {running, destinationState{knowsSource: true, lastID: 0}, 100, 0, forgotProducer},
	} {
		if got, found := c.at.resume(c.has); got.scan != c.scan || got.confirmed != c.confirmed || found != c.found {
			t.Errorf("%s: got %+v and %v", name, got, found)
		}
	}
}

// Brokers hold these names, so changing one would make a running link start again.
func TestStoredNamesNeverChange(t *testing.T) {
	link := config.Link{Name: "audit"}
	link.From.Cluster.Name, link.From.VHost, link.From.Name = "eu", "/", "log"
	id := positionKey{link.Name, 0xabc}
	for got, want := range map[string]string{
		streamIDName(link.Name):          "wanbridge.v1.audit.mark",
		originName(link.Name, link.From): `wanbridge.v1.audit.origin."eu"/"/"/"log"`,
		id.producer():                    "wanbridge.v1.audit.m-000000000abc",
		id.entry(entryScan):              "wanbridge.v1.audit.m-000000000abc.scan",
		id.entry(entryConfirmed):         "wanbridge.v1.audit.m-000000000abc.confirmed",
		id.entry(entrySentBelow):         "wanbridge.v1.audit.m-000000000abc.reach",
		idStatusName(0xabc):              "wanbridge.v1.@mark.m-000000000abc",
		wordName(digest("audit"), 0):     "wanbridge.v1.@text.37fd545853191799.0",
		id.entry(strings.Join([]string{entryTarget, entryStarted, entrySent, entryRules, entryOwner, entryRoot, entryTook, entryCopy}, " ")): "wanbridge.v1.audit.m-000000000abc.target started sent. rules owner root took. copy",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	long := strings.Repeat("x", maxName)
	if a, b := storedName(long, "a"), storedName(long, "b"); a == b || len(a) > maxName {
		t.Errorf("long names became %s and %s", a, b)
	}
}

func TestPartitionsPairByKeyAndElseByOrder(t *testing.T) {
	var link config.Link
	link.From.Name, link.To.Name = "a", "b"
	for to, want := range map[string]string{"b-y b-x": "b-x b-y", "b-1 b-0": "b-1 b-0"} {
		links, err := pairPartitions(link, []string{"a-x", "a-y"}, strings.Fields(to))
		if err != nil || links[0].To.Name+" "+links[1].To.Name != want {
			t.Errorf("%s: got %+v, %v", to, links, err)
		}
	}
}
