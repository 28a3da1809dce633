package importer

import (
	"cmp"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/limit"
	"github.com/wanbridge/wanbridge/internal/queuetype"
)

// policy is a broker's policy. Only the one of highest priority applies to an object, whatever its keys.
type policy struct {
	object
	order      int // by name
	priority   float64
	queueTypes []string // of classic and quorum, those to which it can apply
	selector
}

// selector is a policy's pattern in the terms that a link has.
type selector struct {
	pattern, except string
	prefix          string                 // with which every match starts
	infix           string                 // which every match holds
	matches         func(name string) bool // nil if the pattern is beyond Go's regular expressions
}

// ^(?!amq\.).* and its like, which are most of the patterns that need PCRE.
var leadingLookahead = regexp.MustCompile(`^\^\(\?!((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*\))*)\)(.*)$`)

func newSelector(pattern string) selector {
	s := selector{pattern: cmp.Or(pattern, ".*")}
	if errors.Is(limit.Pattern(pattern), limit.ErrLargePattern) {
		return s
	}
	if m := leadingLookahead.FindStringSubmatch(pattern); m != nil && !hasTopLevelAlternation(m[2]) {
		s.pattern, s.except = "^"+m[2], "^"+m[1]
		if strings.Contains(m[1], "|") {
			s.except = "^(?:" + m[1] + ")"
		}
	}
	if !hasTopLevelAlternation(s.pattern) {
		rest, anchored := strings.CutPrefix(s.pattern, "^")
		rest, open := strings.CutPrefix(rest, ".*")
		if re, err := regexp.Compile(rest); err == nil {
			if s.infix, _ = re.LiteralPrefix(); anchored && !open {
				s.prefix = s.infix
			}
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
	return strings.Contains(pattern, "|") && strings.Contains(groupOrEscape.ReplaceAllString(pattern, ""), "|")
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

// covers reports whether the policy applies to some objects of a kind.
func (p *policy) covers(kind config.Kind) bool {
	if kind == config.Exchange {
		return p.ApplyTo == "all" || p.ApplyTo == "exchanges"
	}
	return p.queueTypes != nil
}

// applicableTypes returns the types of queue to which a policy can apply.
func applicableTypes(o object, version string) (types []string) {
	for _, queueType := range []string{queuetype.Classic, queuetype.Quorum} {
		if queuetype.TakesPolicy(queueType, version, o.ApplyTo, func(key string) bool { return o.Definition[key] != nil }) {
			types = append(types, queueType)
		}
	}
	return types
}

// forOneQueueType reports whether the policy is for one type of queue, which a link's pattern cannot say.
func (p *policy) forOneQueueType(kind config.Kind) bool {
	return kind == config.Queue && len(p.queueTypes) == 1
}

func (p *policy) appliesTo(o *object, kind config.Kind) bool {
	return p.matches != nil && p.matches(o.Name) && (!p.forOneQueueType(kind) || p.queueTypes[0] == o.queueType())
}

// Exports leave these out, but policies match them.
var builtInExchanges = []object{{Name: "amq.direct"}, {Name: "amq.fanout"}, {Name: "amq.headers"}, {Name: "amq.match"}, {Name: "amq.topic"}}

// has reports whether the files list any of the vhost's objects of a kind.
func (v *vhost) has(kind config.Kind) bool {
	return kind == config.Exchange && v.Exchanges != nil || kind == config.Queue && v.Queues != nil
}

// candidates returns the objects of a kind that Federation would be willing to link.
func (v *vhost) candidates(kind config.Kind) (willing []*object) {
	lists := []objects{v.Queues}
	if kind == config.Exchange {
		lists = []objects{v.Exchanges, builtInExchanges}
	}
	for _, list := range lists {
		for i, o := range list {
			if o.Name != "" && !o.Internal && !o.Arguments.internal && !strings.HasPrefix(o.Name, "wanbridge.") &&
				(kind != config.Queue || o.queueType() != "stream") {
				willing = append(willing, &list[i])
			}
		}
	}
	return willing
}

// scope is the objects of one kind that a policy federates.
type scope struct {
	names   []string // those in the export, or in the pattern if it is literal
	pattern string   // for all, now and later; empty if only names will do
	except  []string

	byName    bool // it is no more than what the files list
	outranked bool // in whole or in part, as a note says
}

func (x *policyIndex) scopeOf(p *policy, kind config.Kind, s *subject) scope {
	sc, exact, literals := scope{pattern: p.pattern}, !p.forOneQueueType(kind), p.literals()
	if p.except != "" {
		sc.except = []string{p.except}
	}
	for _, other := range x.unreadable {
		if x.c.spend(1) && other.priority >= p.priority && other.covers(kind) && !p.disjoint(other.selector) {
			s.note(ToDo, "the policy %q may outrank it, but has a pattern that cannot be read; put the %ss that it matches in from.except", other.Name, kind)
		}
	}
	var higher []*policy
	if literals == nil {
		higher = x.outranking(p, kind)
	}
	for _, other := range higher {
		sc.except = append(sc.except, other.pattern)
		exact = exact && other.except == "" && !other.forOneQueueType(kind)
	}
	for _, m := range x.matchesOf(p, kind, literals) {
		x.c.spend(len(m.policies))
		if i := slices.IndexFunc(m.policies, func(q *policy) bool { return q.priority > p.priority }); i >= 0 {
			s.note(NotConverted, "the policy %q outranks it for some %ss, which it therefore did not federate", m.policies[i].Name, kind)
			sc.outranked = true
			continue
		}
		if i := slices.IndexFunc(m.policies, func(q *policy) bool { return q.priority == p.priority && q != p }); i >= 0 {
			s.note(ToDo, "the policy %q has the same priority and matches some of the same %ss, so the broker may have applied either; see that they should be linked", m.policies[i].Name, kind)
		}
		sc.names = append(sc.names, m.name)
	}
	if i := slices.IndexFunc(higher, func(q *policy) bool { return q.matchesAll() && !q.forOneQueueType(kind) }); i >= 0 {
		s.note(NotConverted, "the policy %q outranks it for all %ss, which it therefore did not federate", higher[i].Name, kind)
		return scope{outranked: true}
	}
	if p.forOneQueueType(kind) && !strings.HasSuffix(p.ApplyTo, "_queues") {
		s.note(Changed, "it has a key that only %s queues support, so it federated no other queues", p.queueTypes[0])
	}
	if !exact && literals == nil {
		s.note(Changed, "which %ss it applies to cannot be said by a pattern, so those in the export are listed; later ones need links of their own", kind)
	}
	if !exact || literals != nil || x.c.expand {
		sc.pattern, sc.byName = "", literals == nil || !p.assumesLiterals()
	}
	return sc
}

// assumesLiterals reports whether the policy says enough of what a name in its pattern is to link it without having seen it.
func (p *policy) assumesLiterals() bool { return p.ApplyTo == "exchanges" || p.ApplyTo == "queues" }

func (s selector) matchesAll() bool {
	return s.except == "" && slices.Contains([]string{".*", "^.*", "^.*$", ".", ".+", "^.+$", "^"}, s.pattern)
}
