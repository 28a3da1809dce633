package importer

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// policyIndex finds a vhost's policies by the literal text in their patterns, so that a name is tried only
// against those that may match it, and a policy is compared only with those that may overlap it.
type policyIndex struct {
	c *conversion
	v *vhost

	all, unreadable   []*policy // by name
	byPrefix, byInfix literalIndex
	prefixes          []string // of byPrefix, sorted
	matched           map[config.Kind]*matches
}

// literalIndex holds policies by a literal, each list with the highest priority first.
type literalIndex struct {
	policies map[string][]*policy
	lengths  []int // of the literals
}

func (l *literalIndex) add(literal string, p *policy) {
	if l.policies == nil {
		l.policies = map[string][]*policy{}
	}
	l.policies[literal] = append(l.policies[literal], p)
	if !slices.Contains(l.lengths, len(literal)) {
		l.lengths = append(l.lengths, len(literal))
	}
}

// starting returns the lists of the literals with which text starts.
func (l *literalIndex) starting(text string) (lists [][]*policy) {
	for _, n := range l.lengths {
		if n <= len(text) && l.policies[text[:n]] != nil {
			lists = append(lists, l.policies[text[:n]])
		}
	}
	return lists
}

// match is an object with the policies that apply to it, by name.
type match struct {
	name     string
	policies []*policy
}

// matches are the objects of one kind.
type matches struct {
	byName   map[string]*match
	byPolicy map[*policy][]*match
	general  []*policy // those with no literal, which must be tried on every name
}

func (c *conversion) indexPolicies(v *vhost) *policyIndex {
	x := &policyIndex{c: c, v: v, matched: map[config.Kind]*matches{}}
	for i, o := range v.Policies {
		priority, _ := o.Priority.Float64() // none is 0
		o.ApplyTo = cmp.Or(o.ApplyTo, "all")
		p := &policy{o, i, priority, applicableTypes(o, v.Version), newSelector(o.Pattern)}
		if x.all = append(x.all, p); p.matches == nil {
			x.unreadable = append(x.unreadable, p)
		}
	}
	for _, p := range slices.SortedFunc(slices.Values(x.all), func(a, b *policy) int { return cmp.Compare(b.priority, a.priority) }) {
		if p.matches != nil {
			x.byPrefix.add(p.prefix, p)
		}
		if p.matches != nil && p.prefix == "" && p.infix != "" {
			x.byInfix.add(p.infix, p)
		}
	}
	x.prefixes = slices.Sorted(maps.Keys(x.byPrefix.policies))
	return x
}

// outranking returns, by name, the readable policies of higher priority that may match some name that p does.
func (x *policyIndex) outranking(p *policy, kind config.Kind) (higher []*policy) {
	lists := x.byPrefix.starting(p.prefix)
	for _, longer := range withPrefix(x.prefixes, p.prefix) {
		if longer != p.prefix {
			lists = append(lists, x.byPrefix.policies[longer])
		}
	}
	x.c.spend(len(lists))
	for _, list := range lists {
		for _, other := range list {
			if other.priority <= p.priority || !x.c.spend(keptSteps) {
				break
			}
			if other.covers(kind) {
				higher = append(higher, other)
			}
		}
	}
	return byOrder(higher)
}

// matchesOf returns the objects to which p applies. Of its literal names, if it has any, those that the export
// lacks are assumed, unless only the export can say what they are.
func (x *policyIndex) matchesOf(p *policy, kind config.Kind, literals []string) (found []*match) {
	all := x.matchAll(kind)
	if literals == nil {
		return all.byPolicy[p]
	}
	for _, name := range literals {
		m := all.byName[name]
		if m == nil && p.assumesLiterals() {
			x.c.spend(len(all.general))
			assumed := &object{Name: name}
			if p.forOneQueueType(kind) {
				assumed.Type = p.queueTypes[0]
			}
			m = x.match(assumed, kind, all)
		}
		if m != nil && slices.Contains(m.policies, p) {
			found = append(found, m)
		}
	}
	return found
}

func (x *policyIndex) matchAll(kind config.Kind) *matches {
	if all := x.matched[kind]; all != nil {
		return all
	}
	all := &matches{byName: map[string]*match{}, byPolicy: map[*policy][]*match{}}
	x.matched[kind] = all
	for _, p := range x.byPrefix.policies[""] {
		if p.infix == "" && p.covers(kind) {
			all.general = append(all.general, p)
		}
	}
	candidates := x.v.candidates(kind)
	x.c.spend(len(candidates) * len(all.general)) // ahead of the work, so that too much of it is refused at once
	for _, o := range candidates {
		if x.c.pastLimit != nil {
			break
		}
		m := x.match(o, kind, all)
		all.byName[o.Name] = cmp.Or(all.byName[o.Name], m)
		for _, p := range m.policies {
			all.byPolicy[p] = append(all.byPolicy[p], m)
		}
	}
	return all
}

func (x *policyIndex) match(o *object, kind config.Kind, all *matches) *match {
	var possible []*policy
	for _, list := range x.byPrefix.starting(o.Name) {
		if list[0].prefix != "" {
			possible = append(possible, list...)
		}
	}
	for i := range len(o.Name) {
		for _, list := range x.byInfix.starting(o.Name[i:]) {
			possible = append(possible, list...)
		}
	}
	x.c.spend(len(possible))
	m := &match{name: o.Name}
	for _, list := range [][]*policy{possible, all.general} {
		for _, p := range list {
			if p.covers(kind) && p.appliesTo(o, kind) && x.c.spend(keptSteps) {
				m.policies = append(m.policies, p)
			}
		}
	}
	m.policies = slices.Compact(byOrder(m.policies))
	return m
}

func byOrder(policies []*policy) []*policy {
	slices.SortFunc(policies, func(a, b *policy) int { return a.order - b.order })
	return policies
}

// withPrefix returns those of the sorted names that start with prefix.
func withPrefix(sorted []string, prefix string) []string {
	first, _ := slices.BinarySearch(sorted, prefix)
	sorted = sorted[first:]
	return sorted[:sort.Search(len(sorted), func(i int) bool { return !strings.HasPrefix(sorted[i], prefix) })]
}
