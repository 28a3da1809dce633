package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	policyTopic, policyLimitTopic = "policy", "policy limit"
	// policyPatience is how long a link waits to learn the policies before it starts. An API that does not answer must not stop it.
	policyPatience = 3 * time.Second
)

// PolicyThreats is what a vhost's policies could do to a link's own queues.
type PolicyThreats struct {
	link       config.Link
	threats    []policy.Threat
	unprovided []string // the queues that only the broker's owner may declare, and has not
}

// AssessPolicies applies a vhost's policies to a link's queues, whether or not those exist, as a broker of this version would.
func AssessPolicies(link config.Link, policies *policy.Set, version string) PolicyThreats {
	e := PolicyThreats{link: link}
	for _, name := range OwnQueues(link) {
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
				e.unprovided = append(e.unprovided, name)
			}
		}
		e.threats = append(e.threats, policies.Threats(q, version)...)
	}
	return e
}

func (e PolicyThreats) such(test func(policy.Threat) bool) []policy.Threat {
	return slices.DeleteFunc(slices.Clone(e.threats), func(t policy.Threat) bool { return !test(t) })
}

func (e PolicyThreats) explain(threats []policy.Threat) error {
	if len(threats) == 0 {
		return nil
	}
	priority := 0.0
	for _, t := range threats {
		priority = max(priority, t.Policy.Priority)
	}
	command := "wanbridge setup --site " + e.link.From.Cluster.Name
	if priority >= policy.ShieldPriority {
		command += fmt.Sprintf(" --priority %.0f", priority+1)
	}
	return fault.With(errors.New(policy.Describe(threats)),
		fmt.Sprintf("Apply the policies that `%s` prints, which shield the link's queues, or narrow the policy's pattern.", command))
}

// Risk names the policies that could discard what nobody meant them to. It is nil if there are none.
func (e PolicyThreats) Risk() error {
	return e.explain(e.such(func(t policy.Threat) bool { return !t.Intended && !slices.Contains(e.unprovided, t.Queue.Name) }))
}

// parkedRisk leaves out a delivery limit, which only reading uses up, and which `wanbridge parked` stays short of.
func (e PolicyThreats) parkedRisk() error {
	return e.explain(e.such(func(t policy.Threat) bool { return t.Queue.Role == policy.Parked && t.Key != policy.DeliveryLimit }))
}

// ParkedDiscards names the policy by which the parked queue is known to discard what it takes, or returns nil.
func (c *ControlQueues) ParkedDiscards() error { return c.exposed().parkedRisk() }

// BufferDiscards reports whether a policy is known to give the buffer a TTL or a length limit.
func (c *ControlQueues) BufferDiscards() bool {
	return slices.ContainsFunc(c.exposed().threats, func(t policy.Threat) bool {
		return t.Queue.Role == policy.Buffer && t.Key != policy.Expires && t.Key != policy.DeliveryLimit
	})
}

// BufferLimit returns the lowest max-length that a policy is known to give the buffer, and that policy.
func (c *ControlQueues) BufferLimit() (limit int64, by policy.Policy, limited bool) {
	for _, t := range c.exposed().threats {
		if t.Queue.Role == policy.Buffer && t.Key == policy.MaxLength && (!limited || t.Limit() < limit) {
			limit, by, limited = t.Limit(), t.Policy, true
		}
	}
	return limit, by, limited
}

func (c *ControlQueues) exposed() PolicyThreats {
	if e := c.exposure.Load(); e != nil {
		return *e
	}
	return PolicyThreats{}
}

// policyWatch keeps a link's exposure up to date. Without `management` it does nothing.
type policyWatch struct {
	queues   *ControlQueues
	watcher  *policy.Watcher
	deadline time.Time // for the first reading
	reviewed *policy.Set
	failing  time.Time // since when the policies cannot be read
	told     bool
}

func (c *ControlQueues) watchPolicies() *policyWatch {
	w := &policyWatch{queues: c, deadline: time.Now().Add(policyPatience)}
	if management.Available(c.Link.From.Cluster) {
		w.watcher = policy.Watch(c.Network.Dialer, c.Link.From.Endpoint)
	}
	return w
}

func (w *policyWatch) close() {
	if w.watcher != nil {
		w.watcher.Close()
	}
}

// review comes before each sample. A link consumes only after its first sample, so it parks nothing unawares.
func (w *policyWatch) review(ctx context.Context, version string) {
	if w.watcher == nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, w.deadline)
	defer cancel()
	c, reading := w.queues, w.watcher.Latest(ctx)
	switch {
	case reading.Err == nil:
		w.failing, w.told = time.Time{}, false
	case w.failing.IsZero():
		w.failing = time.Now()
	case !w.told && time.Since(w.failing) > c.Link.StallTimeout:
		w.told = true
		c.Journal.Notice("a new policy that discards from the link's queues would go unnamed: " + fault.Explain(reading.Err))
	}
	if reading.Set == w.reviewed {
		return
	}
	w.reviewed = reading.Set
	exposure := AssessPolicies(c.Link, reading.Set, version)
	c.exposure.Store(&exposure)
	c.SetConcern(policyTopic, health.Policy, exposure.Risk())
}

// gauge takes in the depth of the source. At its limit, a buffer loses a message for each that is published.
func (w *policyWatch) gauge(depth int) {
	var full error
	if limit, by, limited := w.queues.BufferLimit(); limited && int64(depth) >= limit {
		full = fault.With(fmt.Errorf("the buffer %q is at the max-length of %d that the %s sets", BufferQueue(w.queues.Link.Name), limit, by),
			"Get the link moving again, or raise the limit.")
	}
	w.queues.SetConcern(policyLimitTopic, health.Discarding, full)
}

// SetConcern raises a topic with an error's text and remedy, or clears it if there is none.
func (c *ControlQueues) SetConcern(topic string, cause health.Cause, err error) {
	if err == nil {
		c.Journal.Clear(topic)
		return
	}
	c.Journal.Raise(topic, health.Concern{Cause: cause, Reason: err.Error(), Remedy: fault.Remedy(err)})
}

// guardedParking takes nothing while a policy would discard it, so the link holds the message.
type guardedParking struct {
	engine.Destination
	queues *ControlQueues
}

// Open implements engine.Destination.
func (p guardedParking) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if err := p.queues.ParkedDiscards(); err != nil {
		return nil, err
	}
	publisher, err := p.Destination.Open(ctx, lane)
	if err != nil {
		return nil, err
	}
	return &guardedPublisher{Publisher: publisher, queues: p.queues}, nil
}

type guardedPublisher struct {
	engine.Publisher
	queues  *ControlQueues
	refusal atomic.Pointer[error]
}

func (p *guardedPublisher) Publish(batch []engine.Outgoing) {
	if err := p.queues.ParkedDiscards(); err != nil {
		p.refusal.CompareAndSwap(nil, &err)
	}
	if p.refusal.Load() != nil {
		p.Close()
		return
	}
	p.Publisher.Publish(batch)
}

func (p *guardedPublisher) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	outcomes, err := p.Publisher.Await(outcomes)
	if refusal := p.refusal.Load(); err != nil && refusal != nil {
		err = *refusal
	}
	return outcomes, err
}
