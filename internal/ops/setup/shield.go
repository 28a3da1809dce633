package setup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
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

// shield adds the policies for a vhost in which these links keep their queues.
//
// Only one policy and one operator policy apply to a queue, so one that outranks the rest keeps them off.
// It must set something that classic and quorum queues both accept, or it would not apply. Of the keys that
// an operator policy may have on RabbitMQ 3.10, only a length has a value that changes nothing.
func (p *Plan) shield(vhost string, links []config.Link, opts Options) {
	nothing := map[string]any{policy.MaxLengthBytes: int64(policy.NoByteLimit)}
	var theirs, limited []string
	for _, link := range links {
		buffers := storedNames(link, link.Name)
		switch limits := control.BufferPolicy(link); {
		case link.From.Kind != config.Exchange:
		case slices.Contains(opts.OwnPolicy, link.ID):
			theirs = append(theirs, buffers)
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
		Policy{vhost, shieldName, allBut(slices.Concat(theirs, limited)), opts.Priority, nothing, false},
		Policy{vhost, shieldName, allBut(theirs), opts.Priority, nothing, true})
}

func allBut(buffers []string) string {
	if len(buffers) == 0 {
		return "^" + quote(control.Prefix)
	}
	return fmt.Sprintf("^%s(?!(%s)$)", quote(control.Prefix), strings.Join(slices.Compact(slices.Sorted(slices.Values(buffers))), "|"))
}
