package bindings

import (
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// boundFrom is the argument in which Federation lists the places that a binding was copied from,
	// the latest first.
	boundFrom = "x-bound-from"
	// siteKey marks wanbridge's entries in that list, and holds the cluster's name in the file. Federation ignores it.
	siteKey = "wanbridge-cluster"
)

// bindingCopier copies a binding from a link's destination to its source, and adds the destination to its x-bound-from.
type bindingCopier struct {
	link                config.Link
	source, destination string // the names that the clusters report
}

// copy returns the binding that the buffer needs for one of the destination's, if it needs one.
func (c bindingCopier) copy(b management.Binding) (copied amqp091.Binding, needed bool) {
	arguments, hops := b.MatchArguments(), int64(c.link.MaxHops)
	trail, _ := arguments[boundFrom].([]any)
	if left, ok := hopsLeft(trail); ok {
		hops = min(hops, left-1)
	} else {
		trail = nil // no link wrote it, so it is an application's binding
	}
	// A binding that came from the source would keep its own original alive.
	if hops < 1 || slices.ContainsFunc(trail, c.isSource) {
		return copied, false
	}
	arguments[boundFrom] = append([]any{config.Table{
		"cluster-name": c.destination,
		"vhost":        c.link.To.VHost,
		"exchange":     exchangeLabel(c.link.To.Endpoint),
		"hops":         hops,
		siteKey:        c.link.To.Cluster.Name,
	}}, trail...)
	// With all-with-x, x-bound-from would have to match a header, and no message has it. "all" matches more,
	// and the destination's own binding then does the rest.
	if arguments["x-match"] == "all-with-x" {
		arguments["x-match"] = "all"
	}
	return amqp091.NewBinding(c.link.From.Name, b.Key, amqp091.Table(arguments)), true
}

func hopsLeft(trail []any) (hops int64, ok bool) {
	if len(trail) > 0 {
		head, _ := trail[0].(config.Table)
		hops, ok = head["hops"].(int64)
	}
	return hops, ok
}

// exchangeLabel names an exchange as Federation does, less the letter of its internal exchange.
func exchangeLabel(e config.Endpoint) string { return e.VHost + ":" + e.Name }

// isSource reports whether an entry of x-bound-from is the link's source. It judges Federation's entries as
// Federation does, and wanbridge's as the loop guard does.
func (c bindingCopier) isSource(element any) bool {
	entry, _ := element.(config.Table)
	from := c.link.From
	if entry["vhost"] != from.VHost {
		return false
	}
	site, ours := entry[siteKey]
	if !ours {
		return entry["cluster-name"] == c.source
	}
	ambiguous := c.source == c.destination && from.Cluster.Name != c.link.To.Cluster.Name
	return entry["exchange"] == exchangeLabel(from.Endpoint) && (site == from.Cluster.Name || entry["cluster-name"] == c.source && !ambiguous)
}
