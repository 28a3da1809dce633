package definitions

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const queueTypeArgument = "x-queue-type"

// These follow capabilities() in rabbit_classic_queue.erl and rabbit_quorum_queue.erl, at 3.13.7 and 4.2.5. A quorum
// queue with one of the arguments is refused, and a policy with one of the keys passes over quorum queues whole.
var (
	classicArguments = []string{"x-max-priority", "x-queue-master-locator", "x-queue-mode", "x-queue-version"}
	classicKeys      = []string{"max-priority", "queue-master-locator", "queue-mode"}
	mirroringKeys    = []string{"ha-mode", "ha-params", "ha-promote-on-failure", "ha-promote-on-shutdown", "ha-sync-batch-size", "ha-sync-mode"}
	federationKeys   = []string{"federation-upstream", "federation-upstream-pattern", "federation-upstream-set"}
)

// conversion fits the source's objects to the destination.
type conversion struct {
	toQuorum bool
	version  wire.Version // of the destination
}

// edit is a copy of a table, with what has been changed in it.
type edit struct {
	table management.Table
	notes []string
}

func newEdit(table management.Table) *edit {
	e := &edit{table: management.Table{}}
	maps.Copy(e.table, table)
	return e
}

func (e *edit) drop(why string, keys []string) {
	present := filter(keys, func(key string) bool { return e.table[key] != nil })
	for _, key := range present {
		delete(e.table, key)
	}
	if len(present) > 0 {
		e.notes = append(e.notes, fmt.Sprintf("without %s, %s", strings.Join(present, ", "), why))
	}
}

// keepRejecting replaces an overflow that a quorum queue accepts, but carries out by discarding its oldest messages.
func (e *edit) keepRejecting(key string) {
	if e.table[key] == "reject-publish-dlx" {
		e.table[key] = "reject-publish"
		e.notes = append(e.notes, "with "+key+" reject-publish, since quorum queues lack reject-publish-dlx")
	}
}

func (c conversion) queue(q management.Queue) (_ management.Queue, notes []string) {
	arguments := newEdit(q.Arguments)
	if c.toQuorum && q.Type == amqp091.ClassicQueue {
		q.Type = amqp091.QuorumQueue
		arguments.drop("which quorum queues refuse", classicArguments)
		arguments.keepRejecting("x-overflow")
	}
	// The type is stated so that the vhost's default cannot change it. But an old broker tells "classic"
	// from no type, and would refuse an application that declares the queue as it did at the source.
	if q.Type != amqp091.ClassicQueue || c.version.AtLeast(3, 13) {
		arguments.table[queueTypeArgument] = q.Type
	}
	q.Arguments = arguments.table
	return q, arguments.notes
}

func (c conversion) policy(p management.Policy) (_ management.Policy, notes []string) {
	definition := newEdit(p.Definition)
	definition.drop("since upstreams are not copied", federationKeys)
	if c.toQuorum && p.ApplyTo != "exchanges" {
		definition.drop("which quorum queues refuse", slices.Concat(mirroringKeys, classicKeys))
		definition.keepRejecting(policy.Overflow)
		if p.ApplyTo == "classic_queues" {
			p.ApplyTo = "quorum_queues"
			definition.notes = append(definition.notes, "for quorum_queues in place of classic_queues")
		}
	}
	if c.version.AtLeast(4) {
		definition.drop("since RabbitMQ 4 mirrors no classic queues", mirroringKeys)
	}
	p.Definition = definition.table
	return p, definition.notes
}

// vhost makes quorum the default type, so that applications which name no type can declare their converted queues.
func (c conversion) vhost(settings management.VHost, name string) management.VHost {
	settings.Name = name
	if c.toQuorum {
		settings.DefaultQueueType = amqp091.QuorumQueue
	} else if settings.DefaultQueueType == "undefined" {
		settings.DefaultQueueType = ""
	}
	return settings
}
