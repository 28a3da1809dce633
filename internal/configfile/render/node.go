// Package render writes links as the YAML that would load as them, and as a Mermaid diagram.
package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Unicode reserves these two for a program's own use, so no name holds them.
const variableOpen, variableClose = "\ufdd0", "\ufdd1"

// Variable returns text that is written as ${name}. Any other ${ is written escaped.
func Variable(name string) string { return variableOpen + name + variableClose }

var escapeVariables = strings.NewReplacer("${", "$${", variableOpen, "${", variableClose, "}")

// WithVariables returns text as the file spells it: each Variable as ${name}, and any other ${ escaped.
func WithVariables(text string) string { return escapeVariables.Replace(text) }

// Text returns a scalar that loads as text, whatever it looks like.
func Text(text string) *yaml.Node { return literal(WithVariables(text)) }

func literal(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if text == "" || text == "<<" || strings.ContainsAny(text, "#\n") {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// List returns a list on one line.
func List(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: items}
}

// Texts returns a list of texts, or a single one without brackets.
func Texts(texts []string) *yaml.Node {
	list := List()
	for _, text := range texts {
		list.Content = append(list.Content, Text(text))
	}
	if len(texts) == 1 {
		return list.Content[0]
	}
	return list
}

// Mapping is a YAML mapping that keeps its keys in the order in which they are set.
type Mapping struct{ *yaml.Node }

// Block returns a mapping with a line for each key.
func Block() Mapping { return Mapping{&yaml.Node{Kind: yaml.MappingNode}} }

// Inline returns a mapping on one line.
func Inline() Mapping { return Mapping{&yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}} }

// Set adds a key, unless its value is an empty mapping or list.
func (m Mapping) Set(key string, value *yaml.Node) {
	if value.Kind == yaml.ScalarNode || len(value.Content) > 0 {
		m.Content = append(m.Content, literal(key), value)
	}
}

// Write writes the mapping as a document.
func (m Mapping) Write(w io.Writer) error {
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(m.Node); err != nil {
		return err
	}
	return encoder.Close()
}

func plain(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func integer[T int | int64 | uint8 | uint64](n T) *yaml.Node {
	return plain(strconv.FormatInt(int64(n), 10))
}

// Bool returns true or false.
func Bool(b bool) *yaml.Node { return plain(strconv.FormatBool(b)) }

func word[T ~string](w T) *yaml.Node { return Text(string(w)) }

func instant(t time.Time) *yaml.Node { return Text(t.Format(time.RFC3339Nano)) }

func rate(f float64) *yaml.Node { return plain(strconv.FormatFloat(f, 'f', -1, 64)) }

type unit struct {
	name string
	size int64
}

// inUnits uses the first unit that divides n, and the last if none does.
func inUnits(n int64, units ...unit) *yaml.Node {
	for len(units) > 1 && (n == 0 || n%units[0].size != 0) {
		units = units[1:]
	}
	return plain(strconv.FormatFloat(float64(n)/float64(units[0].size), 'f', -1, 64) + units[0].name)
}

func size(n int64) *yaml.Node {
	return inUnits(n, unit{"GiB", 1 << 30}, unit{"GB", 1e9}, unit{"MiB", 1 << 20}, unit{"MB", 1e6}, unit{"KiB", 1 << 10}, unit{"", 1})
}

// Duration returns a span in its largest whole unit.
func Duration(d time.Duration) *yaml.Node {
	return inUnits(int64(d), unit{"d", int64(24 * time.Hour)}, unit{"h", int64(time.Hour)}, unit{"m", int64(time.Minute)},
		unit{"s", int64(time.Second)}, unit{"ms", int64(time.Millisecond)})
}

func table(t config.Table) *yaml.Node {
	m := Inline()
	for _, name := range slices.Sorted(maps.Keys(t)) {
		m.Content = append(m.Content, literal(name), tableValue(t[name]))
	}
	return m.Node
}

func tableValue(value any) *yaml.Node {
	switch value := value.(type) {
	case string:
		return Text(value)
	case bool:
		return Bool(value)
	case int64:
		return integer(value)
	case float64:
		n := rate(value)
		if !strings.Contains(n.Value, ".") {
			n.Value += ".0"
		}
		return n
	case config.Table:
		return table(value)
	case []any:
		list := List()
		for _, item := range value {
			list.Content = append(list.Content, tableValue(item))
		}
		return list
	case int, int8, int16, int32, uint8, uint16, uint32: // a Go program may write these
		return plain(fmt.Sprint(value))
	}
	return plain("null")
}
