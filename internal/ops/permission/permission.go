// Package permission describes what a link's user must be allowed to do at each end. `wanbridge setup`
// turns the description into permissions, and `wanbridge check --online` tries it on the broker.
package permission

import (
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Access is a set of RabbitMQ's three permissions.
type Access uint8

// The permissions.
const (
	Configure Access = 1 << iota
	Write
	Read
)

// Scope says for which names a need must be granted.
type Scope uint8

// The scopes.
const (
	Exact         Scope = iota // Name alone, where "" is the default exchange
	Endpoint                   // the source or destination, or all that its pattern or super stream stands for
	Own                        // all that is named after the link, or after its former name
	DemandMarkers              // every demand marker queue
	ReplicaQueues              // every queue by which replicas count each other
	Reports                    // the exchange for reports, and every listener's queue
	ReplyQueues                // the link's queues for replies
	EventQueues                // every queue that listens to the event exchange
	AnyExchange                // every exchange but wanbridge's own
	AnyObject                  // every queue and exchange but wanbridge's own
)

// Need is a permission that a link uses.
type Need struct {
	Access Access
	Scope  Scope
	Stream bool // it is for the stream protocol's login

	// A check tries the need on one of these three.
	Name   string
	Queues []string // all are declared, and those refused make one finding
	Bind   *Binding // Name is bound for it

	Description string // completes "the user lacks"; a check does not try a need without it
	Optional    bool   // messages flow without it
}

// Binding is an exchange and a key.
type Binding struct{ Exchange, Key string }

func (n Need) described(format string, args ...any) Need {
	n.Description = fmt.Sprintf(format, args...)
	return n
}

// checkedIf keeps a need from being tried where the broker, as it is now, does not call for it.
func (n Need) checkedIf(applies bool) Need {
	if !applies {
		n.Description = ""
	}
	return n
}

// Source returns the needs at a link's source or, if that is an address, where its own queues are. Missing has the queues that a check has found not to exist.
func Source(link config.Link, missing map[string]bool) []Need {
	p, declares := plan.For(link), link.ControlEnd().Declare != config.DeclareNothing
	needs := append(consuming(p, missing), Need{Access: Write | Read, Scope: Own})
	if declares {
		needs = append(needs, declareOwn(p.OwnQueues()))
		needs = append(needs, renaming(p)...)
	}
	if declares && !management.Available(link.ControlEnd().Cluster) {
		needs = append(needs, Need{Access: Configure | Read, Name: control.RosterQueue, Optional: true}.
			described("configure or read permission on queue %q, by which an abandoned buffer is found without `management`", control.RosterQueue).checkedIf(p.Buffered))
	}
	if marker := control.DemandMarkerQueue(p.SourceQueue); declares && link.OnDemand {
		needs = append(needs, Need{Access: Configure | Read, Scope: DemandMarkers, Name: marker, Optional: true}.
			described("configure or read permission on queue %q, without which other links take this one for demand", marker))
	}
	if link.Replies {
		needs = append(needs, Need{Access: Write}.described("write permission on amq.default, for returning replies"))
	}
	parked, pause := control.ParkedQueue(link.Name), control.PauseQueue(link.Name)
	return append(needs,
		Need{Access: Read, Scope: Own, Name: parked, Optional: true}.described("read permission on queue %q, for `wanbridge parked`", parked).checkedIf(!missing[parked]),
		Need{Access: Read, Scope: Own, Name: pause, Optional: true}.described("read permission on queue %q, for `wanbridge resume`", pause).checkedIf(!missing[pause]),
		// Records are written through the default exchange too.
		Need{Access: Write, Optional: true}.described("write permission on amq.default, for parking and pausing").checkedIf(!missing[parked] || !missing[pause]))
}

// consuming returns the needs for taking messages from the source queue, exchange or stream.
func consuming(p plan.Plan, missing map[string]bool) (needs []Need) {
	link, queue := p.Link, p.SourceQueue
	declares := link.From.Declare != config.DeclareNothing
	declaresSource := link.From.Declare == config.DeclareMissing && !p.Expands
	consume := Need{Access: Read, Scope: Endpoint, Name: queue}.described("read permission on queue %q", queue)
	switch {
	case p.FromAddress:
		return nil
	case p.FromStream:
		// Write permission stores the position before RabbitMQ 3.13, and finds a super stream's keys from 4.2.9.
		return []Need{onStream(declaresSource)}
	case p.Buffered:
		if consume.Scope = Own; declares {
			needs = buffering(link)
		}
		// Even a link that binds nothing looks at the exchange, which from RabbitMQ 4.2.7 takes a permission.
		return append(needs, consume, Need{Access: Read, Scope: Endpoint})
	}
	if declaresSource {
		needs = append(deadLettering(link.From.Arguments), Need{Access: Configure, Scope: Endpoint, Name: queue}.
			described("configure permission on queue %q, which is missing", queue).checkedIf(missing[queue]))
	}
	if declares && !p.FromAMQP10 && (p.NeedsRoute() || p.KeepsOriginalRoute()) {
		needs = append(needs, Need{Access: Write, Scope: Endpoint}) // to bind it to the replay exchange
	}
	return append(needs, consume)
}

// buffering returns the needs for declaring and binding an exchange link's buffer.
func buffering(link config.Link) (needs []Need) {
	buffer, record, exchange := control.BufferQueue(link.Name), control.BindingsQueue(link.Name), link.From.Name
	bindings := link.From.Bindings
	if len(bindings) == 0 {
		bindings = []config.Binding{{Key: "#"}} // the keys of a link that follows are not known yet
	}
	for _, b := range bindings {
		needs = append(needs, Need{Access: Write, Scope: Own, Name: buffer, Bind: &Binding{exchange, b.Key}, Optional: link.From.FollowBindings}.
			described("one of write permission on queue %q, and read permission on exchange %q and its topic %q", buffer, exchange, b.Key))
	}
	needs = append(needs, Need{Access: Read, Scope: Own, Name: record, Optional: true}.described("read permission on queue %q, for removing old bindings", record))
	for _, n := range deadLettering(control.BufferArguments(link)) {
		needs = append(needs, n.described("write permission on the dead-letter exchange %q", n.Name).checkedIf(n.Name != ""))
	}
	return needs
}

// renaming returns the needs for taking over the queues of the link's former name.
func renaming(p plan.Plan) (needs []Need) {
	link, former := p.Link, p.Link
	if former.Name = link.RenamedFrom; former.Name == "" {
		return nil
	}
	lineages := []string{control.LineageQueue(link.Name), control.LineageQueue(former.Name)}
	declared := slices.Concat(p.Layout.OwnQueues(former), lineages)
	read := slices.Concat(lineages, []string{control.ParkedQueue(former.Name), control.PauseQueue(former.Name)})
	if p.Buffered {
		buffer := control.BufferQueue(former.Name)
		exchange, alternate := control.SwitchExchanges(link.Name)
		declared, read = append(declared, exchange, alternate), append(read, buffer, control.BindingsQueue(former.Name))
		// Permissions go by name alone, so a queue's probe serves for an exchange.
		for _, b := range [][2]string{{buffer, exchange}, {exchange, link.From.Name}, {alternate, alternate}} {
			needs = append(needs, Need{Access: Write, Scope: Own, Name: b[0], Bind: &Binding{b[1], "#"}}.
				described("write permission on %q or read permission on %q, for moving the former buffer's bindings", b[0], b[1]))
		}
	}
	needs = append(needs, declareOwn(declared))
	for _, queue := range read {
		needs = append(needs, Need{Access: Read, Scope: Own, Name: queue}.described("read permission on queue %q, for taking over from the former name", queue))
	}
	return needs
}

// Destination returns the needs at a link's destination. Missing is as for Source.
func Destination(link config.Link, missing map[string]bool) (needs []Need) {
	p, to := plan.For(link), link.To
	publish := Need{Access: Write}.described("write permission on amq.default, by which a queue is reached")
	switch {
	case to.KeepExchange:
		publish = Need{Access: Write, Scope: AnyExchange} // each message names its own
	case p.ToExchange:
		if publish.Scope, publish.Name = Endpoint, to.Name; to.Name != "" {
			publish = publish.described("write permission on exchange %q, or that is internal", to.Name)
		}
	case p.Mirror:
		needs, publish = []Need{onStream(p.DeclaresDestination())}, Need{Access: Write} // to replay parked messages
	case p.DeclaresDestination():
		if needs = deadLettering(to.Arguments); needs != nil {
			needs = append(needs, Need{Access: Read, Scope: Endpoint})
		}
		needs = append(needs, Need{Access: Configure, Scope: Endpoint, Name: to.Name}.
			described("configure permission on %s %q, which is missing", to.Kind, to.Name).checkedIf(missing[to.Name]))
	default:
		// From RabbitMQ 4.2.7 a look at a queue takes some permission on it, and write is the least.
		needs = []Need{{Access: Write, Scope: Endpoint}}
	}
	if link.OnDemand {
		needs = append(needs, Need{Access: Read, Scope: DemandMarkers})
	}
	if prefix := control.ReplyQueuePrefix(link.Name); link.Replies {
		needs = append(needs, Need{Access: Configure | Read, Scope: ReplyQueues, Name: prefix + "CHECK"}.
			described("configure or read permission on the queues %s*, for replies", prefix))
	}
	return append(needs, publish)
}

// Replicas returns the need at the end where a site's replicas count each other.
func Replicas(group plan.ReplicaGroup) []Need {
	return []Need{Need{Access: Configure | Read, Scope: ReplicaQueues, Name: group.Queue, Optional: true}.
		described("configure or read permission on queue %q, without which replicas do not share the links", group.Queue)}
}

// Reporting returns the needs in a cluster's default vhost for sending reports there, and for listening to them.
func Reporting() []Need {
	return []Need{{Access: Configure | Write | Read, Scope: Reports, Optional: true}}
}

// Defining returns the needs in a vhost that gets its definitions from another.
func Defining() []Need { return []Need{{Access: Configure | Write | Read, Scope: AnyObject}} }

// Events returns the needs in a cluster's events_vhost for hearing of its bindings.
func Events() []Need {
	return []Need{{Access: Configure | Write | Read, Scope: EventQueues, Optional: true}, {Access: Read, Name: eventexchange.Exchange, Optional: true}}
}

func declareOwn(queues []string) Need {
	return Need{Access: Configure, Scope: Own, Queues: queues, Description: "configure permission on"}
}

func onStream(declares bool) Need {
	n := Need{Access: Write | Read, Scope: Endpoint, Stream: true}
	if declares {
		n.Access |= Configure
	}
	return n
}

// deadLettering returns what it takes to declare a queue with a dead-letter exchange, apart from read on the queue.
func deadLettering(arguments map[string]any) []Need {
	if name, has := arguments["x-dead-letter-exchange"].(string); has {
		return []Need{{Access: Write, Name: name}}
	}
	return nil
}
