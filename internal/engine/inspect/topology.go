package inspect

import "github.com/wanbridge/wanbridge/loopguard"

// Topology is the clusters of the file and the links of all its sites. The zero value has none.
type Topology struct {
	Clusters []string
	// Hops returns a hop for each link. A link with a pattern stands for its member with the given name.
	Hops func(match string) []Hop
}

// Hop is one link of a topology.
type Hop struct {
	From, To loopguard.Place
	MaxHops  int
}

// origins returns the places from which the links bring a message to a place within their hop limits.
func (t Topology) origins(to loopguard.Place) (places []loopguard.Place) {
	if t.Hops == nil {
		return nil
	}
	into := map[loopguard.Place][]Hop{}
	for _, hop := range t.Hops(to.Name) {
		into[hop.To] = append(into[hop.To], hop)
	}
	// spare is how many hops a message at a place may have made, and still arrive.
	spare := map[loopguard.Place]int{to: loopguard.LifetimeLimit}
	for queue := []loopguard.Place{to}; len(queue) > 0; queue = queue[1:] {
		for _, hop := range into[queue[0]] {
			known, ok := spare[hop.From]
			hops := min(hop.MaxHops, spare[queue[0]]) - 1
			if hops < 0 || ok && hops <= known {
				continue
			}
			if !ok {
				places = append(places, hop.From)
			}
			spare[hop.From], queue = hops, append(queue, hop.From)
		}
	}
	return places
}
