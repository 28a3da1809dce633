// Package yamldoc turns a YAML file into a tree of values that know their place, with aliases,
// merge keys and ${VAR} resolved, and collects the problems that readers of the tree find.
package yamldoc

import (
	"errors"
	"io"
	"slices"

	"gopkg.in/yaml.v3"
)

// Document is a parsed file.
type Document struct {
	// Root is nil if the file could not be read as YAML.
	Root *Value

	lookup func(string) (string, bool)
	notes  []note

	mistakes     int // among the notes
	variableText int // bytes that variables have added
}

// Parse reads data, taking variables from lookup. What is wrong with it is left in Problems.
func Parse(data []byte, lookup func(name string) (string, bool)) *Document {
	d := &Document{lookup: lookup}
	switch documents, ok := d.decode(data); {
	case !ok:
	case len(documents) == 0:
		d.Root = d.start()
	case len(documents) > 1:
		d.newValue(nil, documents[1]).Errorf("a second YAML document starts here; remove the --- above and merge the two")
	default:
		d.build(documents[0])
	}
	return d
}

// ParseAll reads another program's file, within the same limits. Root lists its documents, and ${ is plain text in them.
func ParseAll(data []byte) *Document {
	d := &Document{}
	if documents, ok := d.decode(data); ok {
		d.build(&yaml.Node{Kind: yaml.SequenceNode, Content: documents, Line: 1, Column: 1})
	}
	return d
}

func (d *Document) start() *Value { return &Value{doc: d, line: 1, column: 1} }

// decode returns the documents that are not empty.
func (d *Document) decode(data []byte) (documents []*yaml.Node, ok bool) {
	if len(data) > MaxBytes {
		d.start().Errorf("the file is larger than %d MiB; split it by site", MaxBytes>>20)
		return nil, false
	}
	text := asUTF8(data)
	if counted := skim(text); counted.longList > 0 {
		d.place(text, counted.longList-1).Errorf("this list has more than %d items; use wildcards, patterns or bindings: follow", maxItems)
		return nil, false
	} else if counted.values > MaxValues {
		d.start().Errorf("the file has more than %d keys and values; use patterns, defaults and bindings: follow, or split it by site", MaxValues)
		return nil, false
	}
	reader := &lineReader{data: data}
	for decoder := yaml.NewDecoder(reader); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return documents, true
		case err != nil:
			d.syntaxError(reader)
			return nil, false
		case next.Content[0].Tag != "!!null": // as after a stray ---
			documents = append(documents, next.Content[0])
		}
	}
}

func (d *Document) build(root *yaml.Node) {
	if excess := measure(root, map[*yaml.Node]expandedSize{}).excess(); excess != "" {
		d.start().Errorf("%s", excess)
		return
	}
	d.Root = d.newValue(nil, root)
	if d.Root.fill(root); d.variableText > maxText {
		d.Root = nil
		d.start().Errorf("with its variables filled in the file is larger than %d MiB; use fewer or shorter ones", maxText>>20)
	}
}

func (d *Document) newValue(parent *Value, n *yaml.Node) *Value {
	return &Value{doc: d, parent: parent, line: n.Line, column: n.Column}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

func (v *Value) fill(n *yaml.Node) {
	n = resolve(n)
	v.tag = n.ShortTag()
	if !slices.Contains(standardTags, v.tag) {
		v.Errorf("a value that starts with ! is a YAML tag; put it in quotes")
		v.unresolved = true
	}
	switch {
	case n.Kind == yaml.MappingNode:
		v.Kind = Mapping
		v.merge(n, map[string]bool{})
	case n.Kind == yaml.SequenceNode:
		v.Kind = List
		v.Children = make([]*Value, 0, len(n.Content))
		for i, item := range n.Content {
			child := v.doc.newValue(v, item)
			child.index = i
			child.fill(item)
			v.Children = append(v.Children, child)
		}
	case v.tag != "!!null":
		v.Kind, v.raw = Scalar, n.Value
		v.expand()
	}
}

// merge adds the entries of the mapping n whose keys are not taken: its own first, then those behind <<.
func (v *Value) merge(n *yaml.Node, taken map[string]bool) {
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolve(pair[0]), pair[1]
		child := v.doc.newValue(v, pair[0])
		child.Key = key.Value
		switch first, repeated := lines[key.Value]; {
		case key.Tag == "!!merge" && resolve(value).Kind == yaml.SequenceNode:
			merged = append(merged, resolve(value).Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case key.Kind != yaml.ScalarNode:
			v.Errorf("a key must be plain text; put a value that starts with { or [ in quotes")
		case n.Style == yaml.FlowStyle && value.Tag == "!!null" && value.Value == "":
			// The text is not shown: it may be the second half of a password.
			child.Key, child.parent, child.index = v.Key, v.parent, v.index
			child.Errorf("a key has no value; write a space after its colon, and put a value that holds a comma in quotes")
		case repeated:
			child.Errorf("already given on line %d; remove one of the two", first)
		case !taken[key.Value]:
			taken[key.Value], lines[key.Value] = true, child.line
			child.fill(value)
			v.Children = append(v.Children, child)
		}
	}
	for _, m := range merged {
		if resolve(m).Kind != yaml.MappingNode {
			v.doc.newValue(v.parent, m).Errorf("<< merges only mappings; give it an alias of one")
			continue
		}
		v.merge(resolve(m), taken)
	}
}
