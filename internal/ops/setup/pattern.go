package setup

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

const (
	// defaultExchange is the name under which permissions know the exchange "".
	defaultExchange = `amq\.default`
	// notOurs keeps a wide pattern off other links' queues, and off the exchange that reaches every queue.
	notOurs = `(?!wanbridge\.|amq\.default$)`
	// keptOfName is how much of a pattern link's name its members' names are sure to start with.
	keptOfName = 167
)

// names is a set of objects, as alternatives of a regular expression in the broker's dialect, PCRE.
type names struct {
	plain, links map[string]bool
}

func (n *names) add(alternatives ...string) { n.plain = with(n.plain, alternatives) }

// addLinks adds all that is named after these links. A link's name has no dot, so no other link's objects match.
func (n *names) addLinks(links ...string) { n.links = with(n.links, links) }

func with(set map[string]bool, items []string) map[string]bool {
	if set == nil {
		set = map[string]bool{}
	}
	for _, item := range items {
		set[item] = true
	}
	return set
}

// needsUTF finds what PCRE reads as Go does only if it is told that names are not bytes.
var needsUTF = regexp.MustCompile(`\(\?!.*([^\x00-\x7f]|\\[pP]|\\x\{)`)

func (n names) String() string {
	alternatives := slices.Sorted(maps.Keys(n.plain))
	if len(n.links) > 0 {
		alternatives = append(alternatives, quote(control.Prefix)+group(slices.Sorted(maps.Keys(n.links)))+`(\..+)?`)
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
func quote(name string) string { return printable(regexp.QuoteMeta(name)) }

func printable(expression string) string {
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

func exchange(name string) string {
	if name == "" {
		return defaultExchange
	}
	return quote(name)
}

// matching returns an expression for the whole names in which a source's pattern is found, and none of its exceptions.
func matching(from config.Source) string {
	search := func(pattern string) string {
		if strings.Contains(pattern, `\Q`) {
			pattern += `\E` // or the quotation could run on
		}
		return ".*(?:" + printable(pattern) + ")"
	}
	expression := notOurs
	for _, except := range from.Except {
		expression += "(?!" + search(except) + ")"
	}
	return expression + search(from.Pattern) + ".*"
}

// objects returns an expression for the queues, exchanges or streams at one end of a link.
func objects(link config.Link, at config.Endpoint) string {
	switch {
	case at.Kind == config.SuperStream:
		return quote(at.Name) + "(-.+)?" // its exchange and its partitions
	case at.Name == "" && link.From.Pattern != "":
		return matching(link.From)
	case at.Kind == config.Exchange:
		return exchange(at.Name)
	}
	return quote(at.Name)
}

// storedNames returns an expression for the names under which a link, or each link that it stands for, keeps its queues.
func storedNames(link config.Link, name string) string {
	const apart = "(" + config.MemberSuffix + "|_member)?"
	switch {
	case link.From.Pattern != "":
		return (name + "_")[:min(len(name)+1, keptOfName)] + "[^.]*_[0-9a-f]{12}" + apart
	case link.From.Kind == config.SuperStream:
		return name + "-[0-9]+" + apart
	}
	return name
}
