package setup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
)

const shieldName = "wanbridge"

// Policy is a policy or an operator policy for queues.
type Policy struct {
	VHost, Name, Pattern string
	Priority             int
	Definition           map[string]any
	Operator             bool
}

// addShieldPolicies adds the policies that keep all other policies off the queues of these links in a vhost.
//
// Only one policy and one operator policy apply to a queue, so one that outranks the rest keeps them off.
// It must set something that classic and quorum queues both accept, or it would not apply. Of the keys that
// an operator policy may have on RabbitMQ 3.10, only a length has a value that changes nothing.
func (p *Plan) addShieldPolicies(vhost string, links []config.Link, opts Options) {
	noEffect := map[string]any{policy.MaxLengthBytes: int64(policy.NoByteLimit)}
	var exempt, limited []string
	for _, link := range links {
		buffers := linkNamePattern(link, link.Name)
		switch limits := control.BufferPolicy(link); {
		case !plan.For(link).Buffered:
		case slices.Contains(opts.OwnPolicy, link.ID):
			exempt = append(exempt, buffers)
			p.notef("The buffer of link %q is left to the policies that it has.", link.ID)
		case len(limits) > 0:
			limited = append(limited, buffers)
			name := control.BufferQueue(link.Name)
			p.Policies = append(p.Policies, Policy{vhost, name, "^" + quote(control.Prefix) + buffers + "$", opts.Priority + 1, maps.Clone(limits), false})
			p.notef("The policy %q has the limits that the file gives that buffer, and replaces any of its name. A buffer that is over them discards at once.", name)
		}
	}
	// The lower number wins between the two kinds, so the operator's shield leaves a buffer's limits as they are.
	p.Policies = append(p.Policies,
		Policy{vhost, shieldName, ownQueuesExcept(slices.Concat(exempt, limited)), opts.Priority, noEffect, false},
		Policy{vhost, shieldName, ownQueuesExcept(exempt), opts.Priority, noEffect, true})
}

func ownQueuesExcept(buffers []string) string {
	if len(buffers) == 0 {
		return "^" + quote(control.Prefix)
	}
	return fmt.Sprintf("^%s(?!(%s)$)", quote(control.Prefix), strings.Join(sortedSet(buffers), "|"))
}
