package loopguard

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// estate is a random set of sites, each with one exchange or stream, and of links between them.
type estate struct {
	sites   []Place
	edges   []edge
	maxHops int
	naming  string
}

type edge struct {
	from, to int
	plugin   bool
}

// awkward draws names with separators, escapes, bytes that are not text, and lengths that are hashed.
var awkward = rapid.Custom(func(t *rapid.T) string {
	parts := rapid.SampledFrom([]string{"a", "/", ",", ";", "%", "%2F", "#", "?", " ", "é", "\xff", "\x00", strings.Repeat("n", 70)})
	return strings.Join(rapid.SliceOfN(parts, 1, 3).Draw(t, "parts"), "")
})

func drawEstate(t *rapid.T, kind Kind, namings ...string) estate {
	e := estate{maxHops: rapid.IntRange(1, 6).Draw(t, "max hops"), naming: rapid.SampledFrom(namings).Draw(t, "naming")}
	for _, name := range rapid.SliceOfNDistinct(awkward, 2, 5, rapid.ID).Draw(t, "clusters") {
		cluster := Cluster{Name: name, Reported: "rabbit@" + name}
		e.sites = append(e.sites, Place{cluster, awkward.Draw(t, "vhost"), kind, awkward.Draw(t, "object")})
	}
	if e.naming != "plain" { // bad names can mislead only where the objects are alike
		for i := range e.sites {
			e.sites[i].VHost, e.sites[i].Name = "/", "X"
		}
	}
	for from := range e.sites {
		for to := range e.sites {
			if from != to && rapid.Bool().Draw(t, "linked") {
				e.edges = append(e.edges, edge{from: from, to: to})
			}
		}
	}
	return e
}

func (e estate) link(edge edge) Link {
	l := Link{From: e.sites[edge.from], To: e.sites[edge.to], MaxHops: e.maxHops}
	for _, site := range e.sites {
		l.Clusters = append(l.Clusters, site.Cluster.Name)
	}
	from, to := &l.From.Cluster, &l.To.Cluster
	switch e.naming {
	case "local and remote":
		from.Name, to.Name, l.Clusters = "local", "remote", []string{"local", "remote"}
	case "clones":
		from.Reported, to.Reported, from.Ambiguous, to.Ambiguous = "rabbit", "rabbit", true, true
	case "balanced":
		from.Reported, to.Reported = fmt.Sprint("out", edge), fmt.Sprint("in", edge)
	}
	return l
}

// spread counts the copies of a message that arrive at each site.
func (e estate) spread(site int, m Message, carry func(edge, Message) (Message, bool), copies []int) {
	copies[site]++
	for _, edge := range e.edges {
		if edge.from != site {
			continue
		}
		if next, ok := carry(edge, m); ok {
			e.spread(edge.to, next, carry, copies)
		}
	}
}

// paths counts the ways to each site that visit none twice and keep within the limit.
func (e estate) paths(path []int, ways []int) {
	site := path[len(path)-1]
	ways[site]++
	for _, edge := range e.edges {
		if edge.from == site && len(path) <= e.maxHops && !slices.Contains(path, edge.to) {
			e.paths(append(slices.Clone(path), edge.to), ways)
		}
	}
}

func (e estate) wantOneCopyAPath(t *rapid.T, m Message, carry func(edge, Message) (Message, bool)) {
	copies, ways := make([]int, len(e.sites)), make([]int, len(e.sites))
	e.spread(0, m, carry, copies)
	e.paths([]int{0}, ways)
	if !slices.Equal(copies, ways) {
		t.Fatalf("copies at each site: %v, want %v", copies, ways)
	}
}

func forwards(l Link, m Message) (Message, bool) {
	m, v := cross(l, m)
	return m, v.Action == Forward
}

var namings = []string{"plain", "local and remote", "clones", "balanced"}

func TestAnyTopologyDeliversOneCopyForEachPath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := drawEstate(t, rapid.SampledFrom([]Kind{Exchange, Stream}).Draw(t, "kind"), namings...)
		m := Message{Exchange: e.sites[0].Name, Key: awkward.Draw(t, "key")}
		fedFromQueues := e.sites[0].Kind == Exchange && rapid.Bool().Draw(t, "fed from queues")
		if e.sites[0].Kind == Stream && rapid.Bool().Draw(t, "written by a stream client") {
			m = Message{Key: e.sites[0].Name}
		}
		e.wantOneCopyAPath(t, m, func(edge edge, m Message) (Message, bool) {
			l := e.link(edge)
			if fedFromQueues {
				l.From.Kind, l.From.Name = Queue, fmt.Sprint("to", edge.to)
			}
			return forwards(l, m)
		})
	})
}

func TestAnyMixWithFederationDeliversOneCopyForEachPath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := drawEstate(t, Exchange, "plain")
		for i := range e.edges {
			e.edges[i].plugin = rapid.Bool().Draw(t, "plugin")
		}
		e.wantOneCopyAPath(t, Message{Exchange: e.sites[0].Name, Key: "k"}, func(edge edge, m Message) (Message, bool) {
			l := e.link(edge)
			if !edge.plugin {
				return forwards(l, m)
			}
			echo := slices.ContainsFunc(m.Federation, func(f FederationHop) bool {
				return f.Cluster == l.To.Cluster.Reported && f.VHost == l.To.VHost
			})
			m.Exchange = l.To.Name
			return federate(l, m, false), !echo && len(m.Federation) < e.maxHops
		})
	})
}

func TestAMovedMessageIsNeverDroppedAndNeverCircles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := drawEstate(t, Queue, namings...)
		m, path := Message{Key: e.sites[0].Name}, []int{0}
		for {
			here := path[len(path)-1]
			next := (here + rapid.IntRange(1, len(e.sites)-1).Draw(t, "next")) % len(e.sites)
			want := Forward
			if slices.Contains(path, next) || len(path) > e.maxHops {
				want = Park
			}
			var v Verdict
			if m, v = cross(e.link(edge{from: here, to: next}), m); v.Action != want {
				t.Fatalf("after %v, to %d: %+v, want action %d", path, next, v, want)
			}
			if want == Park {
				return
			}
			path = append(path, next)
		}
	})
}

// Whatever a message arrives with, it leaves with a header that is bounded, reads back, and stops its echo.
func FuzzJudge(f *testing.F) {
	f.Add("", "X", "k", false)
	f.Add("1;1;X/k;ap/r/%2F/x/X,eu/r/%2F/x/X,via,d,more", "X", "k", true)
	f.Add("1;65535;/;;;;", "", "\xff;", true)
	f.Add("1;1;X/k"+strings.Repeat(";a/b/c/q/"+strings.Repeat("d", 990)+",e/f/g/q/h", 60), "X", "k", true)
	f.Fuzz(func(t *testing.T, header, name, key string, demand bool) {
		there, home := link("eu q A", "us x X"), link("us x X", "eu q A")
		there.To.Name, home.From.Name, there.OnDemand = name, name, demand
		m, v := cross(there, Message{Trail: header, Exchange: name, Key: key})
		if v.Action != Forward {
			return
		}
		written := parseTrail(m.Trail)
		if len(m.Trail) > maxHeaderSize || written.route == nil || !written.hops[len(written.hops)-1].readable() {
			t.Fatalf("wrote %q", m.Trail)
		}
		if _, v := cross(home, m); v.Reason != Cycle {
			t.Fatalf("the echo of %q got %+v", m.Trail, v)
		}
	})
}
