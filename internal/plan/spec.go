package plan

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/rename"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Site is what a running link shares with the other links of its process.
type Site struct {
	Network amqp091.Network
	Names   *inspect.Names
	// File returns the links of the file, as it is now.
	File func() []config.Link
	// Known returns those and the running links, which include partitions and know of renames by reload.
	Known func() []config.Link
}

// assembly is an engine's specification while it is put together.
type assembly struct {
	plan     Plan
	site     Site
	takeover *rename.Takeover
	queues   *control.ControlQueues
	spec     engine.Spec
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
	a := assembly{plan: p, site: site, takeover: takeover, queues: queues}
	a.queues.Events = log
	a.spec = engine.Spec{
		Link: link, Parking: a.queues.Parking(), Inspector: inspector, Log: log,
		SourceKeepsNoCopy: p.sourceKeepsNoCopy(), SourceLimit: p.sourceLimit(),
	}
	if link.OnDemand {
		a.spec.Demand = queue.NewDemand(link, site.Network, log)
	}
	a.plan.ends(&a)
	return a.spec, nil
}

// fromQueue consumes a queue, and publishes over AMQP.
func (a *assembly) fromQueue() {
	a.spec.Source, a.spec.Destination = a.takeover.Source(queue.NewSource(a.queues)), a.amqpDestination()
}

// fromExchange consumes a buffer, and publishes over AMQP.
func (a *assembly) fromExchange() {
	a.spec.Source, a.spec.Destination = a.takeover.Source(queue.NewExchangeSource(a.queues, a.returnBuffers)), a.amqpDestination()
}

// fromStream reads a stream, and publishes over AMQP.
func (a *assembly) fromStream() {
	a.spec.Source, a.spec.Destination = stream.NewForwarder(a.streamOptions(), a.amqpDestination()).Ends()
}

// mirror copies a stream to a stream.
func (a *assembly) mirror() {
	a.spec.Source, a.spec.Destination = stream.NewMirror(a.streamOptions()).Ends()
}

func (a *assembly) streamOptions() stream.Options {
	known := func() (links []stream.Link) {
		for _, link := range a.site.Known() {
			links = append(links, For(link).Stream())
		}
		return links
	}
	return stream.Options{Link: a.plan.Link, Network: a.site.Network, Control: a.queues, Reporter: a.spec.Log, Links: known}
}

func (a *assembly) amqpDestination() engine.Destination {
	return AMQPDestination(a.plan.Link, a.site.Network, a.spec.Log)
}

// ControlQueues returns the link's control queues. It declares nothing.
func (p Plan) ControlQueues(network amqp091.Network, reporter engine.Reporter) *control.ControlQueues {
	return control.New(p.Link, p.Layout, network, reporter)
}

// AMQPDestination returns a link's destination, written over AMQP 0-9-1.
func AMQPDestination(link config.Link, network amqp091.Network, reporter engine.Reporter) *publish.Destination {
	from, to := link.From, link.To
	return publish.NewDestination(link, publish.Options{
		ToExchange: to.Kind == config.Exchange,
		ToStream:   to.Kind == config.Stream,
		FromQueue:  from.Kind == config.Queue,
		// CC routes again wherever it is published. Only between two exchanges is that the same routing.
		KeepCC: from.Kind == config.Exchange && to.Kind == config.Exchange && to.Name != "" && to.RoutingKey == nil,
	}, network, reporter)
}

// returnBuffers names the buffers at the link's destination whose links lead straight back to its source.
// Bindings that the file lists carry no trail that would say so.
func (a *assembly) returnBuffers() (buffers []string) {
	link := a.plan.Link
	same := func(x, y config.Endpoint) bool { return x.Cluster.Name == y.Cluster.Name && x.Is(y) }
	for _, back := range a.site.File() {
		if back.From.Pattern != "" {
			back = back.For(link.To.Name)
		}
		if same(back.From.Endpoint, link.To.Endpoint) && same(back.To.Endpoint, link.From.Endpoint) {
			buffers = append(buffers, control.BufferQueue(back.Name))
		}
	}
	return buffers
}
