package plan

import "github.com/wanbridge/wanbridge/bridge/config"

// ReportRoute is a cluster to which a sidecar sends its reports.
type ReportRoute struct {
	Cluster config.Cluster
	Listens bool // the sidecar also hears the reports of others there
}

// ReportRoutes returns, by name, the clusters that a site's links dial, and its own, at which it listens.
// A sidecar with no site has no cluster of its own, and hears its replicas at the sources.
func ReportRoutes(cfg *config.Config) map[string]ReportRoute {
	routes := map[string]ReportRoute{}
	for _, link := range cfg.Links {
		for i, end := range []config.Endpoint{link.From.Endpoint, link.To.Endpoint} {
			name := end.Cluster.Name
			if dialled := cfg.Site == "" || cfg.Site == link.Site() || cfg.Site == name; dialled && end.TakesReports() {
				routes[name] = ReportRoute{end.Cluster, routes[name].Listens || name == cfg.Site || cfg.Site == "" && i == 0}
			}
		}
	}
	return routes
}
