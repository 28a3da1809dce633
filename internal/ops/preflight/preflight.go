// Package preflight asks the brokers whether a file's links can run. It changes nothing on them, and
// publishes nothing that a queue could receive.
package preflight

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/terminal"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// parallelChecks is enough to hide the WAN's round trips, and too few to load a broker.
const parallelChecks = 8

// Finding is something wrong or risky.
type Finding struct {
	Subject string // a link or a cluster
	Warning bool   // messages flow in spite of it
	Err     error
}

func (f Finding) String() string {
	text := f.Subject + ": "
	if f.Warning {
		text += "warning: "
	}
	text = terminal.Printable(text + f.Err.Error())
	if remedy := fault.Remedy(f.Err); remedy != "" {
		text += "\n  " + terminal.Printable(remedy)
	}
	return text
}

// report collects the findings about one subject.
type report struct {
	subject  string
	findings []Finding
}

func (r *report) fail(err error) { r.add(err, false) }
func (r *report) warn(err error) { r.add(err, true) }

func (r *report) add(err error, warning bool) {
	if err != nil && !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Err.Error() == err.Error() }) {
		r.findings = append(r.findings, Finding{r.subject, warning, err})
	}
}

// vhostID is a vhost of a cluster.
type vhostID struct{ cluster, vhost string }

func vhostOf(e config.Endpoint) vhostID { return vhostID{e.Cluster.Name, e.VHost} }

// Check returns the findings about the clusters, and then about the links that run at the file's site, in its order.
func Check(ctx context.Context, file *config.Config, network amqp091.Network) []Finding {
	links := file.Runs()
	policies := policiesOf(ctx, links, network)
	reached, findings := checkClusters(ctx, links, network)
	findings = append(findings, checkReplicas(ctx, file, network, reached)...)
	findings = append(findings, checkDefinitions(ctx, file, network)...)
	reports, members := make([][]Finding, len(links)), make([][]config.Link, len(links))
	var group errgroup.Group
	group.SetLimit(parallelChecks)
	for i, link := range links {
		group.Go(func() error {
			reports[i], members[i] = checkLink(ctx, file.Links, link, network, reached, policies)
			return nil
		})
	}
	_ = group.Wait() // none returns an error
	return slices.Concat(findings, checkCapacity(ctx, slices.Concat(members...), network, reached), slices.Concat(reports...))
}

// checkClusters logs in to each vhost once, so that a cluster that is out of reach is one finding.
func checkClusters(ctx context.Context, links []config.Link, network amqp091.Network) (reached map[vhostID]bool, findings []Finding) {
	reached = map[vhostID]bool{}
	byReportedName, seen := map[string]config.Cluster{}, map[string]bool{}
	for _, end := range amqpEnds(links) {
		if _, tried := reached[vhostOf(end)]; tried {
			continue
		}
		cluster, r := end.Cluster, report{subject: "cluster " + end.Cluster.Name}
		if cluster.Protocol == config.AMQP10 {
			r.fail(plan.TryLogin(ctx, network, cluster, "", "check"))
			reached[vhostOf(end)], findings = r.findings == nil, append(findings, r.findings...)
			continue
		}
		conn, err := network.Connector(cluster, end.VHost, "", "check").Connect(ctx)
		r.fail(err)
		if reached[vhostOf(end)] = err == nil; err == nil {
			conn.Close()
		}
		if err == nil && !seen[cluster.Name] {
			seen[cluster.Name] = true
			if other, taken := byReportedName[conn.Name()]; taken && !slices.Equal(other.AMQP.Addresses, cluster.AMQP.Addresses) {
				r.warn(fault.With(fmt.Errorf("its brokers report the cluster name %q, as those of %s do", conn.Name(), other.Name),
					"If they are two clusters, give each its own cluster_name in rabbitmq.conf, or in the cluster operator's additionalConfig: "+
						"Federation, and sidecars that do not see both, take them for one."))
			}
			byReportedName[conn.Name()] = cluster
			needsAPI := func(l config.Link) bool { return l.To.Cluster.Name == cluster.Name && l.From.FollowBindings }
			r.add(checkAPI(ctx, cluster, network), !slices.ContainsFunc(links, needsAPI))
			if slices.ContainsFunc(links, func(l config.Link) bool { return needsAPI(l) && plan.For(l).HearsEvents() }) {
				r.add(eventexchange.Check(ctx, network, cluster), cluster.Events.VHost == "")
			}
		}
		findings = append(findings, r.findings...)
	}
	return reached, findings
}

// checkReplicas tries the permissions by which the site's replicas count each other.
func checkReplicas(ctx context.Context, file *config.Config, network amqp091.Network, reached map[vhostID]bool) []Finding {
	group, shares := plan.Replicas(file.Site, file.Runs())
	if !shares || !reached[vhostOf(group.At())] {
		return nil
	}
	r := &report{subject: "cluster " + group.At().Cluster.Name}
	checkEnd(ctx, r, group.Host, group.At(), network, func(e *linkEnd, ctx context.Context) {
		e.checkPermissions(ctx, permission.Replicas(group))
	})
	return r.findings
}

func amqpEnds(links []config.Link) (ends []config.Endpoint) {
	for _, link := range links {
		if ends = append(ends, link.From.Endpoint); !plan.For(link).Mirror {
			ends = append(ends, link.To.Endpoint)
		}
	}
	return ends
}

func checkAPI(ctx context.Context, cluster config.Cluster, network amqp091.Network) error {
	if !management.Available(cluster) {
		return nil
	}
	api := management.New(network.Dialer, cluster)
	defer api.Close()
	_, err := api.ClusterName(ctx)
	return err
}

func checkLink(
	ctx context.Context, file []config.Link, link config.Link, network amqp091.Network, reached map[vhostID]bool, policies vhostPolicies,
) (findings []Finding, members []config.Link) {
	whole, members := report{subject: "link " + link.ID}, []config.Link{link}
	p := plan.For(link)
	if p.FromStream {
		for _, err := range stream.Check(ctx, p.Stream(), network) {
			whole.fail(err)
		}
	}
	if p.Expands {
		var err error
		if members, err = plan.Members(ctx, file, link, network); len(whole.findings) == 0 {
			whole.fail(err)
		}
		if err == nil && len(members) == 0 {
			whole.warn(fmt.Errorf("no %s matches the pattern yet", link.From.Kind))
		}
	}
	for _, member := range members {
		r := &report{subject: "link " + member.ID}
		checkAddress(ctx, r, plan.For(member), network, reached)
		if reached[vhostOf(member.ControlEnd())] {
			checkEnd(ctx, r, member, member.ControlEnd(), network, func(e *linkEnd, ctx context.Context) {
				e.checkSource(ctx)
				e.checkPolicies(policies)
			})
		}
		for _, err := range stream.CheckConsumers(ctx, plan.For(member).Stream(), network) {
			r.warn(err)
		}
		if reached[vhostOf(member.To.Endpoint)] && !p.Mirror && !p.ToAddress {
			checkEnd(ctx, r, member, member.To.Endpoint, network, (*linkEnd).checkDestination)
		}
		findings = append(findings, r.findings...)
	}
	return append(whole.findings, findings...), members
}
