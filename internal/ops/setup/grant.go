package setup

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

// grant is a user's permissions in a vhost.
type grant struct{ configure, write, read nameSet }

// add grants the needs of one end of a link.
func (g *grant) add(link config.Link, at config.Endpoint, needs []permission.Need) {
	for _, need := range needs {
		for access, set := range map[permission.Access]*nameSet{permission.Configure: &g.configure, permission.Write: &g.write, permission.Read: &g.read} {
			if need.Access&access == 0 {
				continue
			}
			switch need.Scope {
			case permission.Exact:
				set.add(exactPattern(need.Name))
			case permission.Endpoint:
				set.add(endpointPattern(link, at))
			case permission.Own:
				if set.addLink(linkNamePattern(link, link.Name)); link.RenamedFrom != "" {
					set.addLink(linkNamePattern(link, link.RenamedFrom))
				}
			case permission.DemandMarkers:
				set.add(quote(control.DemandMarkerPrefix) + ".+")
			case permission.AnyExchange:
				set.add(`(?!wanbridge\.).+`)
			}
		}
	}
}
