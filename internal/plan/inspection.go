package plan

import (
	"cmp"
	"maps"
	"net/url"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Inspection returns the options with which the link's messages are inspected.
func (p Plan) Inspection() inspect.Options {
	link := p.Link
	options := inspect.Options{
		Link:              link,
		From:              placeOf(link.From.Endpoint),
		To:                placeOf(link.To.Endpoint),
		Route:             routeTo(link.To),
		SourceKeepsNoCopy: p.sourceKeepsNoCopy(),
		KeepOriginalRoute: p.KeepsOriginalRoute(),
		DropRetries:       p.Buffered && link.OnRetry != config.Forward,
	}
	if p.Buffered {
		options.FederationURI = federationURI(link.From.Endpoint)
	}
	return options
}

// KeepsOriginalRoute reports whether the link puts each message's exchange and routing key into headers.
func (p Plan) KeepsOriginalRoute() bool {
	return p.Link.OnDemand || p.Link.To.Kind == config.Stream && !p.FromStream
}

// sourceKeepsNoCopy holds for a queue. An exchange has served its other queues, and a stream keeps what is read.
func (p Plan) sourceKeepsNoCopy() bool { return !p.Buffered && !p.FromStream }

// sourceLimit returns the limits that the file gives the link's buffer.
func (p Plan) sourceLimit() engine.SourceLimit {
	if !p.Buffered {
		return engine.SourceLimit{}
	}
	limit := engine.SourceLimit{Messages: p.Link.Buffer.MaxLength, Bytes: p.Link.Buffer.MaxBytes}
	if n, ok := p.Link.From.Arguments["x-max-length"].(int64); ok {
		limit.Messages = n
	}
	if n, ok := p.Link.From.Arguments["x-max-length-bytes"].(int64); ok {
		limit.Bytes = n
	}
	return limit
}

func routeTo(to config.Destination) func(engine.Route) engine.Route {
	return func(route engine.Route) engine.Route {
		if !to.KeepExchange {
			if to.Kind != config.Exchange {
				return engine.Route{Key: to.Name}
			}
			route.Exchange = to.Name
		}
		if to.RoutingKey != nil {
			route.Key = *to.RoutingKey
		}
		return route
	}
}

// federationURI is built from parts that hold no credentials.
func federationURI(e config.Endpoint) string {
	scheme, host := "amqp", e.Cluster.Name
	if addresses := e.Cluster.AMQP.Addresses; len(addresses) > 0 {
		host = addresses[0].HostPort
		if addresses[0].TLS {
			scheme = "amqps"
		}
	}
	return scheme + "://" + host + "/" + url.PathEscape(e.VHost)
}

// Topology returns the file's clusters and the links of all its sites, as the loop guard sees them.
func Topology(file *config.Config) inspect.Topology {
	return inspect.Topology{
		Clusters: slices.Collect(maps.Keys(file.Clusters)),
		Hops: func(match string) (hops []inspect.Hop) {
			for _, link := range file.Links {
				if link.From.Pattern != "" {
					link = link.For(match)
				}
				link.To.Name = cmp.Or(link.To.Name, link.From.Name)
				hops = append(hops, inspect.Hop{From: placeOf(link.From.Endpoint), To: placeOf(link.To.Endpoint), MaxHops: link.MaxHops})
			}
			return hops
		},
	}
}

var placeKinds = map[config.Kind]loopguard.Kind{
	config.Exchange:      loopguard.Exchange,
	config.Queue:         loopguard.Queue,
	config.AMQP10Address: loopguard.Queue,
	config.Stream:        loopguard.Stream,
	config.SuperStream:   loopguard.Stream,
}

// placeOf knows a cluster only by its name in the file.
func placeOf(e config.Endpoint) loopguard.Place {
	return loopguard.Place{Cluster: loopguard.Cluster{Name: e.Cluster.Name}, VHost: e.VHost, Kind: placeKinds[e.Kind], Name: e.Name}
}
