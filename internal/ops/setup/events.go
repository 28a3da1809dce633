package setup

import (
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
)

// addEvents lets a link that follows hear its destination's events. It does so only if the file asks
// for them, since the event exchange tells of every vhost, user and connection.
func (p *planner) addEvents(link config.Link) error {
	cluster := link.To.Cluster
	at := config.Endpoint{Cluster: cluster, VHost: cluster.Events.VHost}
	switch {
	case at.VHost == "":
		p.plan.notef("Nothing here lets `bindings: follow` hear the events of %q, so it will miss a new binding's first seconds. "+
			"Set the cluster's `events_vhost` to the vhost of the event exchange, which is usually /, or to false.", cluster.Name)
		return nil
	case hasUnsetVariable(at.VHost):
		return unsetVariableError(fmt.Sprintf("the events_vhost of cluster %q", cluster.Name))
	}
	p.plan.notef("Run `rabbitmq-plugins enable rabbitmq_event_exchange` on every node. Users who may read its exchange in vhost %q see the events of all vhosts.", at.VHost)
	return p.addLogin(link.Site(), at.VHost, cluster.AMQP.Login, "", func(g *grant) { g.add(link, at, permission.Events()) })
}
