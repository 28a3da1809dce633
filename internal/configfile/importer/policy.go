package importer

import (
	"cmp"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// policy is a broker's policy. Only the one of highest priority applies to an object, whatever its keys.
type policy struct {
	object
	priority float64
	selector
}

// selector is a policy's pattern in the terms that a link has.
type selector struct {
	pattern, except string
	prefix          string                 // with which every match starts
	matches         func(name string) bool // nil if the pattern is beyond Go's regular expressions
}

// ^(?!amq\.).* and its like, which are most of the patterns that need PCRE.
var leadingLookahead = regexp.MustCompile(`^\^\(\?!((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*\))*)\)(.*)$`)

func newSelector(pattern string) selector {
	s := selector{pattern: cmp.Or(pattern, ".*")}
	if m := leadingLookahead.FindStringSubmatch(pattern); m != nil && !hasTopLevelAlternation(m[2]) {
		s.pattern, s.except = "^"+m[2], "^"+m[1]
		if strings.Contains(m[1], "|") {
			s.except = "^(?:" + m[1] + ")"
		}
	}
	if rest, anchored := strings.CutPrefix(s.pattern, "^"); anchored && !hasTopLevelAlternation(rest) {
		if re, err := regexp.Compile(rest); err == nil {
			s.prefix, _ = re.LiteralPrefix()
		}
	}
	include, err := regexp.Compile(s.pattern)
	exclude, alsoErr := regexp.Compile(s.except)
	if err == nil && alsoErr == nil {
		s.matches = func(name string) bool {
			return include.MatchString(name) && (s.except == "" || !exclude.MatchString(name))
		}
	}
	return s
}

var groupOrEscape = regexp.MustCompile(`\\.|\[[^\]]*\]|\([^()]*\)`)

// hasTopLevelAlternation reports whether a | may stand outside all groups, where a look-ahead before it would not reach.
func hasTopLevelAlternation(pattern string) bool {
	return strings.Contains(groupOrEscape.ReplaceAllString(pattern, ""), "|")
}

// disjoint reports whether no name can match both.
func (s selector) disjoint(other selector) bool {
	return !strings.HasPrefix(s.prefix, other.prefix) && !strings.HasPrefix(other.prefix, s.prefix)
}

// literals returns the names that a pattern such as ^orders$ or ^(a|b)$ matches, or nil if they are not just those.
func (s selector) literals() []string {
	inner, ok := strings.CutPrefix(s.pattern, "^")
	inner, alsoOK := strings.CutSuffix(inner, "$")
	if !ok || !alsoOK || hasTopLevelAlternation(inner) {
		return nil
	}
	if group, ok := strings.CutPrefix(inner, "("); ok {
		inner = strings.TrimPrefix(strings.TrimSuffix(group, ")"), "?:")
	}
	var names []string
	for alternative := range strings.SplitSeq(inner, "|") {
		re, err := syntax.Parse(alternative, syntax.Perl)
		if err != nil || re.Op != syntax.OpLiteral || re.Flags&syntax.FoldCase != 0 || !s.matches(string(re.Rune)) {
			return nil
		}
		names = append(names, string(re.Rune))
	}
	return names
}

func (v *vhost) policies() []policy {
	var all []policy
	for _, o := range v.Policies {
		priority, _ := o.Priority.Float64() // none is 0
		o.ApplyTo = cmp.Or(o.ApplyTo, "all")
		all = append(all, policy{o, priority, newSelector(o.Pattern)})
	}
	return all
}

// covers reports whether the policy applies to some objects of a kind.
func (p policy) covers(kind config.Kind) bool {
	if kind == config.Exchange {
		return p.ApplyTo == "all" || p.ApplyTo == "exchanges"
	}
	return p.ApplyTo == "all" || strings.HasSuffix(p.ApplyTo, "queues")
}

// forOneQueueType reports whether the policy is for one type of queue, which a link's pattern cannot say.
func (p policy) forOneQueueType() bool { return strings.HasSuffix(p.ApplyTo, "_queues") }

func (p policy) appliesTo(o object) bool {
	return p.matches != nil && p.matches(o.Name) && (!p.forOneQueueType() || p.ApplyTo == o.queueType()+"_queues")
}

// Exports leave these out, but policies match them.
var builtInExchanges = []object{{Name: "amq.direct"}, {Name: "amq.fanout"}, {Name: "amq.headers"}, {Name: "amq.match"}, {Name: "amq.topic"}}

// candidates returns the objects of a kind that Federation would be willing to link.
func (v *vhost) candidates(kind config.Kind) []object {
	all := slices.Clone(v.Queues)
	if kind == config.Exchange {
		all = slices.Concat(v.Exchanges, builtInExchanges)
	}
	return slices.DeleteFunc(all, func(o object) bool {
		return o.Name == "" || o.Internal || o.Arguments["x-internal-purpose"] != nil || strings.HasPrefix(o.Name, "wanbridge.") ||
			kind == config.Queue && o.queueType() == "stream"
	})
}

// scope is the objects of one kind that a policy federates.
type scope struct {
	names   []string // those in the export, or in the pattern if it is literal
	pattern string   // for all, now and later; empty if only names will do
	except  []string
}

func (c *conversion) scopeOf(p policy, kind config.Kind, all []policy, candidates []object, s *subject) scope {
	sc, exact := scope{pattern: p.pattern}, !p.forOneQueueType()
	if p.except != "" {
		sc.except = []string{p.except}
	}
	var higher, equal []policy
	for _, other := range all {
		switch {
		case other.Name == p.Name || other.priority < p.priority || !other.covers(kind) || p.disjoint(other.selector):
		case other.matches == nil:
			s.note(ToDo, "the policy %q may outrank it, but has a pattern that cannot be read; put the %ss that it matches in from.except", other.Name, kind)
		case other.priority == p.priority:
			equal = append(equal, other)
		default:
			higher = append(higher, other)
			sc.except = append(sc.except, other.pattern)
			exact = exact && other.except == "" && !other.forOneQueueType()
		}
	}
	literals := p.literals()
	if literals != nil {
		candidates = objectsNamed(literals, candidates, p.ApplyTo == "all" || p.forOneQueueType())
	}
	for _, o := range candidates {
		applies := func(q policy) bool { return q.appliesTo(o) }
		if !applies(p) {
			continue
		}
		if i := slices.IndexFunc(higher, applies); i >= 0 {
			s.note(NotConverted, "the policy %q outranks it for some %ss, which it therefore did not federate", higher[i].Name, kind)
			continue
		}
		if i := slices.IndexFunc(equal, applies); i >= 0 {
			s.note(ToDo, "the policy %q has the same priority and matches some of the same %ss, so the broker may have applied either; see that they should be linked", equal[i].Name, kind)
		}
		sc.names = append(sc.names, o.Name)
	}
	if !exact && literals == nil {
		s.note(Changed, "which %ss it applies to cannot be said by a pattern, so those in the export are listed; later ones need links of their own", kind)
	}
	shadowed := slices.ContainsFunc(higher, func(q policy) bool { return q.matchesAll() && !q.forOneQueueType() })
	if !exact || literals != nil || c.expand || shadowed {
		sc.pattern = ""
	}
	return sc
}

// objectsNamed returns the objects with the given names. Those that the export lacks are assumed, unless only the export can say what they are.
func objectsNamed(names []string, objects []object, mustExist bool) (found []object) {
	for _, name := range names {
		if i := slices.IndexFunc(objects, func(o object) bool { return o.Name == name }); i >= 0 {
			found = append(found, objects[i])
		} else if !mustExist {
			found = append(found, object{Name: name})
		}
	}
	return found
}

func (s selector) matchesAll() bool {
	return s.except == "" && slices.Contains([]string{".*", "^.*", "^.*$", ".", ".+", "^.+$", "^"}, s.pattern)
}
