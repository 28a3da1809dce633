// Package topology finds the faults that no single link shows: two paths to one place, queues that
// feed each other, and places beyond a hop limit. It simulates the loop guard's rules.
package topology

import "slices"

// Place is a queue, exchange or stream. Equal values are the same place.
type Place struct {
	Cluster, VHost string
	Exchange       bool
	Name           string
}

// Link is a link as far as it decides where messages go.
type Link struct {
	From, To Place
	Moves    bool // its source is a queue, so a message that takes this link takes no other
	MaxHops  int
	OnDemand bool
	Keys     Keys // what it takes from an exchange
	Rekeys   bool // it replaces the routing key
	Filtered bool
}

// Fault is a kind of finding.
type Fault int

// The faults.
const (
	TwoPaths       Fault = iota // Path and Other bring one message to one place
	QueueCycle                  // Path leads from a queue back to it
	PastHopLimit                // the last link of Path is past its hop limit, and no other way leads there
	CompetingLinks              // the links of Path and Other compete for one queue's messages
)

// Finding is a fault, with the paths that show it as indexes of links. It belongs to the last link of Path.
type Finding struct {
	Fault       Fault
	Path, Other []int
}

// Following messages from every place can cost places × links. A hub of 3,000 sites linked both ways
// stays within this many steps, which take about a second.
const maxSteps = 40_000_000

// Analyze returns the faults, at most one of each kind for a link. If the graph is too dense to follow
// to the end, complete is false.
func Analyze(links []Link) (findings []Finding, complete bool) { return analyze(links, maxSteps) }

func analyze(links []Link, steps int) ([]Finding, bool) {
	g := graph{links: links, reported: map[[2]int]bool{}, steps: steps}
	index := map[Place]int{}
	place := func(p Place) int {
		if _, ok := index[p]; !ok {
			index[p], g.out = len(g.out), append(g.out, nil)
		}
		return index[p]
	}
	for i, l := range links {
		from := place(l.From)
		g.to = append(g.to, place(l.To))
		g.out[from] = append(g.out[from], i)
	}
	g.arrived = make([][]int, len(g.out))
	for origin := range g.out {
		g.findCompetition(origin)
		g.follow(origin)
	}
	return g.findings, g.steps > 0
}

type graph struct {
	links []Link
	to    []int   // each link's destination
	out   [][]int // each place's links

	arrivals []arrival // of the message being followed, nearest first
	arrived  [][]int   // each place's arrivals
	blocked  []arrival // those that a hop limit prevents

	findings []Finding
	reported map[[2]int]bool
	steps    int
}

// arrival is a copy of a message reaching a place. The first is its publication, by no link.
type arrival struct {
	place, link, previous int
	hops, exchangeHops    int
}

func (g *graph) findCompetition(place int) {
	first := -1
	for _, i := range g.out[place] {
		switch l := g.links[i]; {
		case !l.Moves || l.OnDemand:
		case first < 0:
			first = i
		case l.To != g.links[first].To:
			g.report(CompetingLinks, i, func() ([]int, []int) { return []int{i}, []int{first} })
		}
	}
}

// follow sends one message from origin along every link that would take it.
func (g *graph) follow(origin int) {
	g.arrivals, g.blocked = append(g.arrivals[:0], arrival{place: origin, link: -1}), g.blocked[:0]
	for here := 0; here != len(g.arrivals); here++ { // cross appends to arrivals
		for _, link := range g.out[g.arrivals[here].place] {
			if g.steps--; g.steps <= 0 {
				return // the analysis is over, so nothing needs clearing
			}
			g.cross(here, link)
		}
	}
	for _, a := range g.blocked {
		if len(g.arrived[a.place]) == 0 && g.steps > 0 {
			g.report(PastHopLimit, a.link, func() ([]int, []int) { return g.path(a, 0), nil })
		}
	}
	for _, a := range g.arrivals {
		g.arrived[a.place] = g.arrived[a.place][:0]
	}
}

func (g *graph) cross(here, link int) {
	last, l := g.arrivals[here], &g.links[link]
	if here > 0 && (l.OnDemand || !g.links[last.link].Rekeys && !g.overlap(last.link, link)) {
		return // its bindings do not match; or it is on demand, which pulls a message one link at a time and so forms no path
	}
	next := arrival{g.to[link], link, here, last.hops + 1, last.exchangeHops}
	spent := last.hops
	if l.From.Exchange {
		spent = last.exchangeHops
		next.exchangeHops++
	}
	switch earlier := g.earlierVisit(here, next.place); {
	case earlier >= 0:
		g.closeCycle(earlier, next)
	case spent >= l.MaxHops:
		g.blocked = append(g.blocked, next)
	case !g.duplicates(next):
		g.arrived[next.place] = append(g.arrived[next.place], len(g.arrivals))
		g.arrivals = append(g.arrivals, next)
	}
}

// earlierVisit returns the arrival at place on the way to here, or -1.
func (g *graph) earlierVisit(here, place int) int {
	for g.arrivals[here].place != place {
		if here == 0 {
			return -1
		}
		here = g.arrivals[here].previous
		g.steps--
	}
	return here
}

// closeCycle reports a cycle of queues, from the one origin at which it closes with its last link in the file.
// Any other cycle has left a copy behind, and the loop guard rightly drops the echo.
func (g *graph) closeCycle(earlier int, next arrival) {
	if earlier > 0 || !g.links[next.link].Moves {
		return
	}
	path := g.path(next, 0)
	if slices.Max(path) == next.link && !slices.ContainsFunc(path, func(i int) bool { return !g.links[i].Moves || g.links[i].OnDemand }) {
		g.report(QueueCycle, next.link, func() ([]int, []int) { return path, nil })
	}
}

// duplicates reports whether an earlier arrival carries the same messages as next, and records a fault if both can happen.
func (g *graph) duplicates(next arrival) bool {
	for _, i := range g.arrived[next.place] {
		other := g.arrivals[i]
		a, b := next, other
		for a.previous != b.previous {
			g.steps--
			if a.previous > b.previous {
				a = g.arrivals[a.previous]
			} else {
				b = g.arrivals[b.previous]
			}
		}
		// Filters are taken to share the messages out, since that is what they are for.
		switch first, second := &g.links[a.link], &g.links[b.link]; {
		case first.Moves || first.Filtered && second.Filtered:
			return true
		case g.overlap(a.link, b.link):
			g.report(TwoPaths, next.link, func() ([]int, []int) { return g.path(next, a.previous), g.path(other, a.previous) })
			return true
		}
	}
	return false
}

func (g *graph) overlap(a, b int) bool { return g.links[a].Keys.overlap(g.links[b].Keys, &g.steps) }

// path lists the links that lead from the arrival numbered start to a.
func (g *graph) path(a arrival, start int) []int {
	links := []int{a.link}
	for a.previous != start {
		a = g.arrivals[a.previous]
		links = append(links, a.link)
	}
	slices.Reverse(links)
	return links
}

func (g *graph) report(fault Fault, link int, paths func() (path, other []int)) {
	if key := [2]int{int(fault), link}; !g.reported[key] {
		g.reported[key] = true
		path, other := paths()
		g.findings = append(g.findings, Finding{fault, path, other})
	}
}
