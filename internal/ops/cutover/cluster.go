package cutover

import (
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	shovelRemedy     = "Replace the shovel with a link, or point it at the new cluster, or delete it."
	federationRemedy = "Replace the federation link with a link, or move it to the new cluster, or remove its policy."
)

// checkCluster finds what would make the lists incomplete without an error, and returns the vhosts to look in.
func (s *survey) checkCluster(ctx context.Context) (vhosts []string, reached bool) {
	var err error
	if s.overview, err = s.api.Overview(ctx); s.unseen("", err) {
		return nil, false
	}
	if s.user, err = s.api.WhoAmI(ctx); s.unseen("", err) {
		return nil, false
	}
	if s.user.May(management.Monitoring) {
		s.checkNodes(ctx)
	} else {
		s.unseen("", fault.With(fmt.Errorf("the user %q is not shown the nodes, or the connections and vhosts of other users", s.user.Name),
			"Add the tag monitoring with rabbitmqctl set_user_tags."))
	}
	listed, err := s.api.VHosts(ctx)
	for _, vhost := range listed {
		if s.covers(vhost.Name) {
			vhosts = append(vhosts, vhost.Name)
		}
	}
	if !s.unseen("", err) && len(vhosts) == 0 {
		s.unseen(s.vhost, fault.With(fmt.Errorf("the management API of %s lists no such vhost", s.cluster.Name),
			"Correct the name, or give the user permissions in the vhost."))
	}
	return vhosts, true
}

func (s *survey) checkNodes(ctx context.Context) {
	nodes, err := s.api.Nodes(ctx)
	if s.unseen("", err) {
		return
	}
	var running []string // applications
	for _, node := range nodes {
		if !node.Running {
			s.unseen("", fault.With(fmt.Errorf("node %s is not running, and may have messages", node.Name), "Start the node, or remove it from the cluster."))
		}
		for _, application := range node.Applications {
			running = append(running, application.Name)
		}
	}
	if s.hasStatistics = len(running) > 0; !s.hasStatistics {
		s.unseen("", fault.With(fmt.Errorf("%s shows no statistics, which name its clients and its plugins", s.cluster.Name),
			"Set management.disable_stats and management_agent.disable_metrics_collector to false. A node that has just started needs a few seconds."))
	}
	// One that is between two attempts has no connection to give it away.
	if slices.Contains(running, "rabbitmq_shovel") {
		for _, l := range s.pluginLinks(ctx, s.api.Shovels, "rabbitmq_shovel_management") {
			s.add(Finding{Kind: Shovel, VHost: l.VHost, Name: l.Name, Text: fmt.Sprintf("shovel %q runs on this cluster", l.Name), Remedy: shovelRemedy})
		}
	}
	if slices.ContainsFunc(running, func(name string) bool {
		return name == "rabbitmq_federation" || name == "rabbitmq_exchange_federation" || name == "rabbitmq_queue_federation"
	}) {
		for _, l := range s.pluginLinks(ctx, s.api.FederationLinks, "rabbitmq_federation_management") {
			s.add(Finding{Kind: Federation, VHost: l.VHost, Name: l.Upstream, Text: fmt.Sprintf("this cluster federates from the upstream %q", l.Upstream), Remedy: federationRemedy})
		}
	}
}

// pluginLinks returns each shovel or upstream once.
func (s *survey) pluginLinks(ctx context.Context, list func(context.Context) ([]management.PluginLink, error), plugin string) (links []management.PluginLink) {
	listed, err := list(ctx)
	if err != nil {
		s.unseen("", fault.With(err, fmt.Sprintf("Run rabbitmq-plugins enable %s, or disable the plugin that it manages.", plugin)))
	}
	seen := map[management.PluginLink]bool{}
	for _, l := range listed {
		if !seen[l] && (l.VHost == "" || s.covers(l.VHost)) {
			seen[l], links = true, append(links, l)
		}
	}
	return links
}
