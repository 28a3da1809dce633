package topology

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// links reads "a>b" as a link between exchanges and "a-b" as one between queues.
func links(maxHops int, specs string) (all []Link) {
	for spec := range strings.FieldsSeq(specs) {
		from, to, exchange := strings.Cut(spec, ">")
		if !exchange {
			from, to, _ = strings.Cut(spec, "-")
		}
		all = append(all, Link{
			From: Place{Cluster: from, Exchange: exchange}, To: Place{Cluster: to, Exchange: exchange}, Moves: !exchange, MaxHops: maxHops,
		})
	}
	return all
}

func edited(all []Link, edit func([]Link)) []Link {
	edit(all)
	return all
}

func TestFindings(t *testing.T) {
	for name, c := range map[string]struct {
		links []Link
		want  []Finding
	}{
		"a pair":               {links(9, "a>b b>a"), nil},
		"a ring":               {links(2, "a>b b>c c>a"), nil},
		"a mesh at one hop":    {links(1, "a>b a>c b>a b>c c>a c>b"), nil},
		"a hub at two hops":    {links(2, "h>a a>h h>b b>h"), nil},
		"a diamond":            {links(2, "a>b a>c b>d c>d"), []Finding{{TwoPaths, []int{1, 3}, []int{0, 2}}}},
		"a diamond further on": {links(9, "s>a a>b a>b"), []Finding{{TwoPaths, []int{2}, []int{1}}}},
		"a chain too long":     {links(2, "a>b b>c c>d"), []Finding{{PastHopLimit, []int{0, 1, 2}, nil}}},
		"queues too long":      {links(1, "a-b b-c"), []Finding{{PastHopLimit, []int{0, 1}, nil}}},
		"a cycle, once":        {links(8, "a-b b-c c-a x-a"), []Finding{{QueueCycle, []int{0, 1, 2}, nil}}},
		"a diamond of queues":  {links(8, "a-b a-c b-d c-d"), []Finding{{CompetingLinks, []int{1}, []int{0}}}},

		"a queue hop is not an exchange hop": {edited(links(1, "a-b b>c"), func(l []Link) { l[0].To.Exchange = true }), nil},
		"on demand":                          {edited(links(1, "a-b b-a"), func(l []Link) { l[1].OnDemand = true }), nil},
		"two filters":                        {edited(links(1, "a>b a>b"), func(l []Link) { l[0].Filtered, l[1].Filtered = true, true }), nil},
		"keys that do not travel on": {edited(links(1, "a>b b>c"), func(l []Link) {
			l[0].Keys, l[1].Keys = NewKeys("x.#"), NewKeys("y.#")
		}), nil},
		"a new key travels on": {edited(links(1, "a>b b>c"), func(l []Link) {
			l[0].Keys, l[0].Rekeys, l[1].Keys = NewKeys("x.#"), true, NewKeys("y.#")
		}), []Finding{{PastHopLimit, []int{0, 1}, nil}}},
		"only the later two overlap": {edited(links(1, "a>b a>b a>b"), func(l []Link) {
			l[0].Keys, l[1].Keys, l[2].Keys = NewKeys("x"), NewKeys("y.*"), NewKeys("z", "*.new")
		}), []Finding{{TwoPaths, []int{2}, []int{1}}}},
	} {
		if got, complete := Analyze(c.links); !complete || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v (complete: %t), want %v", name, got, complete, c.want)
		}
	}
}

func TestLargeHubsAreFollowedAndDenserGraphsSaySo(t *testing.T) {
	hub := func(spokes int) []Link {
		var specs strings.Builder
		for i := range spokes {
			fmt.Fprintf(&specs, "h>%d %[1]d>h ", i)
		}
		return links(2, specs.String())
	}
	if findings, complete := Analyze(hub(500)); !complete || findings != nil {
		t.Errorf("500 spokes: %v, complete: %t", findings, complete)
	}
	if findings, complete := analyze(hub(500), 10_000); complete || findings != nil {
		t.Errorf("out of steps: %v, complete: %t", findings, complete)
	}
}

// TestOverlapAgreesWithMatching compares the shortcut with trying every key that could tell.
func TestOverlapAgreesWithMatching(t *testing.T) {
	keys := []string{""}
	for i := 0; len(keys[i]) < 8; i++ {
		keys = append(keys, keys[i]+"a", keys[i]+"b")
	}
	pattern := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "#"}), 1, 4)
	matcher := func(words []string) *regexp.Regexp {
		return regexp.MustCompile("^" + strings.NewReplacer("*", ".", "#", ".*").Replace(strings.Join(words, "")) + "$")
	}
	rapid.Check(t, func(t *rapid.T) {
		a, b := pattern.Draw(t, "a"), pattern.Draw(t, "b")
		want, matchA, matchB := false, matcher(a), matcher(b)
		for _, key := range keys {
			want = want || matchA.MatchString(key) && matchB.MatchString(key)
		}
		if got := intersect(a, b); got != want {
			t.Fatalf("got %t, want %t", got, want)
		}
	})
}
