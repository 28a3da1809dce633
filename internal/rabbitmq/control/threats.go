package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire"
)

// PolicyThreats is what a vhost's policies could do to a link's own queues.
type PolicyThreats struct {
	link    config.Link
	threats []policy.Threat
	missing []string // the queues that only the broker's owner may declare, and has not
}

// AssessPolicies applies a vhost's policies to a link's queues, whether or not those exist, as a broker of this version would.
func AssessPolicies(link config.Link, layout Layout, policies *policy.Set, version wire.Version) PolicyThreats {
	p := PolicyThreats{link: link}
	for _, name := range layout.OwnQueues(link) {
		// These hold no message, and have a consumer for as long as they matter.
		if strings.HasPrefix(name, LeaseQueue(link.Name)) || name == ActiveQueue(link.Name) {
			continue
		}
		q := policy.Queue{Name: name, Arguments: QueueArguments(link)}
		switch name {
		case BufferQueue(link.Name):
			q.Role, q.Arguments = policy.Buffer, BufferArguments(link)
		case ParkedQueue(link.Name):
			q.Role = policy.Parked
		}
		if link.From.Declare == config.DeclareNothing {
			if delete(q.Arguments, amqp.QueueTypeArg); !policies.HasQueue(name) {
				p.missing = append(p.missing, name)
			}
		}
		p.threats = append(p.threats, policies.Threats(q, version)...)
	}
	return p
}

func (p PolicyThreats) filter(test func(policy.Threat) bool) []policy.Threat {
	return slices.DeleteFunc(slices.Clone(p.threats), func(t policy.Threat) bool { return !test(t) })
}

func (p PolicyThreats) explain(threats []policy.Threat) error {
	if len(threats) == 0 {
		return nil
	}
	priority := 0.0
	for _, t := range threats {
		priority = max(priority, t.Policy.Priority)
	}
	command := "wanbridge setup --site " + p.link.From.Cluster.Name
	if priority >= policy.ShieldPriority {
		command += fmt.Sprintf(" --priority %.0f", priority+1)
	}
	return fault.With(errors.New(policy.Describe(threats)),
		fmt.Sprintf("Apply the policies that `%s` prints, which shield the link's queues, or narrow the policy's pattern.", command))
}

// Risk names the policies that could discard what nobody meant them to. It is nil if there are none.
func (p PolicyThreats) Risk() error {
	return p.explain(p.filter(func(t policy.Threat) bool { return !t.Intended && !slices.Contains(p.missing, t.Queue.Name) }))
}

// parkedRisk names the policies by which the parked queue discards what it takes. It leaves out a delivery limit,
// which only reading uses up, and which `wanbridge parked` stays short of.
func (p PolicyThreats) parkedRisk() error {
	return p.explain(p.filter(func(t policy.Threat) bool { return t.Queue.Role == policy.Parked && t.Key != policy.DeliveryLimit }))
}

// BufferDiscards reports whether a policy is known to give the buffer a TTL or a length limit.
func (c *ControlQueues) BufferDiscards() bool {
	return slices.ContainsFunc(c.threats.Load().threats, func(t policy.Threat) bool {
		return t.Queue.Role == policy.Buffer && t.Key != policy.Expires && t.Key != policy.DeliveryLimit
	})
}

// bufferLimit returns the lowest max-length that a policy is known to give the buffer, and that policy.
func (c *ControlQueues) bufferLimit() (limit int64, by policy.Policy, limited bool) {
	for _, t := range c.threats.Load().threats {
		if t.Queue.Role == policy.Buffer && t.Key == policy.MaxLength && (!limited || t.Limit() < limit) {
			limit, by, limited = t.Limit(), t.Policy, true
		}
	}
	return limit, by, limited
}
