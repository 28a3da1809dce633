package setup

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

const (
	// defaultExchange is the name under which permissions know the exchange "".
	defaultExchange = `amq\.default`
	// notWanbridgeOrDefault keeps a wide pattern off other links' queues, and off the exchange that reaches every queue.
	notWanbridgeOrDefault = `(?!wanbridge\.|amq\.default$)`
	// memberPrefixLength is how much of a pattern link's name its members' names are sure to start with.
	memberPrefixLength = 167
)

// nameSet is a set of objects, as alternatives of a regular expression in the broker's dialect, PCRE.
type nameSet struct {
	plain []string
	links []string // each stands for all that is named after it; a link's name has no dot, so no other link's objects match
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// needsUTF finds what PCRE reads as Go does only if it is told that names are not bytes.
var needsUTF = regexp.MustCompile(`\(\?!.*([^\x00-\x7f]|\\[pP]|\\x\{)`)

func (n nameSet) String() string {
	alternatives := sortedSet(n.plain)
	if len(n.links) > 0 {
		alternatives = append(alternatives, quote(control.Prefix)+group(sortedSet(n.links))+`(\..+)?`)
	}
	expression := "^" + group(alternatives) + "$"
	if slices.ContainsFunc(alternatives, needsUTF.MatchString) {
		return "(*UTF)" + expression
	}
	return expression
}

func group(alternatives []string) string {
	if len(alternatives) < 2 {
		return strings.Join(alternatives, "")
	}
	return "(" + strings.Join(alternatives, "|") + ")"
}

// quote returns an expression for exactly this name. Escaping braces also keeps the broker from
// taking {username} for a variable.
func quote(name string) string { return escapeControls(regexp.QuoteMeta(name)) }

func escapeControls(expression string) string {
	var text strings.Builder
	for _, r := range expression {
		if r < utf8.RuneSelf && unicode.IsControl(r) {
			fmt.Fprintf(&text, `\x%02x`, r)
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}

// exactPattern is quote, but takes "" for the default exchange.
func exactPattern(name string) string {
	if name == "" {
		return defaultExchange
	}
	return quote(name)
}

// sourcePattern returns an expression for the whole names in which a source's pattern is found, and none of its exceptions.
func sourcePattern(from config.Source) string {
	search := func(pattern string) string {
		if strings.Contains(pattern, `\Q`) {
			pattern += `\E` // or the quotation could run on
		}
		return ".*(?:" + escapeControls(pattern) + ")"
	}
	expression := notWanbridgeOrDefault
	for _, except := range from.Except {
		expression += "(?!" + search(except) + ")"
	}
	return expression + search(from.Pattern) + ".*"
}

// endpointPattern returns an expression for the queues, exchanges or streams at one end of a link.
func endpointPattern(link config.Link, at config.Endpoint) string {
	switch {
	case at.Kind == config.SuperStream:
		return quote(at.Name) + "(-.+)?" // its exchange and its partitions
	case at.Name == "" && link.From.Pattern != "":
		return sourcePattern(link.From)
	}
	return exactPattern(at.Name)
}

// linkNamePattern returns an expression for the names under which a link, or each link that it stands for, keeps its queues.
func linkNamePattern(link config.Link, name string) string {
	const apart = "(" + config.MemberSuffix + "|_member)?"
	switch {
	case link.From.Pattern != "":
		return (name + "_")[:min(len(name)+1, memberPrefixLength)] + "[^.]*_[0-9a-f]{12}" + apart
	case link.From.Kind == config.SuperStream:
		return name + "-[0-9]+" + apart
	}
	return name
}

// grant is a user's permissions in a vhost.
type grant struct{ configure, write, read nameSet }

// add grants the needs of one end of a link.
func (g *grant) add(link config.Link, at config.Endpoint, needs []permission.Need) {
	for _, need := range needs {
		for access, set := range map[permission.Access]*nameSet{permission.Configure: &g.configure, permission.Write: &g.write, permission.Read: &g.read} {
			if need.Access&access == 0 {
				continue
			}
			switch need.Scope {
			case permission.Exact:
				set.plain = append(set.plain, exactPattern(need.Name))
			case permission.Endpoint:
				set.plain = append(set.plain, endpointPattern(link, at))
			case permission.Own:
				set.links = append(set.links, linkNamePattern(link, link.Name))
				if link.RenamedFrom != "" {
					set.links = append(set.links, linkNamePattern(link, link.RenamedFrom))
				}
			case permission.DemandMarkers:
				set.plain = append(set.plain, quote(control.DemandMarkerPrefix)+".+")
			case permission.ReplicaQueues:
				set.plain = append(set.plain, quote(control.ReplicasPrefix)+".+")
			case permission.Reports:
				set.plain = append(set.plain, quote(report.Exchange)+`(\..+)?`)
			case permission.ReplyQueues:
				for _, name := range slices.Compact([]string{link.Name, cmp.Or(link.RenamedFrom, link.Name)}) {
					set.plain = append(set.plain, quote(control.Prefix)+linkNamePattern(link, name)+`\.reply\..+`)
				}
			case permission.EventQueues:
				set.plain = append(set.plain, quote(eventexchange.QueuePrefix)+".+")
			case permission.AnyExchange, permission.AnyObject:
				set.plain = append(set.plain, `(?!wanbridge\.).+`)
			}
		}
	}
}
