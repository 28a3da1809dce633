package definitions

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Action is what Apply does about a difference.
type Action string

// The actions. Apply carries out the first two, and only reports the others.
const (
	Create Action = "create"
	Update Action = "update"
	Hold   Action = "hold"  // a policy discards
	Drift  Action = "drift" // the two sides differ in a way that only a person can settle
	Extra  Action = "extra" // only the destination has it
)

// Change is one difference between the two vhosts.
type Change struct {
	Action Action
	Kind   config.DefinitionKind
	Object string // such as `queue "orders"`
	Notes  []string
	Err    error // why Apply could not make it

	// The one of these that Kind names is what the destination is to have.
	vhost    *management.VHost
	policy   *management.Policy
	exchange *management.Exchange
	queue    *management.Queue
	binding  *management.Binding
}

// Diff is all that differs, in the order in which Apply works: a queue comes after its policies and before its bindings.
type Diff struct {
	config.Definitions
	Changes  []*Change
	Warnings []string
}

// Options choose what is to be changed.
type Options struct {
	DiscardingPolicies bool // nothing is held back
}

// Compare reads both vhosts, and changes nothing.
func Compare(ctx context.Context, dialer *dial.Dialer, spec config.Definitions, opts Options) (*Diff, error) {
	destination, err := read(ctx, dialer, spec.To)
	if err != nil {
		return nil, err
	}
	if destination.settings == nil && !spec.Copies(config.VHosts) {
		return nil, MissingVHostError(spec.To)
	}
	source, err := read(ctx, dialer, spec.From)
	if err != nil {
		return nil, err
	}
	if source.settings == nil {
		return nil, MissingVHostError(spec.From)
	}
	return compare(spec, opts, source, destination), nil
}

// comparison is a Diff in the making.
type comparison struct {
	*Diff
	Options
	convert conversion
	// source and theirs have only what belongs to applications. Destination has all.
	source, theirs, destination vhost
	present                     map[object]bool // at the destination, once the changes so far are made
}

func compare(spec config.Definitions, opts Options, source, destination vhost) *Diff {
	wanted := spec.Matcher()
	c := comparison{
		Diff: &Diff{Definitions: spec}, Options: opts, convert: conversion{spec.QueueType == amqp091.QuorumQueue, destination.version},
		source: source.ofApplications(wanted), theirs: destination.ofApplications(wanted), destination: destination, present: map[object]bool{},
	}
	for _, x := range destination.exchanges {
		c.present[exchangeNamed(x.Name)] = true
	}
	for _, q := range destination.queues {
		c.present[queueNamed(q.Name)] = true
	}
	if destination.settings == nil {
		c.add(Change{Action: Create, Kind: config.VHosts, Object: named("vhost", spec.To.VHost), vhost: new(c.convert.vhost(*source.settings, spec.To.VHost))})
	}
	if spec.Copies(config.Policies) {
		c.policies()
	}
	if spec.Copies(config.Exchanges) {
		c.exchanges()
	}
	if spec.Copies(config.Queues) {
		c.queues()
	}
	if spec.Copies(config.Bindings) {
		c.bindings()
	}
	return c.Diff
}

func (c *comparison) add(change Change) { c.Changes = append(c.Changes, &change) }

// addExtras reports the objects that only the destination has.
func addExtras[T any, K comparable](c *comparison, kind config.DefinitionKind, source, theirs []T, key func(T) K, describe func(T) string) {
	known := index(source, key)
	for _, item := range theirs {
		if _, both := known[key(item)]; !both {
			c.add(Change{Action: Extra, Kind: kind, Object: describe(item)})
		}
	}
}

func index[T any, K comparable](list []T, key func(T) K) map[K]T {
	byKey := make(map[K]T, len(list))
	for _, item := range list {
		byKey[key(item)] = item
	}
	return byKey
}

