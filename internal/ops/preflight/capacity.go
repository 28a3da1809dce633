package preflight

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// maxTrial is the most connections that a check holds in one vhost.
	maxTrial = 64
	// countingTime is how far a broker's count of connections and channels may lag behind them.
	countingTime = 300 * time.Millisecond
	// mirrorPatience bounds the wait for an AMQP port that no link needs, and that a firewall may hide.
	mirrorPatience = 5 * time.Second
)

// need is what the links take from one vhost.
type need struct {
	report
	config.Endpoint
	connector *amqp091.Connector
	links     []config.Link // those with an end here
}

// checkCapacity reports the limits that leave no room for the links' connections, channels and queues.
func checkCapacity(ctx context.Context, links []config.Link, network amqp091.Network, reached map[place]bool) (findings []Finding) {
	var needs []*need
	byPlace := map[place]*need{}
	for _, link := range links {
		for _, end := range slices.CompactFunc([]config.Endpoint{link.From.Endpoint, link.To.Endpoint}, func(a, b config.Endpoint) bool { return placeOf(a) == placeOf(b) }) {
			if ok, tried := reached[placeOf(end)]; tried && !ok {
				continue
			}
			if byPlace[placeOf(end)] == nil {
				n := &need{Endpoint: end, connector: network.Connector(end.Cluster, end.VHost, "", "check")}
				n.subject = fmt.Sprintf("cluster %s, vhost %q", end.Cluster.Name, end.VHost)
				byPlace[placeOf(end)], needs = n, append(needs, n)
			}
			byPlace[placeOf(end)].links = append(byPlace[placeOf(end)].links, link)
		}
	}

	running := map[string]bool{} // by ID: such a link has its connections already
	for _, n := range needs {
		missing := n.survey(ctx, running)
		n.compare(ctx, network, missing)
	}
	for _, n := range needs {
		if count := n.connections(running); count > 0 && len(n.findings) == 0 {
			n.try(ctx, count)
		}
		findings = append(findings, n.findings...)
	}
	return findings
}

func (n *need) holds(e config.Endpoint) bool { return placeOf(e) == placeOf(n.Endpoint) }

// queues returns the names that a link declares here if they are missing.
func (n *need) queues(link config.Link) (names []string) {
	if from := link.From; n.holds(from.Endpoint) && from.Declare != config.DeclareNothing {
		if names = control.OwnQueues(link); from.Declare == config.DeclareMissing && from.Kind != config.Exchange {
			names = append(names, from.Name)
		}
	}
	to := link.To
	if n.holds(to.Endpoint) && to.Kind != config.Exchange && (to.Declare == config.DeclareMissing || to.Declare == config.DeclareDefault && !link.OnDemand) {
		names = append(names, to.Name)
	}
	return names
}

// connections counts the AMQP connections that links hold here all the time, but for the links that are skipped.
func (n *need) connections(skipped map[string]bool) (count int) {
	for _, link := range n.links {
		if !skipped[link.ID] && n.holds(link.From.Endpoint) {
			count += 2 // one consumes, and one watches
		}
		if !skipped[link.ID] && n.holds(link.To.Endpoint) && !mirrors(link) {
			if count += link.Lanes; link.OnDemand {
				count++
			}
		}
	}
	return count
}

// survey notes which links are running, returns how many queues they have yet to declare, and reports if not even one fits.
func (n *need) survey(ctx context.Context, running map[string]bool) int {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	if n.connections(nil) == 0 {
		defer time.AfterFunc(mirrorPatience, cancel).Stop()
	}
	conn, err := n.connector.Connect(attempt)
	if err != nil {
		return 0 // the other checks report it, where it matters
	}
	defer conn.Close()
	missing := map[string]bool{}
	for _, link := range n.links {
		for _, name := range n.queues(link) {
			switch _, err := conn.Queue(ctx, name); amqp091.Code(err) {
			case amqp.NotFound:
				missing[name] = true
			case amqp.ResourceLocked:
				running[link.ID] = true
			}
		}
		// A link that takes no lease shows only as a consumer.
		if n.holds(link.From.Endpoint) && (!link.Ordered || link.From.Declare == config.DeclareNothing) {
			source, _ := conn.Queue(ctx, control.SourceQueue(link))
			running[link.ID] = running[link.ID] || source.Consumers > 0
		}
	}
	for name := range missing {
		if err := probe.Room(ctx, conn, name); err != nil {
			n.fail(lacking(len(missing), "more queues", err))
		}
		break
	}
	return len(missing)
}

// compare holds the vhost's limits against all that the links need, where the management API shows them.
func (n *need) compare(ctx context.Context, network amqp091.Network, missing int) {
	if !management.Available(n.Cluster) {
		return
	}
	api := management.New(network.Dialer, n.Cluster)
	defer api.Close()
	limits, err := api.Limits(ctx, n.VHost)
	if err != nil {
		return // it is the cluster's finding, or this user sees no limits
	}
	if most, count := limits.Connections, n.connections(nil); most != nil && *most >= 0 && count > *most {
		n.fail(lacking(count, "connections", amqp091.VHostConnections.Reached(*most)))
	}
	if most := limits.Queues; most != nil && *most >= 0 && missing > 0 {
		if queues, err := api.DeclaredQueues(ctx, n.VHost); err == nil && len(queues)+missing > *most {
			n.fail(lacking(missing, "more queues", amqp091.VHostQueues.Reached(*most)))
		}
	}
}

// try holds so many connections at once, each with a channel. Only that shows the limits of a user or
// a node, and what others have left of any.
func (n *need) try(ctx context.Context, count int) {
	err := n.hold(ctx, min(count, maxTrial))
	// The broker may still have counted the connections that the check has just closed.
	if amqp091.Limited(err) != 0 && backoff.Sleep(ctx, 3*countingTime) {
		err = n.hold(ctx, min(count, maxTrial))
	}
	if amqp091.Limited(err) != 0 {
		n.fail(lacking(count, "connections, with a channel each", err))
	}
}

func (n *need) hold(ctx context.Context, count int) error {
	conns := make([]*amqp091.Conn, count)
	open := func(ctx context.Context, i int) (err error) {
		if conns[i], err = n.connector.Connect(ctx); err != nil {
			return err
		}
		return conns[i].Call(ctx, func(*amqp.Channel) error { return nil })
	}
	group, opening := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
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

func lacking(count int, what string, limit error) error {
	return fmt.Errorf("no room for what the links need (%s: %d): %w", what, count, limit)
}
