package setup

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// grant is a user's permissions in a vhost.
type grant struct{ configure, write, read names }

// needs is what one end of a link asks of the logins that it uses. A grant is nil if its login is not used.
type needs struct {
	amqp, stream *grant
	impersonator bool
}

func isStream(kind config.Kind) bool { return kind == config.Stream || kind == config.SuperStream }

func sourceNeeds(link config.Link) needs {
	from, g := link.From, &grant{}
	n, source := needs{amqp: g}, objects(link, from.Endpoint)
	declares := from.Declare != config.DeclareNothing
	declaresSource := from.Declare == config.DeclareMissing && from.Pattern == "" && from.Kind != config.SuperStream

	own := []string{storedNames(link, link.Name)}
	if link.RenamedFrom != "" {
		own = append(own, storedNames(link, link.RenamedFrom))
	}
	g.write.add(defaultExchange) // to park, to pause, and to keep records
	g.write.addLinks(own...)
	g.read.addLinks(own...)
	if declares {
		g.configure.addLinks(own...)
		if link.OnDemand {
			g.configure.add(quote(control.DemandMarkerPrefix) + ".+")
			g.read.add(quote(control.DemandMarkerPrefix) + ".+")
		}
		if !management.Available(from.Cluster) {
			g.configure.add(quote(control.RosterQueue))
			g.read.add(quote(control.RosterQueue))
		}
	}

	switch from.Kind {
	case config.Exchange:
		// Even a link that binds nothing looks at the exchange, which from RabbitMQ 4.2.7 takes a permission.
		if g.read.add(source); declares {
			g.deadLetters(config.Table(control.BufferArguments(link)))
		}
	case config.Queue:
		if g.read.add(source); declaresSource {
			g.configure.add(source)
			g.deadLetters(from.Arguments)
		}
		if declares && (link.To.Kind == config.Exchange || link.Filter != "" || inspect.KeepsOriginalRoute(link)) {
			g.write.add(source) // to bind it to the replay exchange
		}
	default:
		// Write stores the position before RabbitMQ 3.13, and finds a super stream's keys from 4.2.9.
		n.stream = &grant{}
		n.stream.read.add(source)
		if n.stream.write.add(source); declaresSource {
			n.stream.configure.add(source)
		}
	}
	return n
}

func destinationNeeds(link config.Link) needs {
	to, g := link.To, &grant{}
	n := needs{amqp: g, impersonator: link.TrustUserID || link.SetProperties.UserID != nil}
	destination := objects(link, to.Endpoint)
	declares := to.Declare == config.DeclareMissing || to.Declare == config.DeclareDefault && !link.OnDemand
	switch {
	case to.KeepExchange:
		g.write.add(`(?!wanbridge\.).+`) // each message names its own
	case to.Kind == config.Exchange:
		g.write.add(destination)
	case isStream(link.From.Kind) && isStream(to.Kind):
		n.stream = &grant{}
		n.stream.write.add(destination)
		if n.stream.read.add(destination); declares {
			n.stream.configure.add(destination)
		}
		g.write.add(defaultExchange) // to replay parked messages
	case declares:
		g.write.add(defaultExchange)
		g.configure.add(destination)
		if g.deadLetters(to.Arguments) {
			g.read.add(destination)
		}
	default:
		// From RabbitMQ 4.2.7 a look at a queue takes some permission on it, and write is the least.
		g.write.add(defaultExchange, destination)
	}
	if link.OnDemand {
		g.read.add(quote(control.DemandMarkerPrefix) + ".+")
	}
	return n
}

// deadLetters adds what it takes to declare a queue with a dead-letter exchange, apart from read on the queue.
func (g *grant) deadLetters(arguments config.Table) bool {
	name, has := arguments["x-dead-letter-exchange"].(string)
	if has {
		g.write.add(exchange(name))
	}
	return has
}

func (g *grant) merge(other *grant) {
	for to, from := range map[*names]names{&g.configure: other.configure, &g.write: other.write, &g.read: other.read} {
		for alternative := range from.plain {
			to.add(alternative)
		}
		for link := range from.links {
			to.addLinks(link)
		}
	}
}