func named(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

func (c *comparison) exchanges() {
	describe := func(x management.Exchange) string { return named("exchange", x.Name) }
	settings := func(x management.Exchange) management.Table {
		return withSettings(x.Arguments, management.Table{"type": x.Type, "durable": x.Durable, "auto-delete": x.AutoDelete, "internal": x.Internal})
	}
	existing := index(c.destination.exchanges, describe)
	for _, x := range c.source.exchanges {
		if have, exists := existing[describe(x)]; !exists {
			c.add(Change{Action: Create, Kind: config.Exchanges, Object: describe(x), exchange: &x})
			c.present[exchangeNamed(x.Name)] = true
		} else if notes := differences(settings(have), settings(x)); notes != nil {
			c.add(Change{Action: Drift, Kind: config.Exchanges, Object: describe(x), Notes: notes})
		}
	}
	addExtras(c, config.Exchanges, c.source.exchanges, c.theirs.exchanges, describe, describe)
}

func (c *comparison) queues() {
	describe := func(q management.Queue) string { return named("queue", q.Name) }
	settings := func(q management.Queue) management.Table {
		all := withSettings(q.Arguments, management.Table{"type": q.Type, "durable": q.Durable, "auto-delete": q.AutoDelete, "exclusive": q.Exclusive})
		delete(all, queueTypeArgument) // some versions add it by themselves
		return all
	}
	existing, converted := index(c.destination.queues, describe), false
	for _, original := range c.source.queues {
		q, notes := c.convert.queue(original)
		if have, exists := existing[describe(q)]; !exists {
			if argument := policy.DiscardingArgument(amqp091.Table(config.Table(q.Arguments))); argument != "" && q.Type != amqp091.StreamQueue {
				notes = append(notes, "it discards by "+argument+" while it has no consumer")
			}
			c.add(Change{Action: Create, Kind: config.Queues, Object: describe(q), Notes: notes, queue: &q})
			c.present[queueNamed(q.Name)], converted = true, converted || q.Type != original.Type
		} else if notes := differences(settings(have), settings(q)); notes != nil {
			c.add(Change{Action: Drift, Kind: config.Queues, Object: describe(q), Notes: notes})
		}
	}
	addExtras(c, config.Queues, c.source.queues, c.theirs.queues, describe, describe)
	if converted && c.destination.version.AtLeast(4) {
		c.Warnings = append(c.Warnings, "a quorum queue discards or dead-letters a message that has been redelivered 20 times, and a classic queue never did; "+
			"the policy key delivery-limit changes that number")
	}
	if settings := c.destination.settings; converted && settings != nil && settings.DefaultQueueType != amqp091.QuorumQueue {
		c.Warnings = append(c.Warnings, fmt.Sprintf("an application that declares a converted queue with no type is refused until the default queue type of %s is quorum", place(c.To)))
	}
}

// bindingID is equal for two bindings that a broker takes for the same.
type bindingID struct {
	destination object
	amqp091.Binding
}

func identify(b management.Binding) bindingID {
	_, destination := ends(b)
	return bindingID{destination, amqp091.NewBinding(b.Source, b.Key, amqp091.Table(b.MatchArguments()))}
}

func describeBinding(b management.Binding) string {
	text := fmt.Sprintf("binding of %s to exchange %q with key %q", named(b.DestinationType, b.Destination), b.Source, b.Key)
	if len(b.Arguments) > 0 {
		text += " and " + show(b.Arguments)
	}
	return text
}

func (c *comparison) bindings() {
	existing := index(c.destination.bindings, identify)
	name := func(x management.Exchange) string { return x.Name }
	ours, theirs := index(c.source.exchanges, name), index(c.destination.exchanges, name)
	for _, b := range c.source.bindings {
		id := identify(b)
		if _, exists := existing[id]; exists {
			continue
		}
		existing[id] = b // the source may have two that differ only in the width of a number
		change := Change{Action: Create, Kind: config.Bindings, Object: describeBinding(b), binding: &b}
		source, destination := ends(b)
		for _, end := range []object{source, destination} {
			if !c.present[end] && (end.kind == "queue" || !builtIn(end.name)) {
				change.Action, change.Notes = Drift, append(change.Notes, fmt.Sprintf("the %s is missing, and kinds leaves %[1]ss out", end.kind))
			}
		}
		if want, have := ours[b.Source].Type, theirs[b.Source].Type; want != "" && have != "" && have != want {
			change.Action, change.Notes = Drift, append(change.Notes, "it would route other messages, since the exchange has another type")
		}
		c.add(change)
	}
	addExtras(c, config.Bindings, c.source.bindings, c.theirs.bindings, identify, describeBinding)
}

// withSettings returns a table of an object's arguments and its other settings. The space keeps them apart.
func withSettings(arguments, settings management.Table) management.Table {
	all := newEdit(arguments).table
	for name, value := range settings {
		all[" "+name] = value
	}
	return all
}

// differences describes each key in which the destination's table is not as it should be.
func differences(have, want management.Table) (notes []string) {
	both := newEdit(have).table
	maps.Copy(both, want)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		if !reflect.DeepEqual(have[key], want[key]) {
			notes = append(notes, fmt.Sprintf("%s is %s, and should be %s", strings.TrimSpace(key), show(have[key]), show(want[key])))
		}
	}
	return notes
}

func show(value any) string {
	if value == nil {
		return "unset"
	}
	text, _ := json.Marshal(value) // it came from JSON
	return string(text)
}
