package preflight

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// maxTrialConnections is the most connections that a check holds in one vhost.
	maxTrialConnections = 64
	// countingTime is how far a broker's count of connections and channels may lag behind them.
	countingTime = 300 * time.Millisecond
	// mirrorDialTimeout bounds the wait for the AMQP port of a stream mirror's destination. No link needs
	// that port, so a firewall may hide it.
	mirrorDialTimeout = 5 * time.Second
)

// vhostUsage is the connections and queues that the links need in one vhost.
type vhostUsage struct {
	report
	at        config.Endpoint
	connector *amqp091.Connector
	links     []config.Link // those with an end here
}

// checkCapacity reports the limits that leave no room for the links' connections, channels and queues.
func checkCapacity(ctx context.Context, links []config.Link, network amqp091.Network, reached map[vhostID]bool) (findings []Finding) {
	var vhosts []*vhostUsage
	byVHost := map[vhostID]*vhostUsage{}
	for _, link := range links {
		for _, end := range slices.CompactFunc([]config.Endpoint{link.From.Endpoint, link.To.Endpoint}, func(a, b config.Endpoint) bool { return vhostOf(a) == vhostOf(b) }) {
			if ok, tried := reached[vhostOf(end)]; tried && !ok || end.Kind == config.AMQP10Address {
				continue
			}
			if byVHost[vhostOf(end)] == nil {
				n := &vhostUsage{at: end, connector: network.Connector(end.Cluster, end.VHost, "", "check")}
				n.subject = fmt.Sprintf("cluster %s, vhost %q", end.Cluster.Name, end.VHost)
				byVHost[vhostOf(end)], vhosts = n, append(vhosts, n)
			}
			byVHost[vhostOf(end)].links = append(byVHost[vhostOf(end)].links, link)
		}
	}

	running := map[string]bool{} // by ID: such a link has its connections already
	for _, n := range vhosts {
		missing := n.checkQueues(ctx, running)
		n.checkVHostLimits(ctx, network, missing)
	}
	for _, n := range vhosts {
		if count := n.connections(running); count > 0 && len(n.findings) == 0 {
			n.tryConnections(ctx, count)
		}
		findings = append(findings, n.findings...)
	}
	return findings
}

func (n *vhostUsage) contains(e config.Endpoint) bool { return vhostOf(e) == vhostOf(n.at) }

// queues returns the names that a link declares here if they are missing.
func (n *vhostUsage) queues(link config.Link) (names []string) {
	p := plan.For(link)
	if from := link.ControlEnd(); n.contains(from) && from.Declare != config.DeclareNothing {
		if names = p.OwnQueues(); from.Declare == config.DeclareMissing && !p.Buffered && !p.FromAddress {
			names = append(names, from.Name)
		}
	}
	if n.contains(link.To.Endpoint) && p.DeclaresDestination() {
		names = append(names, link.To.Name)
	}
	return names
}

// connections counts the AMQP connections that links hold here all the time, but for the links that are skipped.
func (n *vhostUsage) connections(skipped map[string]bool) (count int) {
	for _, link := range n.links {
		if !skipped[link.ID] && n.contains(link.ControlEnd()) {
			count += 2 // one consumes or only holds the lease, and one watches
		}
		if !skipped[link.ID] && n.contains(link.From.Endpoint) && (plan.For(link).FromAMQP10 || link.Replies) {
			count++
		}
		if !skipped[link.ID] && n.contains(link.To.Endpoint) && !plan.For(link).Mirror {
			if count += link.Lanes; link.OnDemand {
				count++
			}
			if link.Replies {
				count++
			}
		}
	}
	return count
}

// checkQueues notes which links are running, returns how many queues they have yet to declare, and reports if not even one fits.
func (n *vhostUsage) checkQueues(ctx context.Context, running map[string]bool) int {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	if n.connections(nil) == 0 {
		defer time.AfterFunc(mirrorDialTimeout, cancel).Stop()
	}
	conn, err := n.connector.Connect(attempt)
	if err != nil {
		return 0 // the other checks report it, where it matters
	}
	defer conn.Close()
	missing := map[string]bool{}
	for _, link := range n.links {
		for _, name := range n.queues(link) {
			switch _, err := conn.Queue(ctx, name); {
			case amqp091.IsNotFound(err):
				missing[name] = true
			case amqp091.IsResourceLocked(err):
				running[link.ID] = true
			}
		}
		// A link that takes no lease shows only as a consumer.
		if n.contains(link.From.Endpoint) && (!link.Ordered || link.From.Declare == config.DeclareNothing) {
			source, _ := conn.Queue(ctx, plan.For(link).SourceQueue)
			running[link.ID] = running[link.ID] || source.Consumers > 0
		}
	}
	for name := range missing {
		if err := probe.CheckQueueLimit(ctx, conn, name); err != nil {
			n.fail(noRoomError(len(missing), "more queues", err))
		}
		break
	}
	return len(missing)
}

// checkVHostLimits compares the vhost's limits with all that the links need, where the management API shows them.
func (n *vhostUsage) checkVHostLimits(ctx context.Context, network amqp091.Network, missing int) {
	if !management.Available(n.at.Cluster) {
		return
	}
	api := management.New(network.Dialer, n.at.Cluster)
	defer api.Close()
	limits, err := api.Limits(ctx, n.at.VHost)
	if err != nil {
		return // it is the cluster's finding, or this user sees no limits
	}
	if most, count := limits.Connections, n.connections(nil); most != nil && *most >= 0 && count > *most {
		n.fail(noRoomError(count, "connections", amqp091.VHostConnections.Reached(*most)))
	}
	if most := limits.Queues; most != nil && *most >= 0 && missing > 0 {
		if queues, err := api.DeclaredQueues(ctx, n.at.VHost); err == nil && len(queues)+missing > *most {
			n.fail(noRoomError(missing, "more queues", amqp091.VHostQueues.Reached(*most)))
		}
	}
}

// tryConnections opens count connections at once, each with a channel. Only that shows the limits of a user or
// a node, and what others have left of any.
func (n *vhostUsage) tryConnections(ctx context.Context, count int) {
	err := n.openConnections(ctx, min(count, maxTrialConnections))
	// The broker may still have counted the connections that the check has just closed.
	if amqp091.Limited(err) != 0 && backoff.Sleep(ctx, 3*countingTime) {
		err = n.openConnections(ctx, min(count, maxTrialConnections))
	}
	if amqp091.Limited(err) != 0 {
		n.fail(noRoomError(count, "connections, with a channel each", err))
	}
}

func (n *vhostUsage) openConnections(ctx context.Context, count int) error {
	conns := make([]*amqp091.Conn, count)
	open := func(ctx context.Context, i int) (err error) {
		if conns[i], err = n.connector.Connect(ctx); err != nil {
			return err
		}
		return conns[i].OpenCallChannel(ctx)
	}
	group, opening := errgroup.WithContext(ctx)
	group.SetLimit(parallelChecks)
	for i := range count - 1 {
		group.Go(func() error { return open(opening, i) })
	}
	// The last one waits until the broker has counted the others.
	err := group.Wait()
	if err == nil && backoff.Sleep(ctx, countingTime) {
		err = open(ctx, count-1)
	}
	for _, conn := range conns {
		if conn != nil {
			conn.Close()
		}
	}
	return err
}

func noRoomError(count int, what string, limit error) error {
	return fmt.Errorf("no room for what the links need (%s: %d): %w", what, count, limit)
}
