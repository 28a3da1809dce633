package stream

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestResume(t *testing.T) {
	running := position{start: 10, scan: 100, scanned: true, confirmed: 80}
	for name, c := range map[string]struct {
		at              position
		has             holding
		scan, confirmed uint64
		found           discrepancy
	}{
		"a new link":                      {position{start: 10, scan: 10}, holding{}, 10, 0, intact},
		"echoes since the last message":   {running, holding{true, 80}, 100, 80, intact},
		"the destination is ahead":        {running, holding{true, 150}, 100, 80, intact},
		"nothing but echoes so far":       {position{start: 10, scan: 100, scanned: true}, holding{true, 0}, 100, 0, intact},
		"the start was moved on":          {position{start: 500, scan: 500}, holding{true, 40}, 40, 0, intact},
		"killed before the first save":    {position{start: 10, scan: 10}, holding{true, 40}, 10, 0, intact},
		"the source cluster was renamed":  {running, holding{false, 80}, 100, 80, intact},
		"a new destination":               {running, holding{}, 10, 0, emptied},
		"the destination lost its tail":   {running, holding{true, 60}, 60, 60, truncated},
		"it did so while a park was due":  {position{scan: 50, scanned: true, confirmed: 80}, holding{true, 60}, 50, 60, truncated},
		"the destination forgot the name": {running, holding{true, 0}, 100, 0, forgetful},
	} {
		if got, found := c.at.resume(c.has); got.scan != c.scan || got.confirmed != c.confirmed || found != c.found {
			t.Errorf("%s: got %+v and %v", name, got, found)
		}
	}
}

func TestUnsettledKnowsItsOldestAndStaysSmall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var u unsettled
		model, next := map[uint64]bool{}, uint64(0)
		tag := func(t *rapid.T) uint64 { return rapid.Uint64Range(1, next+1).Draw(t, "tag") }
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(t *rapid.T) {
				for range rapid.IntRange(1, 5).Draw(t, "count") {
					next += rapid.Uint64Range(1, 2).Draw(t, "step")
					u.add(next, time.Time{})
					model[next] = true
				}
			},
			"one": func(t *rapid.T) {
				tag := tag(t)
				u.settleOne(tag)
				if delete(model, tag-1); len(u.entries) > 2*len(model) {
					t.Fatalf("%d entries are kept for %d deliveries", len(u.entries), len(model))
				}
			},
			"through": func(t *rapid.T) {
				tag := tag(t)
				u.settleThrough(tag)
				maps.DeleteFunc(model, func(offset uint64, _ bool) bool { return offset < tag })
			},
			"": func(t *rapid.T) {
				want := slices.Sorted(maps.Keys(model))
				if oldest, _, ok := u.oldest(); u.len() != len(want) || ok != (len(want) > 0) || ok && oldest != want[0] {
					t.Fatalf("%d are unsettled from %d, want %v", u.len(), oldest, want)
				}
			},
		})
	})
}

// Brokers hold these names, so changing one would make a running link start again.
func TestStoredNamesNeverChange(t *testing.T) {
	link := config.Link{Name: "audit"}
	link.From.Cluster.Name, link.From.VHost, link.From.Name = "eu", "/", "log"
	book := bookmark{link: link, mark: 0xabc}
	for got, want := range map[string]string{
		markName(link):            "wanbridge.v1.audit.mark",
		originName(link):          `wanbridge.v1.audit.origin."eu"/"/"/"log"`,
		producerName(link, 0xabc): "wanbridge.v1.audit.m-000000000abc",
		book.name(entryScan):      "wanbridge.v1.audit.m-000000000abc.scan",
		book.name(entryConfirmed): "wanbridge.v1.audit.m-000000000abc.confirmed",
		book.name(entryReach):     "wanbridge.v1.audit.m-000000000abc.reach",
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
		links, err := pair(link, []string{"a-x", "a-y"}, strings.Fields(to))
		if err != nil || links[0].To.Name+" "+links[1].To.Name != want {
			t.Errorf("%s: got %+v, %v", to, links, err)
		}
	}
}
