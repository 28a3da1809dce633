package inspect

import (
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/loopguard"
)

// rewrite is what a link's file says to change in every message.
type rewrite struct {
	to         config.Destination
	headers    []engine.Header
	properties *config.Properties
}

func newRewrite(link config.Link) rewrite {
	r := rewrite{to: link.To}
	if link.SetProperties != (config.Properties{}) {
		r.properties = &link.SetProperties
	}
	headers := amqp091.Table(link.SetHeaders)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if name != loopguard.Header && name != receivedFrom {
			r.headers = append(r.headers, engine.Header{Name: name, Value: headers[name]})
		}
	}
	return r
}

// route returns where to publish a message that the source got by own.
func (r rewrite) route(own engine.Route) engine.Route {
	if !r.to.KeepExchange {
		if r.to.Kind != config.Exchange {
			return engine.Route{Key: r.to.Name}
		}
		own.Exchange = r.to.Name
	}
	if r.to.RoutingKey != nil {
		own.Key = *r.to.RoutingKey
	}
	return own
}

func (r rewrite) edit(route engine.Route, hopHeaders ...engine.Header) *engine.Edit {
	return &engine.Edit{Route: route, Headers: slices.Concat(r.headers, hopHeaders), Properties: r.properties}
}
