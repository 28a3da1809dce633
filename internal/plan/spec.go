package plan

import (
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/address"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/rename"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/reply"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Site is what a running link shares with the other links of its process.
type Site struct {
	Network amqp091.Network
	Names   *inspect.Names
	Events  *eventexchange.Hub
	// File returns the links of the file, as it is now.
	File func() []config.Link
	// Known returns those and the running links, which include partitions and know of renames by reload.
	Known func() []config.Link
	// Reluctant reports whether the process should let other replicas take a free lease first.
	Reluctant func() bool
}

// Spec returns the parts with which the engine runs a link in the next phase of its takeover. It starts and dials nothing.
func Spec(site Site, takeover *rename.Takeover, log *engine.Log) (engine.Spec, error) {
	link, queues := takeover.NextPhase(func(stored config.Link) *control.ControlQueues {
		return For(stored).ControlQueues(site.Network, log)
	})
	p := For(link)
	inspector, err := inspect.New(p.Inspection(), site.Names, log)
	if err != nil {
		return engine.Spec{}, err
	}
	queues.Events, queues.Reluctant = log, site.Reluctant
	spec := engine.Spec{
		Link: link, Parking: queues.Parking(), Inspector: inspector, Log: log, OfferLease: queues.OfferLease,
		SourceKeepsNoCopy: p.sourceKeepsNoCopy(), SourceLimit: p.sourceLimit(),
	}
	if link.OnDemand {
		spec.Demand = queue.NewDemand(link, site.Network, log)
	}
	streams := stream.Options{Link: link, Network: site.Network, Control: queues, Reporter: log, Links: site.knownAsStreams}
	switch {
	case p.Mirror:
		spec.Source, spec.Destination = stream.NewMirror(streams).Ends()
	case p.FromStream:
		spec.Source, spec.Destination = stream.NewForwarder(streams, AMQPDestination(link, site.Network, log)).Ends()
	case p.Buffered:
		source := queue.NewExchangeSource(queues, site.following(p))
		spec.Source, spec.Destination = takeover.Source(source), AMQPDestination(link, site.Network, log)
	case p.FromAMQP10:
		spec.Source, spec.Destination = address.NewSource(queues), AMQPDestination(link, site.Network, log)
	default:
		spec.Source, spec.Destination = takeover.Source(queue.NewSource(queues)), AMQPDestination(link, site.Network, log)
	}
	if destination, ok := spec.Destination.(*publish.Destination); ok && link.Replies {
		replies := reply.New(link, site.Network, log)
		destination.RedirectReplies(replies)
		spec.Replies = replies
	}
	return spec, nil
}

func (s Site) following(p Plan) bindings.Following {
	following := bindings.Following{ReturnBuffers: func() []string { return returnBuffers(p.Link, s.File()) }}
	if p.HearsEvents() {
		following.Events = s.Events
	}
	return following
}

func (s Site) knownAsStreams() (links []stream.Link) {
	for _, link := range s.Known() {
		links = append(links, For(link).Stream())
	}
	return links
}

// ControlQueues returns the link's control queues. It declares nothing.
func (p Plan) ControlQueues(network amqp091.Network, reporter engine.Reporter) *control.ControlQueues {
	return control.New(p.Link, p.Layout, network, reporter)
}

// AMQPDestination returns a link's destination, written over AMQP 0-9-1 or 1.0.
func AMQPDestination(link config.Link, network amqp091.Network, reporter engine.Reporter) engine.Destination {
	from, to := link.From, link.To
	options := publish.Options{
		ToExchange: to.Kind == config.Exchange,
		ToStream:   to.Kind == config.Stream,
		FromQueue:  from.Kind == config.Queue,
		// CC routes again wherever it is published. Only between two exchanges is that the same routing.
		KeepCC: from.Kind == config.Exchange && to.Kind == config.Exchange && to.Name != "" && to.RoutingKey == nil,
	}
	if For(link).ToAMQP10 {
		return address.NewDestination(link, options, network, reporter)
	}
	return publish.NewDestination(link, options, network, reporter)
}

// TryLogin logs in to a cluster in its own protocol.
func TryLogin(ctx context.Context, network amqp091.Network, cluster config.Cluster, vhost, role string) error {
	if cluster.Protocol == config.AMQP10 {
		return address.TryLogin(ctx, network, cluster, role)
	}
	conn, err := network.Connector(cluster, vhost, "", role).Connect(ctx)
	if err == nil {
		conn.Close()
	}
	return err
}

// returnBuffers names the buffers at the link's destination whose links lead straight back to its source.
// Bindings that the file lists carry no trail that would say so.
func returnBuffers(link config.Link, file []config.Link) (buffers []string) {
	same := func(x, y config.Endpoint) bool { return x.Cluster.Name == y.Cluster.Name && x.Is(y) }
	for _, back := range file {
		if back.From.Pattern != "" {
			back = back.For(link.To.Name)
		}
		if same(back.From.Endpoint, link.To.Endpoint) && same(back.To.Endpoint, link.From.Endpoint) {
			buffers = append(buffers, control.BufferQueue(back.Name))
		}
	}
	return buffers
}
