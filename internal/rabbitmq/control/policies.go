package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/management"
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
		if link.ControlEnd().Declare == config.DeclareNothing {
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
	command := "wanbridge setup --site " + p.link.ControlEnd().Cluster.Name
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

const (
	policyTopic, policyLimitTopic = "policy", "policy limit"
	// policyTimeout is how long a link waits to learn the policies before it starts. An API that does not answer must not stop it.
	policyTimeout = 3 * time.Second
)

// policyWatch keeps a link's PolicyThreats up to date. Without `management` it does nothing.
type policyWatch struct {
	queues       *ControlQueues
	watcher      *policy.Watcher
	deadline     time.Time // for the first reading
	assessed     *policy.Set
	outdated     <-chan struct{} // closed once there is a reading with another set
	failingSince time.Time       // since when the policies cannot be read
	told         bool            // the operator has been told of that
}

func (c *ControlQueues) watchPolicies() *policyWatch {
	w := &policyWatch{queues: c, deadline: time.Now().Add(policyTimeout)}
	if management.Available(c.Link.ControlEnd().Cluster) {
		w.watcher = policy.Watch(c.Network.Dialer, c.Link.ControlEnd())
	}
	return w
}

func (w *policyWatch) close() {
	if w.watcher != nil {
		w.watcher.Close()
	}
}

// update runs before each sample. A link consumes only after its first sample, so it knows the policies before it parks anything.
func (w *policyWatch) update(ctx context.Context, version wire.Version) {
	if w.watcher == nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	c, reading := w.queues, w.watcher.Latest(ctx)
	w.outdated = reading.Outdated
	switch {
	case reading.Err == nil:
		w.failingSince, w.told = time.Time{}, false
	case w.failingSince.IsZero():
		w.failingSince = time.Now()
	case !w.told && time.Since(w.failingSince) > c.Link.StallTimeout:
		w.told = true
		c.Reporter.Notice("a new policy that discards from the link's queues would go unnamed: " + fault.Explain(reading.Err))
	}
	if reading.Set == w.assessed {
		return
	}
	w.assessed = reading.Set
	threats := AssessPolicies(c.Link, c.Layout, reading.Set, version)
	c.threats.Store(&threats)
	c.SetConcern(policyTopic, health.Policy, threats.Risk())
}

// checkDepth asks for attention while the buffer is at a policy's limit, where it loses a message for each that is published.
func (w *policyWatch) checkDepth(depth int) {
	var full error
	if limit, by, limited := w.queues.bufferLimit(); limited && int64(depth) >= limit {
		full = fault.With(fmt.Errorf("the buffer %q is at the max-length of %d that the %s sets", BufferQueue(w.queues.Link.Name), limit, by),
			"Get the link moving again, or raise the limit.")
	}
	w.queues.SetConcern(policyLimitTopic, health.Discarding, full)
}
