package amqp091

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// Resource is what a limit counts.
type Resource int

const (
	Connections Resource = iota + 1
	Channels
	Queues
	Exchanges
	Unacked
)

// Limit is one of a broker's limits.
type Limit struct {
	resource Resource
	name     string
	text     *regexp.Regexp // in the broker's refusal; its group is the value
	remedy   string
}

const perLink = "; docs/operations.md says how many a link takes."

// The limits that the management API shows to any user of a vhost.
var (
	VHostConnections = Limit{
		Connections, "the vhost's max-connections", regexp.MustCompile(`': connection limit \((\d+)\) is reached$`),
		"Raise it with rabbitmqctl set_vhost_limits, or close other connections" + perLink,
	}
	VHostQueues = Limit{
		Queues, "the vhost's max-queues", regexp.MustCompile(`(?s)queue limit in vhost '.*' \((\d+)\) is reached$`),
		"Raise it with rabbitmqctl set_vhost_limits, or delete queues; `wanbridge prune` lists those that removed links left.",
	}
)

// limits have no reply codes of their own, so only the text tells them apart. Each is matched at the end,
// where no name that a user chose can stand.
var limits = []Limit{VHostConnections, VHostQueues, {
	Connections, "the user's max-connections", regexp.MustCompile(`user connection limit \((\d+)\) is reached$`),
	"Raise it with rabbitmqctl set_user_limits, or give the sidecar a user of its own" + perLink,
}, {
	Connections, "the node's connection_max", regexp.MustCompile(`node connection limit \((\d+)\) is reached$`),
	"Raise it in rabbitmq.conf, or list more nodes in the cluster's uri.",
}, {
	Channels, "the user's max-channels", regexp.MustCompile(`maximum allowed user limit of \(?(\d+)\)?$`),
	"Raise it with rabbitmqctl set_user_limits, or give the sidecar a user of its own" + perLink,
}, {
	Channels, "the node's channel_max_per_node", regexp.MustCompile(`maximum allowed limit of \(?(\d+)\)?$`),
	"Raise it in rabbitmq.conf, or list more nodes in the cluster's uri.",
}, {
	Channels, "the broker's channel_max", regexp.MustCompile(`negotiated channel_max \((\d+)\)$`),
	"Raise it in rabbitmq.conf to 8 or more.",
}, {
	Queues, "the cluster's cluster_queue_limit", regexp.MustCompile(`queue limit in cluster \((\d+)\) is reached$`),
	"Raise it in rabbitmq.conf, or delete queues; `wanbridge prune` lists those that removed links left.",
}, {
	Exchanges, "the cluster's cluster_exchange_limit", regexp.MustCompile(`exchange limit of (\d+) is reached$`),
	"Raise it in rabbitmq.conf, or delete exchanges.",
}, {
	// CloudAMQP's shared plans. While a prefetch changes, the old consumer's messages add to the new one's.
	Unacked, "the broker's limit on a connection's unacked messages", regexp.MustCompile(`Too many unacked messages \(max (\d+)\)$`),
	"Set the link's max_prefetch, and its prefetch if it has one, to at most half of that limit; for `wanbridge move`, --max-prefetch.",
}}

// LimitError says that a broker refused something because of a limit.
type LimitError struct {
	Resource Resource
	Max      int
	name     string
}

func (e *LimitError) Error() string { return fmt.Sprintf("%s (%d) is reached", e.name, e.Max) }

// Reached returns the error of a limit with this value, and its remedy.
func (l Limit) Reached(value int) error {
	return fault.With(&LimitError{l.resource, value, l.name}, l.remedy)
}

// Limited returns the resource that err says has run out, or 0.
func Limited(err error) Resource {
	if limit, ok := errors.AsType[*LimitError](err); ok {
		return limit.Resource
	}
	return 0
}

// nameLimit replaces a broker's refusal by the LimitError that caused it. The reply's own code is dropped,
// since it would be mistaken for a missing vhost, or for a queue that has other arguments.
func nameLimit(err error) error {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		for _, limit := range limits {
			if match := limit.text.FindStringSubmatch(reply.Reason); match != nil {
				value, _ := strconv.Atoi(match[1]) // digits; one that is too large gives the largest
				return limit.Reached(value)
			}
		}
	}
	return err
}

// announceLimit returns err, after telling the network's owner if closing other connections could cure it.
func (c *Connector) announceLimit(err error) error {
	if resource := Limited(err); c.network.AtLimit != nil && (resource == Connections || resource == Channels || resource == Queues) {
		c.network.AtLimit(c.cluster.Name)
	}
	return err
}

// spareChannels is how many channels a call may open only to be quicker.
func (c *Conn) spareChannels() int {
	spare := int(c.client.Config.ChannelMax) / 2
	if learnt := int(c.connector.spare.Load()); learnt > 0 {
		return min(spare, learnt)
	}
	return spare
}

// noteChannelLimit makes later connections open fewer channels, if this one ended at a limit on them. No limit
// but channel_max is announced, and other connections use up an unknown part of the rest.
func (c *Conn) noteChannelLimit(err error) {
	if limit, ok := errors.AsType[*LimitError](err); ok && limit.Resource == Channels {
		c.connector.spare.Store(int64(max(1, min(c.spareChannels(), limit.Max, unbindChannels)/4)))
	}
}
