package yamldoc

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

// Limits on a document. 10,000 links take about 2 MiB and 200,000 values, where a key counts as a value too.
const (
	MaxBytes    = 8 << 20
	MaxValues   = 500_000
	maxItems    = 100_000   // of one list, such as a link's bindings
	maxExpanded = 1_000_000 // values, with aliases written out
	maxText     = 64 << 20  // with aliases and variables written out
	maxDepth    = 32        // AMQP clients read tables no deeper
	maxMistakes = 20_000    // two in each of those links
)

// expandedSize is the size of a node with its aliases written out.
type expandedSize struct{ values, text, depth int }

// excess names the limit that the size is past, if any.
func (b expandedSize) excess() string {
	switch {
	case b.depth > maxDepth:
		return fmt.Sprintf("the file nests more than %d levels deep, or has aliases inside their own anchors; flatten it", maxDepth)
	case b.values > maxExpanded:
		return fmt.Sprintf("with its aliases written out the file has more than %d values; use defaults, and remove aliases that contain other aliases", maxExpanded)
	case b.text > maxText:
		return fmt.Sprintf("with its aliases written out the file is larger than %d MiB; use defaults, and remove aliases that contain other aliases", maxText>>20)
	}
	return ""
}

// measure visits each node once, so that an alias bomb is refused before anything is built.
func measure(n *yaml.Node, anchors map[*yaml.Node]expandedSize) expandedSize {
	if n.Kind == yaml.AliasNode {
		return anchors[n.Alias]
	}
	if n.Anchor != "" {
		anchors[n] = expandedSize{depth: maxDepth + 1} // so that an alias inside its own anchor is refused
	}
	total := expandedSize{values: 1 + strings.Count(n.Value, "${"), text: len(n.Value), depth: 1}
	for _, child := range n.Content {
		b := measure(child, anchors)
		total = expandedSize{total.values + b.values, total.text + b.text, max(total.depth, b.depth+1)}
		if total.excess() != "" {
			break
		}
	}
	if n.Anchor != "" {
		anchors[n] = total
	}
	return total
}

// Size returns about how many bytes the value takes once it is read. It may be called on nil.
func (v *Value) Size() int {
	const overhead = 32
	if v == nil {
		return 0
	}
	size := overhead + len(v.Key) + len(v.Text)
	for _, child := range v.Children {
		size += child.Size()
	}
	return size
}

// Hopeless reports whether the document has so many mistakes that no more are kept, and a reader may as well stop.
func (v *Value) Hopeless() bool { return v.doc.mistakes >= maxMistakes }
