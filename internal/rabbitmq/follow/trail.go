package follow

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
	// siteKey marks our entries in it, with the cluster's name in the file. The plugin ignores it.
	siteKey = "wanbridge-cluster"
)

// hop copies bindings up a link, against the flow of its messages.
type hop struct {
	link                config.Link
	source, destination string // the names that the clusters report
}

// copy returns the binding that the buffer needs for one of the destination's, if it needs one.
func (h hop) copy(b management.Binding) (copied amqp091.Binding, needed bool) {
	arguments, hops := b.Arguments.Matching(), int64(h.link.MaxHops)
	trail, _ := arguments[boundFrom].([]any)
	if left, ok := hopsLeft(trail); ok {
		hops = min(hops, left-1)
	} else {
		trail = nil // no link wrote it, so it is an application's binding
	}
	// A binding that came from the source would keep its own original alive.
	if hops < 1 || slices.ContainsFunc(trail, h.isSource) {
		return copied, false
	}
	arguments[boundFrom] = append([]any{config.Table{
		"cluster-name": h.destination,
		"vhost":        h.link.To.VHost,
		"exchange":     label(h.link.To.Endpoint),
		"hops":         hops,
		siteKey:        h.link.To.Cluster.Name,
	}}, trail...)
	// No message has the trail as a header. This matches more, and the destination's binding does the rest.
	if arguments["x-match"] == "all-with-x" {
		arguments["x-match"] = "all"
	}
	return amqp091.NewBinding(h.link.From.Name, b.Key, amqp091.Table(arguments)), true
}

func hopsLeft(trail []any) (hops int64, ok bool) {
	if len(trail) > 0 {
		head, _ := trail[0].(config.Table)
		hops, ok = head["hops"].(int64)
	}
	return hops, ok
}

// label names an exchange as the plugin does, less the letter of its internal exchange.
func label(e config.Endpoint) string { return e.VHost + ":" + e.Name }

// isSource judges the plugin's entries as the plugin does, and ours as the loop guard does.
func (h hop) isSource(element any) bool {
	entry, _ := element.(config.Table)
	from := h.link.From
	if entry["vhost"] != from.VHost {
		return false
	}
	site, ours := entry[siteKey]
	if !ours {
		return entry["cluster-name"] == h.source
	}
	ambiguous := h.source == h.destination && from.Cluster.Name != h.link.To.Cluster.Name
	return entry["exchange"] == label(from.Endpoint) && (site == from.Cluster.Name || entry["cluster-name"] == h.source && !ambiguous)
}
