package inspect

import (
	"cmp"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/loopguard"
)

// origins returns the places from which the file's links bring a message to an endpoint within their
// hop limits. A pattern stands for its match of the endpoint's name.
func origins(links []config.Link, to config.Endpoint) (places []loopguard.Place) {
	type edge struct {
		from    loopguard.Place
		maxHops int
	}
	into := map[loopguard.Place][]edge{}
	for _, l := range links {
		if l.From.Pattern != "" {
			l = l.For(to.Name)
		}
		l.To.Name = cmp.Or(l.To.Name, l.From.Name)
		target := placeOf(l.To.Endpoint)
		into[target] = append(into[target], edge{placeOf(l.From.Endpoint), l.MaxHops})
	}
	// spare is how many hops a message at a place may have made, and still arrive.
	spare := map[loopguard.Place]int{placeOf(to): loopguard.LifetimeLimit}
	for queue := []loopguard.Place{placeOf(to)}; len(queue) > 0; queue = queue[1:] {
		for _, e := range into[queue[0]] {
			known, ok := spare[e.from]
			hops := min(e.maxHops, spare[queue[0]]) - 1
			if hops < 0 || ok && hops <= known {
				continue
			}
			if !ok {
				places = append(places, e.from)
			}
			spare[e.from], queue = hops, append(queue, e.from)
		}
	}
	return places
}

var kinds = map[config.Kind]loopguard.Kind{
	config.Exchange:    loopguard.Exchange,
	config.Queue:       loopguard.Queue,
	config.Stream:      loopguard.Stream,
	config.SuperStream: loopguard.Stream,
}

// placeOf knows a cluster only by its name in the file.
func placeOf(e config.Endpoint) loopguard.Place {
	return loopguard.Place{Cluster: loopguard.Cluster{Name: e.Cluster.Name}, VHost: e.VHost, Kind: kinds[e.Kind], Name: e.Name}
}
