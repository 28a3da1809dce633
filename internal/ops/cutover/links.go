package cutover

import (
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const waitRemedy = "Wait. If the number does not fall, run `wanbridge status`."

// outbound is the links that lead out of one vhost, with patterns and super streams written out.
// For a queue they only choose the advice: a message is in the way until it has gone.
type outbound struct {
	queues, streams map[string][]config.Link // by what they read
	named, renamed  map[string]config.Link   // by name, and by former name
	declared        map[string]bool          // the vhost's queues, among which are the links' leases and pauses
	dialer          *dial.Dialer
	consumers       map[[2]string]map[string]int // by a destination's cluster and vhost; nil where they cannot be read
}

func (s *survey) linksFrom(ctx context.Context, at config.Endpoint, declared []management.Queue) *outbound {
	o := &outbound{
		queues: map[string][]config.Link{}, streams: map[string][]config.Link{}, named: map[string]config.Link{}, renamed: map[string]config.Link{},
		declared: map[string]bool{}, dialer: s.network.Dialer, consumers: map[[2]string]map[string]int{},
	}
	for _, q := range declared {
		o.declared[q.Name] = true
	}
	for _, link := range s.file.Links {
		if !link.From.Beside(at) || s.contains(link.To.Endpoint) {
			continue
		}
		members, err := plan.Members(ctx, s.file.Links, link, s.network)
		s.unseen(at.VHost, err)
		for _, member := range members {
			o.named[member.Name] = member
			if member.RenamedFrom != "" {
				o.renamed[member.RenamedFrom] = member
			}
			if p := plan.For(member); p.FromStream {
				o.streams[member.From.Name] = append(o.streams[member.From.Name], member)
			} else {
				o.queues[p.SourceQueue] = append(o.queues[p.SourceQueue], member)
			}
		}
	}
	return o
}

// fate says what will become of a queue's messages, and what to do. Owner is the link of a buffer or of a parked queue.
func (o *outbound) fate(ctx context.Context, q management.Queue, kind Kind, owner string) (fate, remedy string) {
	takers := o.queues[q.Name]
	link, inFile := o.named[owner]
	switch {
	case len(takers) > 0:
		always := slices.IndexFunc(takers, func(l config.Link) bool { return !l.OnDemand })
		return o.progress(ctx, takers[max(always, 0)])
	case kind == Parked && inFile:
		return fmt.Sprintf("link %q has parked them", link.ID), "Run `wanbridge parked list LINK` to see why, and then `parked replay` or `parked purge`."
	case kind != Queue && o.renamed[owner].ID != "":
		return fmt.Sprintf("link %q is to take them over", o.renamed[owner].ID), waitRemedy
	case kind != Queue:
		return fmt.Sprintf("they are left from the link %q, and no link of the file will take them", owner),
			"Put the link back, or save the messages with `wanbridge move`, or discard them with `wanbridge prune --force`."
	case q.Exclusive || q.AutoDelete:
		return "it is temporary, and no link will take them", "Let its application consume them before it moves."
	}
	return "no link will take them", "Add a link from the queue, or run `wanbridge move`, or purge the queue if nobody needs them."
}

func (o *outbound) progress(ctx context.Context, l config.Link) (fate, remedy string) {
	lease := control.LeaseQueue(l.Name)
	switch {
	case o.declared[control.WitnessQueue(l.Name)]:
		return fmt.Sprintf("link %q is paused", l.ID), "Run `wanbridge resume LINK`."
	case l.OnDemand && !o.mayHaveConsumer(ctx, l.To.Endpoint):
		return fmt.Sprintf("link %q will not take them, since it is on demand and the queue has no consumer at %s", l.ID, l.To.Cluster.Name),
			"Start the consumers there. A dead-letter or delay queue has none, so take on_demand out of the link once the others have moved."
	case l.Ordered && l.From.Declare != config.DeclareNothing && !o.declared[lease] && !o.declared[control.SpareOf(lease)]:
		return fmt.Sprintf("link %q would take them, but is not running", l.ID), "Start its sidecar, or run `wanbridge status` to see what stops the link."
	case l.OnDemand:
		return fmt.Sprintf("link %q takes them only as consumers at %s ask for them", l.ID, l.To.Cluster.Name),
			"Wait, or take on_demand out of the link, as a dead-letter or delay queue needs."
	}
	return fmt.Sprintf("link %q is taking them", l.ID), waitRemedy
}

func (o *outbound) mayHaveConsumer(ctx context.Context, to config.Endpoint) bool {
	place := [2]string{to.Cluster.Name, to.VHost}
	if _, asked := o.consumers[place]; !asked {
		api := management.New(o.dialer, to.Cluster)
		defer api.Close()
		queues, err := api.Queues(ctx, to.VHost)
		if o.consumers[place] = nil; err == nil {
			o.consumers[place] = map[string]int{}
		}
		for _, q := range queues {
			o.consumers[place][q.Name] = q.Consumers
		}
	}
	return o.consumers[place] == nil || o.consumers[place][to.Name] > 0
}
