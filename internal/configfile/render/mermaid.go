package render

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

var shapes = map[config.Kind]string{
	config.Exchange: `{{"%s"}}`, config.Queue: `["%s"]`, config.Stream: `[("%s")]`, config.SuperStream: `[("%s")]`,
}

// Mermaid draws each cluster as a box of its queues, exchanges and streams, and each link as an arrow,
// dotted if it moves on demand.
func Mermaid(links []config.Link) string {
	type object struct{ cluster, vhost, shape string }
	var (
		ids      = map[object]int{}
		clusters []string
		members  = map[string][]string{}
		arrows   strings.Builder
	)
	node := func(e config.Endpoint, name string) int {
		label := strings.ReplaceAll(string(e.Kind), "_", " ") + " " + name
		if e.VHost != e.Cluster.VHost {
			label += " in " + e.VHost
		}
		o := object{e.Cluster.Name, e.VHost, fmt.Sprintf(shapes[e.Kind], escape(label))}
		if _, known := ids[o]; !known {
			if members[o.cluster] == nil {
				clusters = append(clusters, o.cluster)
			}
			ids[o] = len(ids)
			members[o.cluster] = append(members[o.cluster], fmt.Sprintf("    n%d%s\n", ids[o], o.shape))
		}
		return ids[o]
	}
	for _, l := range links {
		from, to := l.From.Name, cmp.Or(l.To.Name, "(default)")
		if l.From.Pattern != "" {
			from = "matching " + l.From.Pattern
			to = cmp.Or(l.To.Name, from)
		}
		if l.To.KeepExchange {
			to = "(each message's own)"
		}
		arrow := "-->"
		if l.OnDemand {
			arrow = "-.->"
		}
		fmt.Fprintf(&arrows, "  n%d %s|\"%s\"| n%d\n", node(l.From.Endpoint, from), arrow, escape(l.ID), node(l.To.Endpoint, to))
	}
	var diagram strings.Builder
	diagram.WriteString("flowchart LR\n")
	for i, name := range clusters {
		fmt.Fprintf(&diagram, "  subgraph c%d[\"%s\"]\n%s  end\n", i, escape(name), strings.Join(members[name], ""))
	}
	return diagram.String() + arrows.String()
}

var special = regexp.MustCompile(`[^\pL\pN _.,/@()'^-]`)

// escape keeps a name from being read as Mermaid, Markdown or HTML.
func escape(text string) string {
	return special.ReplaceAllStringFunc(text, func(char string) string { return fmt.Sprintf("#%d;", []rune(char)[0]) })
}
