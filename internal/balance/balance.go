// Package balance decides which links a replica hands over, so that the replicas of a site share its links.
// It is pure policy, and takes the time as an argument.
//
// A replica knows only its own links and how many replicas there are. It never claims a link: it gives up
// a lease, and whoever takes that lease runs the link. So a wrong count can cost time, but never a message.
package balance

import (
	"cmp"
	"slices"
	"time"
)

const (
	// settleTime lets every replica see a new count, and the links of one that has gone find a holder.
	settleTime = 3 * time.Second
	// linksPerMove is how many links a site needs for each hand-over that may be under way at once.
	// A hand-over takes about two seconds, so a site of any size is balanced in about a minute.
	linksPerMove = 25
	// probation is how long a link must stay away to count as taken. It outlasts the other replica's
	// first attempt to reach the destination.
	probation = 45 * time.Second
	// arrivalRest keeps a link that has just come from going on. It may have escaped from a replica that cannot
	// move it, and that would not give it up again so soon.
	arrivalRest = freshStart + 5*time.Second
	// A rest follows a hand-over that was called off because the link could not deliver what it held. It doubles,
	// since each try ends with a new consumer, whose prefetch comes on top of what a slow link still holds.
	firstDrainRest, maxDrainRest = time.Minute, time.Hour
	// Each link that nobody keeps has stood still for some seconds. After maxReturns of them, the
	// others on their route are spared that for routeRest.
	maxReturns = 3
	routeRest  = 15 * time.Minute
)

// Standing is what a replica's hold on a link allows.
type Standing int

// The standings.
const (
	Elsewhere Standing = iota // the replica does not hold the lease
	Offered                   // it has given the lease up, and waits for another replica to take it
	Fixed                     // it holds the lease, and a hand-over could repeat a message or spend a delivery
	Movable                   // it holds the lease, and all is well
	Stranded                  // it holds the lease, but has never reached the destination, and so has taken no message
	Leaving                   // it delivers what it holds, and then gives the lease up
)

func (s Standing) held() bool { return s >= Fixed }

// Link is a link that takes a lease, as one replica sees it.
type Link struct {
	ID       string
	Route    string // the same for links between the same two clusters
	Standing Standing
}

// Balancer is one replica's memory of its hand-overs. The zero value is ready to use.
type Balancer struct {
	replicas int
	since    time.Time // when that count was first seen
	hasShare bool
	moving   int // hand-overs under way
	streak   int // hand-overs that have succeeded in a row
	links    map[string]*history
	routes   map[string]*route
}

// history is what has become of one link since the count of replicas last changed.
type history struct {
	moving, offered bool
	away            bool // at the last look
	takenAt         time.Time
	drainRest       time.Duration
	restUntil       time.Time
	returned        bool // nobody kept it, so it is left alone
	escape          escape
}

type route struct {
	returns   int
	restUntil time.Time
}

// Share is the most links that a replica keeps.
func Share(links, replicas int) int { return (links + replicas - 1) / replicas }

// Step returns the links to hand over now. Replicas includes this one, and is 0 if the count is not known.
// Of links that are equally fit, the first goes first.
func (b *Balancer) Step(now time.Time, replicas int, links []Link) (handOver []string) {
	if replicas != b.replicas {
		// What the former replicas did not take, the present ones may.
		*b = Balancer{replicas: replicas, since: now, routes: map[string]*route{}}
	}
	if replicas < 2 {
		return nil
	}
	b.track(links)
	kept := 0
	b.moving = 0
	for _, link := range links {
		h := b.links[link.ID]
		if b.follow(now, link, h); h.moving {
			b.moving++
		} else if link.Standing.held() && link.Standing != Leaving {
			kept++
		}
		if h.escape.due(now, link.Standing) {
			handOver, kept = append(handOver, link.ID), kept-1
		}
	}
	surplus := kept - Share(len(links), replicas)
	if b.hasShare = surplus >= 0; now.Sub(b.since) < settleTime {
		return handOver
	}
	// Hand-overs overlap only once some have succeeded, so that few links wait for a replica that takes none.
	atOnce := min(1+b.streak, Share(len(links), linksPerMove))
	return slices.Concat(handOver, b.choose(now, links, min(surplus, atOnce-b.moving)))
}

// Reluctant reports whether the replica should let others take a free lease first: it has its share, and a
// third replica may lack one.
func (b *Balancer) Reluctant() bool { return b.hasShare && b.replicas > 2 }

// Busy reports whether a hand-over is under way, so that the next Step should come soon.
func (b *Balancer) Busy() bool { return b.moving > 0 }

// track keeps a history for each link, and none for a link that has gone.
func (b *Balancer) track(links []Link) {
	if len(links) == len(b.links) && !slices.ContainsFunc(links, func(l Link) bool { return b.links[l.ID] == nil }) {
		return
	}
	known := b.links
	b.links = make(map[string]*history, len(links))
	for _, link := range links {
		b.links[link.ID] = cmp.Or(known[link.ID], &history{})
	}
}

// follow notes how a link's hand-over has gone.
func (b *Balancer) follow(now time.Time, link Link, h *history) {
	if h.away && link.Standing.held() {
		h.restUntil = now.Add(arrivalRest)
	}
	h.away = link.Standing == Elsewhere
	switch {
	case link.Standing == Leaving:
	case link.Standing == Offered:
		h.offered = h.moving
	case h.moving && link.Standing == Elsewhere:
		h.moving, h.offered, h.takenAt = false, false, now
		b.streak++
	case h.moving && !h.offered:
		h.drainRest = min(max(2*h.drainRest, firstDrainRest), maxDrainRest)
		h.moving, h.restUntil = false, now.Add(h.drainRest)
	case h.moving, link.Standing.held() && now.Sub(h.takenAt) < probation:
		*h = history{returned: true, escape: h.escape}
		b.noteReturn(now, link.Route)
	}
}

func (b *Balancer) noteReturn(now time.Time, name string) {
	r := b.routes[name]
	if r == nil {
		r = &route{}
		b.routes[name] = r
	}
	b.streak = 0
	if r.returns++; r.returns >= maxReturns {
		*r = route{restUntil: now.Add(routeRest)}
	}
}

// choose starts up to count hand-overs.
func (b *Balancer) choose(now time.Time, links []Link, count int) (ids []string) {
	for _, link := range links {
		if len(ids) >= count {
			break
		}
		h, r := b.links[link.ID], b.routes[link.Route]
		resting := now.Before(h.restUntil) || r != nil && now.Before(r.restUntil)
		if link.Standing == Movable && !h.returned && !resting {
			ids, h.moving = append(ids, link.ID), true
			b.moving++
		}
	}
	return ids
}
