package definitions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const shieldNote = "with a length that no queue reaches, to keep other policies off its queues"

// discardingKeys returns the keys by which a policy would empty or delete queues that have no consumers yet.
// A stream's retention is not among them: it takes no account of consumers, and without it the disk fills.
func discardingKeys(p management.Policy) []string {
	if p.ApplyTo == "exchanges" || p.ApplyTo == "streams" || p.Definition["max-age"] != nil {
		return nil
	}
	return filter([]string{policy.Expires, policy.MaxLength, policy.MaxLengthBytes, policy.MessageTTL}, func(key string) bool {
		return p.Definition[key] != nil && p.Definition[key] != int64(policy.NoByteLimit)
	})
}

func policyName(p management.Policy) string { return p.Name }

func policySettings(p management.Policy) management.Table {
	return withSettings(p.Definition, management.Table{"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority})
}

func (c *comparison) policies() {
	wanted, notes := map[string]management.Policy{}, map[string][]string{}
	for _, original := range c.source.policies {
		wanted[original.Name], notes[original.Name] = c.convert.policy(original)
	}
	// A policy that has lost all its keys still has to keep those of lower priority off its queues.
	for shift := range c.policyShifts(wanted) {
		if p, known := wanted[shift.from]; known && len(p.Definition) == 0 && shift.to != "" {
			p.Definition[policy.MaxLengthBytes] = int64(policy.NoByteLimit)
			notes[p.Name] = append(notes[p.Name], shieldNote)
		}
	}
	var warnings []string
	for shift, queues := range c.policyShifts(wanted) {
		if shift.to != "" || len(wanted[shift.from].Definition) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s, such as %q, will have %s, and at the source %s",
				english.Plural(len(queues), "queue", ""), queues[0], describePolicy(shift.to), describePolicy(shift.from)))
		}
	}
	slices.Sort(warnings)
	c.Warnings = append(c.Warnings, warnings...)

	// The highest priority comes first, or another policy would act for a moment on queues that are not its own.
	existing := index(c.destination.policies, policyName)
	for _, p := range slices.SortedFunc(maps.Values(wanted), func(a, b management.Policy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), strings.Compare(a.Name, b.Name))
	}) {
		have, exists := existing[p.Name]
		switch {
		case len(p.Definition) > 0:
			c.policy(p, have, notes[p.Name])
		case !exists:
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s is left out, as it is empty %s", describePolicy(p.Name), strings.Join(notes[p.Name], "; ")))
		}
	}
	addExtras(c, config.Policies, c.source.policies, c.theirs.policies, policyName, func(p management.Policy) string { return describePolicy(p.Name) })
}

func describePolicy(name string) string {
	if name == "" {
		return "no policy"
	}
	return named("policy", name)
}

// policy holds back only the keys that discard. The others are needed from the first consumer on: without its
// dead-letter-exchange, a queue would discard what that consumer rejects.
func (c *comparison) policy(want, have management.Policy, notes []string) {
	differs := func(p management.Policy) []string { return differences(policySettings(have), policySettings(p)) }
	if differs(want) == nil {
		return
	}
	held, object := discardingKeys(want), describePolicy(want.Name)
	put := func(p management.Policy) {
		if have.Name == "" {
			c.add(Change{Action: Create, Kind: config.Policies, Object: object, Notes: notes, policy: &p})
		} else if changed := differs(p); changed != nil {
			c.add(Change{Action: Update, Kind: config.Policies, Object: object, Notes: slices.Concat(changed, notes), policy: &p})
		}
	}
	switch cut := c.streamCutBy(want); {
	case !c.DiscardingPolicies && len(held) == 0 && cut != "":
		c.add(Change{Action: Hold, Kind: config.Policies, Object: object, Notes: append(notes, "it would discard from "+named("stream", cut)+", which only the destination has")})
	case c.DiscardingPolicies || len(held) == 0:
		put(want)
	case len(discardingKeys(have)) > 0: // it has been let in before, and must not lose its limits now
		c.add(Change{Action: Hold, Kind: config.Policies, Object: object, Notes: differs(want)})
	default:
		harmless := newEdit(want.Definition)
		if harmless.drop("", held); len(harmless.table) == 0 && c.outranksDiscarding(want) {
			harmless.table[policy.MaxLength] = int64(policy.NoByteLimit) // a key that streams lack, so they keep their retention
			notes = append(notes, shieldNote)
		}
		if want.Definition = harmless.table; len(want.Definition) > 0 {
			put(want)
			notes = nil
		}
		c.add(Change{Action: Hold, Kind: config.Policies, Object: object, Notes: append(notes, "it would discard by "+strings.Join(held, ", "))})
	}
}

// outranksDiscarding reports whether a policy may be all that keeps its queues from one that already discards at the destination.
func (c *comparison) outranksDiscarding(p management.Policy) bool {
	return slices.ContainsFunc(c.destination.policies, func(other management.Policy) bool {
		return other.Name != p.Name && other.Priority <= p.Priority && len(discardingKeys(other)) > 0
	})
}

// streamCutBy names a stream that is not copied from the source, and to which a policy would give its retention.
func (c *comparison) streamCutBy(p management.Policy) string {
	if limit := p.Definition[policy.MaxLengthBytes]; p.Definition["max-age"] == nil && (limit == nil || limit == int64(policy.NoByteLimit)) {
		return ""
	}
	others := filter(c.destination.policies, func(other management.Policy) bool { return other.Name != p.Name })
	after, copied := policy.NewSet(append(others, p), nil, nil), index(c.source.queues, func(q management.Queue) string { return q.Name })
	for _, q := range c.destination.queues {
		if q.Type == amqp091.StreamQueue && copied[q.Name].Type != q.Type && slices.Contains(after.Applying(q.Name, q.Type, c.destination.version), p.Name) {
			return q.Name
		}
	}
	return ""
}

// policyShift is a queue's policy at the source and at the destination.
type policyShift struct{ from, to string }

// policyShifts finds the queues that would come under another policy, as when a converted queue meets one for quorum queues.
func (c *comparison) policyShifts(wanted map[string]management.Policy) map[policyShift][]string {
	final := index(c.destination.policies, policyName)
	for name, p := range wanted {
		if len(p.Definition) > 0 {
			final[name] = p
		}
	}
	before, after := policy.NewSet(c.source.policies, nil, nil), policy.NewSet(slices.Collect(maps.Values(final)), nil, nil)
	shifts := map[policyShift][]string{}
	for _, q := range c.source.queues {
		converted, _ := c.convert.queue(q)
		from, to := before.Applying(q.Name, q.Type, c.source.version), after.Applying(q.Name, converted.Type, c.destination.version)
		slices.Sort(from)
		if slices.Sort(to); !slices.Equal(from, to) {
			shift := policyShift{strings.Join(from, " or "), strings.Join(to, " or ")}
			shifts[shift] = append(shifts[shift], q.Name)
		}
	}
	return shifts
}
