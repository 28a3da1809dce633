package inspect

import (
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// rewrite is what a link's file says to change in every message.
type rewrite struct {
	headers    []engine.Header
	properties *config.Properties
}

func newRewrite(link config.Link) rewrite {
	var r rewrite
	if link.SetProperties != (config.Properties{}) {
		r.properties = &link.SetProperties
	}
	headers := message.TableOf(link.SetHeaders)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if name != loopguard.Header && name != receivedFrom {
			r.headers = append(r.headers, engine.Header{Name: name, Value: headers[name]})
		}
	}
	return r
}

func (r rewrite) edit(route engine.Route, hopHeaders ...engine.Header) *engine.Edit {
	return &engine.Edit{Route: route, Headers: slices.Concat(r.headers, hopHeaders), Properties: r.properties}
}
