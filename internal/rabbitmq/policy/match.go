// Package policy works out which of a vhost's policies apply to a queue, which need not exist, and
// whether they could make it discard. It reads the policies themselves, so it needs no statistics.
package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/wanbridge/wanbridge/internal/queuetype"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// matchTimeout bounds a pattern that backtracks without end.
const matchTimeout = time.Second

// Policy is a policy or an operator policy.
type Policy struct {
	management.Policy
	Operator bool

	matches func(name string) bool // nil if the pattern cannot be read
}

func (p Policy) String() string {
	if p.Operator {
		return fmt.Sprintf("operator policy %q", p.Name)
	}
	return fmt.Sprintf("policy %q", p.Name)
}

// Set is a vhost's policies at one moment. It is never changed.
type Set struct {
	ordinary, operator []Policy // the highest priority first
	types              map[string]string
}

// NewSet returns the set of these policies. Types has the type of each queue that is known to exist.
func NewSet(ordinary, operator []management.Policy, types map[string]string) *Set {
	return &Set{byPriority(ordinary, false), byPriority(operator, true), types}
}

func byPriority(listed []management.Policy, operator bool) (policies []Policy) {
	for _, p := range listed {
		policies = append(policies, Policy{p, operator, matcher(p.Pattern)})
	}
	slices.SortStableFunc(policies, func(a, b Policy) int { return cmp.Compare(b.Priority, a.Priority) })
	return policies
}

// matcher compiles a policy's pattern, which may use Perl's lookahead, as ^(?!amq\.) does.
func matcher(pattern string) func(string) bool {
	if plain, err := regexp.Compile(pattern); err == nil {
		return plain.MatchString
	}
	perl, err := regexp2.Compile(pattern, regexp2.RE2)
	if err != nil {
		return nil
	}
	perl.MatchTimeout = matchTimeout
	return func(name string) bool {
		matched, err := perl.MatchString(name)
		return matched || err != nil
	}
}

// selectPolicies returns the policy that a broker chooses. There are several where priorities are equal, since
// the choice is then undefined, or where a pattern cannot be read.
func selectPolicies(policies []Policy, name, queueType string, version wire.Version) (chosen []Policy) {
	var winner *Policy
	for _, p := range policies {
		switch {
		case winner != nil && p.Priority < winner.Priority:
			return chosen
		case !p.appliesTo(queueType, version):
		case p.matches == nil:
			chosen = append(chosen, p)
		case p.matches(name):
			chosen, winner = append(chosen, p), &p
		}
	}
	return chosen
}

// Applying names the policies, other than the operator's, of which one applies to a queue or a stream.
func (s *Set) Applying(queue, queueType string, version wire.Version) (names []string) {
	for _, p := range selectPolicies(s.ordinary, queue, queueType, version) {
		names = append(names, p.Name)
	}
	return names
}

func (p Policy) appliesTo(queueType string, version wire.Version) bool {
	return queuetype.TakesPolicy(queueType, string(version), p.ApplyTo, func(key string) bool { return p.Definition[key] != nil })
}

// HasQueue reports whether a queue is known to exist.
func (s *Set) HasQueue(queue string) bool { return s.types[queue] != "" }
