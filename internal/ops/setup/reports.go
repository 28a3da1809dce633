package setup

import (
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// addReports lets a site's sidecar exchange reports at this broker. It opens the default vhost only if a link
// uses it or the file asks for reports, since it may not exist, or be kept from these users on purpose.
func (p *planner) addReports(view *config.Config) {
	routes := plan.ReportRoutes(view)
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		cluster := routes[name].Cluster
		if !p.isThisBroker(cluster) || !hasAddress(cluster) || hasUnsetVariable(cluster.VHost) {
			continue
		}
		at := config.Endpoint{Cluster: cluster, VHost: cluster.VHost}
		used := slices.ContainsFunc(view.Links, func(l config.Link) bool { return at.Beside(l.From.Endpoint) || at.Beside(l.To.Endpoint) })
		if !used && cluster.Reports == nil {
			p.plan.notef("No link uses the default vhost %q of %q, so nothing here lets sidecars report there. Set the cluster's `reports` to true or false.", cluster.VHost, name)
			continue
		}
		extend := func(g *grant) { g.add(config.Link{}, at, permission.Reporting()) }
		// A site that runs links has had its user resolved for them.
		if err := p.addLogin(view.Site, at.VHost, cluster.AMQP.Login, "", extend); err != nil {
			p.plan.notef("A sidecar at %q could watch the links, but the file does not show its user. Add --user %s=USER if you run one.", view.Site, view.Site)
		}
	}
}
