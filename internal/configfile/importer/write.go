package importer

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/render"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

var linkKey = regexp.MustCompile(`^links\[(\d+)\]`)

// write returns the file. A link that the loader refuses is left out, with a note that gives the reason.
func (c *conversion) write() ([]byte, error) {
	for len(c.links) > 0 {
		file, err := c.buildYAML()
		if err != nil {
			return nil, err
		}
		_, err = config.Parse("the converted file", file, config.Options{
			WithoutSecrets: true, LookupEnv: func(string) (string, bool) { return "", false },
		})
		problems, refused := errors.AsType[config.Problems](err)
		if !refused {
			return file, err
		}
		bad := map[*link]bool{}
		byCluster := map[string][]*link{}
		for _, l := range c.links {
			byCluster[l.source.name], byCluster[l.dest.name] = append(byCluster[l.source.name], l), append(byCluster[l.dest.name], l)
		}
		for _, p := range problems {
			affected := c.linksAffectedBy(p, byCluster)
			if affected == nil && p.Key == "" {
				return nil, fmt.Errorf("the converted file would be refused: %s", p.Message)
			} else if affected == nil {
				return nil, fmt.Errorf("cannot convert: %s: %s", p.Key, p.Message)
			}
			for _, l := range affected {
				if bad[l] = true; !c.spend(1) {
					return nil, c.pastLimit
				}
				l.noteInvalid(p)
			}
		}
		c.links = slices.DeleteFunc(c.links, func(l *link) bool { return bad[l] })
	}
	return nil, nil
}

// noteInvalid has a format for each key, so that only problems with the same key count as alike.
func (l *link) noteInvalid(p config.Problem) {
	key := linkKey.ReplaceAllString(p.Key, "link")
	last := strings.LastIndexByte(key, '.') + 1
	l.origin.note(NotConverted, "the link %s would not be valid: %s"+strings.ReplaceAll(key[last:], "%", "%%")+": %s", l.Name, key[:last], p.Message)
}

// linksAffectedBy returns the link that has a problem, or the links of the cluster that has it.
func (c *conversion) linksAffectedBy(p config.Problem, byCluster map[string][]*link) []*link {
	if m := linkKey.FindStringSubmatch(p.Key); m != nil {
		i, _ := strconv.Atoi(m[1]) // digits, and an index of the file just written
		return c.links[i : i+1]
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(p.Key, "clusters."), ".")
	return byCluster[name]
}

func (c *conversion) buildYAML() ([]byte, error) {
	var clusters, links section
	linked, managed := map[*cluster]bool{}, map[*cluster]bool{}
	for i, l := range c.links {
		linked[l.source], linked[l.dest] = true, true
		managed[l.dest] = managed[l.dest] || l.From.FollowBindings
		managed[l.source] = managed[l.source] || l.From.Pattern != ""
		item := render.Link(l.withExplicitVHosts())
		if i == 0 || l.origin != c.links[i-1].origin {
			item.HeadComment = l.origin.comment()
		}
		if err := links.add(&yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{item}}); err != nil {
			return nil, err
		}
	}
	prefixes := nameCounts{}
	clusters.values = links.values // the limit is on both together
	for _, k := range c.clusters {
		if linked[k] {
			entry := render.Block()
			entry.Set(k.name, c.writeCluster(k, prefixes.unique(variableName(k.name), "_"), managed[k]))
			if err := clusters.add(entry.Node); err != nil {
				return nil, err
			}
		} else if !k.exported && (k.given || k.management != nil) {
			c.note(ToDo, k.subject(), "a flag names it, but no export has that name and no link uses its address; check the spelling")
		}
	}
	c.notePossibleDuplicates(linked)

	body := slices.Concat([]byte("clusters:\n"), clusters.text, []byte("links:\n"), links.text)
	return append([]byte(c.header(body)), itemStart.ReplaceAll(body, []byte("\n$0"))...), nil
}

// section is the text under one of the file's keys. It is written an item at a time, since the encoder
// keeps some 20 KB for each link until its document ends.
type section struct {
	text   []byte
	values int
}

func (s *section) add(item *yaml.Node) error {
	if s.values += countValues(item) - 1; s.values > yamldoc.MaxValues || len(s.text) > yamldoc.MaxBytes {
		return errLargeResult
	}
	var written bytes.Buffer
	if err := (render.Mapping{Node: item}).Write(&written); err != nil {
		return fmt.Errorf("write YAML: %w", err)
	}
	for line := range bytes.Lines(written.Bytes()) {
		s.text = append(append(s.text, "  "...), line...)
	}
	return nil
}

func countValues(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += countValues(child)
	}
	return count
}

// Where a blank line goes: before the links, and before each definition's.
var itemStart = regexp.MustCompile(`(?m)^links:\n(  # From )?|^  # From `)

// withExplicitVHosts names both vhosts outright where a variable holds the cluster's URI, which may have a path.
func (l *link) withExplicitVHosts() config.Link {
	explicit := l.Link
	if len(l.source.uris) == 0 {
		explicit.From.Cluster.VHost = ""
	}
	if len(l.dest.uris) == 0 {
		explicit.To.Cluster.VHost = ""
	}
	return explicit
}

func (s *subject) comment() string {
	lines := []string{"# From the " + s.name + "."}
	for _, n := range s.c.summary(s.notes) {
		lines = append(lines, fmt.Sprintf("#   %s: %s", n.Kind, n.counted()))
	}
	for i, line := range lines {
		lines[i] = oneLine(render.WithVariables(line))
	}
	return strings.Join(lines, "\n")
}

// oneLine keeps a name from ending a comment or a note.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

// notePossibleDuplicates warns that an exported cluster may be in the file twice: under its own name, and under its address.
func (c *conversion) notePossibleDuplicates(linked map[*cluster]bool) {
	var unlocated []string
	for _, k := range c.clusters {
		if k.exported && !k.given {
			unlocated = append(unlocated, k.name)
		}
	}
	exports := slices.IndexFunc(c.clusters, func(k *cluster) bool { return !k.exported })
	for _, k := range c.clusters {
		if linked[k] && k.rabbitMQ && !k.exported && !k.given && unlocated != nil && exports > 1 {
			c.note(ToDo, k.subject(), "if it is one of the exported clusters (%s), pass --uri NAME=%s, since each cluster must have one name",
				listSome(unlocated), k.uris[0].address())
		}
	}
}

var variableReference = regexp.MustCompile(`\$\{([^${}]+)\}`)

func (c *conversion) header(body []byte) string {
	used := map[string]bool{}
	for _, reference := range variableReference.FindAllSubmatch(body, -1) {
		used[string(reference[1])] = true
	}
	var text strings.Builder
	text.WriteString("# Converted from Shovel and Federation definitions by wanbridge import.\n")
	text.WriteString("# The cut-over steps are in wanbridge's docs/migrating.md.\n")
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(c.variables)), func(name string) bool { return !used[name] })
	if len(names) > 0 {
		text.WriteString("#\n# Variables to set:\n")
	}
	for _, name := range names {
		text.WriteString(oneLine(fmt.Sprintf("#   %s: %s", name, c.variables[name])) + "\n")
	}
	return text.String() + "\n"
}
