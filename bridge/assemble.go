package bridge

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	rabbit "github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
)

// assemble chooses the parts of a link for a stage of its succession. It starts and dials nothing.
func (b *Bridge) assemble(succession *rabbit.Succession, stage rabbit.Stage, log *engine.Log) (engine.Spec, error) {
	link := succession.Link(stage)
	inspector, err := inspect.New(link, b.names, log)
	if err != nil {
		return engine.Spec{}, err
	}
	network := b.network(b.config.Site)
	home := succession.Home(stage, network, log)
	home.Events = log
	spec := engine.Spec{
		Link:        link,
		Source:      succession.Source(home, func() []string { return b.returning(link) }),
		Destination: rabbit.NewDestination(link, network, log),
		Parking:     home.Parking(),
		Inspector:   inspector,
		Log:         log,
	}
	if link.OnDemand {
		spec.Demand = rabbit.NewDemand(link, network, log)
	}
	if link.From.Kind == config.Stream {
		b.readStream(&spec, network, home)
	}
	return spec, nil
}

// returning names the buffers at a link's destination whose links lead straight back to its source.
// Listed bindings carry no trail that would say so.
func (b *Bridge) returning(link config.Link) (buffers []string) {
	b.mu.Lock()
	cfg := b.config
	b.mu.Unlock()
	for _, back := range cfg.Links {
		if back.From.Pattern != "" {
			back = back.For(link.To.Name)
		}
		if place(back.From.Endpoint) == place(link.To.Endpoint) && place(back.To.Endpoint) == place(link.From.Endpoint) {
			buffers = append(buffers, rabbit.BufferQueue(back.Name))
		}
	}
	return buffers
}

// lister returns the lister of a link that stands for several, or nil.
func (b *Bridge) lister(link config.Link, inherited []config.Link) lister {
	if link.From.Kind == config.SuperStream {
		return b.partitionLister(link, b.network(b.config.Site))
	}
	if link.From.Pattern != "" {
		return b.patternLister(link, inherited)
	}
	return nil
}
