package config

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// maxLinkName leaves room, within AMQP's 255 bytes, for what the names of a link's queues and producers add.
const maxLinkName = 180

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
)

func linkName(to *string) form.Form {
	return form.Text(to).Then(func(v *yamldoc.Value) {
		if !validName.MatchString(v.Text) || len(v.Text) > maxLinkName {
			v.Errorf("cannot use %s; write up to %d letters, digits, - and _", v.Quoted(), maxLinkName)
		}
	}).WithSchema(func(s *jsonschema.Schema) {
		s.Pattern, s.MaxLength = validName.String()+`|\$\{`, new(uint64(maxLinkName))
	})
}

// Generated names are the names of durable queues, so the two functions below must never change
// their results: a new name would abandon a buffer.

// pairName names the link that between, or a list of clusters, makes for one pair.
func pairName(name, source, destination string) string {
	if joined := name + "_" + source + "_" + destination; validName.MatchString(joined) && len(joined) <= maxLinkName {
		return joined
	}
	return hashedName(name, source, destination)
}

// hashedName is as readable as the rule for names allows, and unique by its hash.
func hashedName(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	hash := fmt.Sprintf("_%x", sum[:6])
	readable := notInName.ReplaceAllString(strings.Join(parts, "_"), "-")
	return readable[:min(len(readable), maxLinkName-len(hash))] + hash
}

// Matcher returns a test for the names that the source's pattern covers.
// It panics on a pattern that Load would refuse.
func (s Source) Matcher() func(name string) bool {
	pattern := regexp.MustCompile(s.Pattern)
	var except []*regexp.Regexp
	for _, text := range s.Except {
		except = append(except, regexp.MustCompile(text))
	}
	return func(name string) bool {
		return pattern.MatchString(name) && !slices.ContainsFunc(except, func(e *regexp.Regexp) bool { return e.MatchString(name) })
	}
}

// For returns the link that a pattern link makes for one queue or exchange. Its name depends only on
// the pattern link's name and the object's.
func (l Link) For(object string) Link {
	qualifier := strings.TrimPrefix(l.ID, l.Name)
	l.Name = hashedName(l.Name, object)
	l.ID = l.Name + qualifier
	if l.RenamedFrom != "" {
		l.RenamedFrom = hashedName(l.RenamedFrom, object)
	}
	l.From.Name, l.From.Pattern, l.From.Except = object, "", nil
	if l.To.Name == "" && !l.To.KeepExchange {
		l.To.Name = object
	}
	return l
}

// linkKey identifies a link's queues: its name, and the source vhost in which they are.
type linkKey struct{ name, cluster, vhost string }

// identifyLinks gives each link its ID, and reports those that would share their queues.
func (ld *loader) identifyLinks() {
	first, count := map[linkKey]*parsedLink{}, map[linkKey]int{}
	for _, l := range ld.links {
		h := linkKey{l.Name, l.ControlEnd().Cluster.Name, l.ControlEnd().VHost}
		if earlier := first[h]; earlier != nil && l.Name != "" {
			l.at.Nearest("name").Errorf("the link on line %d has the name %q too, and the same source vhost; rename one", earlier.at.Line(), l.Name)
			continue
		}
		first[h] = l
		count[linkKey{name: h.name}]++
		count[linkKey{name: h.name, cluster: h.cluster}]++
	}
	for _, l := range ld.links {
		l.ID = l.Name
		if count[linkKey{name: l.Name}] < 2 {
			continue
		}
		at := l.ControlEnd()
		l.ID += "@" + at.Cluster.Name
		if count[linkKey{name: l.Name, cluster: at.Cluster.Name}] > 1 {
			l.ID += ":" + at.VHost
		}
		l.at.Nearest("name").Warnf("another link has this name, so logs and metrics call this one %q; rename it to keep its label from changing", l.ID)
	}
	ld.checkFormerNames(first)
}

// checkFormerNames reports each renamed_from by which two links would claim the same queues.
func (ld *loader) checkFormerNames(named map[linkKey]*parsedLink) {
	successors := map[linkKey]*parsedLink{}
	for _, l := range ld.links {
		if l.RenamedFrom == "" || l.RenamedFrom == l.Name {
			continue
		}
		at, h := l.at.Nearest("renamed_from"), linkKey{l.RenamedFrom, l.From.Cluster.Name, l.From.VHost}
		switch successor, sameName := successors[h], named[h]; {
		case successor != nil:
			at.Errorf("the link on line %d takes over from %q too; keep one of the two", successor.at.Line(), l.RenamedFrom)
		case sameName != nil && sameName.From.Name == l.From.Name && sameName.From.Pattern == l.From.Pattern && sameName.To.Is(l.To.Endpoint):
			at.Errorf("the link on line %d is still named %q, and has the same ends; remove that link, or this key", sameName.at.Line(), l.RenamedFrom)
		case l.From.Declare == DeclareNothing && l.From.Kind == Exchange:
			at.Errorf("taking over a buffer needs queues of the link's own, which declare: false forbids; keep the former name")
		}
		successors[h] = l
	}
}

// Beside reports whether two endpoints are in one vhost. A cluster is known by its name or by an
// address, so that either may change.
func (e Endpoint) Beside(other Endpoint) bool {
	shared := func(a Address) bool { return slices.Contains(other.Cluster.AMQP.Addresses, a) }
	return e.VHost == other.VHost && (e.Cluster.Name == other.Cluster.Name || slices.ContainsFunc(e.Cluster.AMQP.Addresses, shared))
}

// Is reports whether two endpoints are the same queue, exchange or stream.
func (e Endpoint) Is(other Endpoint) bool {
	return e.Kind == other.Kind && e.Name == other.Name && e.Beside(other)
}

// MemberSuffix ends the name of a partition or of a pattern's member whose usual name a link of the file has.
const MemberSuffix = "@member"

// Members returns the partitions of a super stream, or the members of a pattern, as they run beside the
// links of a file. One whose name is taken gets a suffix, so that both run. A member is
// returned in replaced, and does not run, if the file's link of its name already moves the same messages.
func Members(generated, file []Link) (members, replaced []Link) {
	sameName := map[string][]*Link{}
	for i := range file {
		if l := &file[i]; l.From.Pattern == "" && l.From.Kind != SuperStream {
			sameName[l.Name] = append(sameName[l.Name], l)
		}
	}
	for _, member := range generated {
		if apart, ok := member.avoidNameClash(sameName[member.Name]); ok {
			members = append(members, apart)
		} else {
			replaced = append(replaced, member)
		}
	}
	return members, replaced
}

// avoidNameClash renames a member whose name links of the file have. It returns false if one of them replaces it.
func (l Link) avoidNameClash(sameName []*Link) (Link, bool) {
	name, qualifier := l.Name, strings.TrimPrefix(l.ID, l.Name)
	for _, other := range sameName {
		switch {
		case !l.From.Beside(other.From.Endpoint):
			if other.ID == l.ID {
				l.ID = name + MemberSuffix + qualifier // its queues are elsewhere, and keep their names
			}
			continue
		case !l.From.Is(other.From.Endpoint):
			l.Name = name + MemberSuffix
		case l.From.Kind == Queue, l.To.Is(other.To.Endpoint): // a second link would compete, or repeat
			return l, false
		default:
			l.Name = name + "_member" // a position in the same stream needs a name of its own too
		}
		l.ID = l.Name + qualifier
	}
	return l, true
}
