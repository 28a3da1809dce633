package yamldoc

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Kind is the shape of a value.
type Kind uint8

// The kinds of value.
const (
	Null Kind = iota
	Scalar
	List
	Mapping
)

// Value is a node of a document.
type Value struct {
	Kind     Kind
	Key      string   // in a mapping
	Text     string   // of a scalar, with its variables filled in
	Children []*Value // of a list or mapping, in the file's order

	doc             *Document
	parent          *Value
	index           int // in a list
	line, column    int
	raw, tag        string
	parts           []Part // nil if the text has no variables
	unresolved      bool   // a variable or tag in it is unusable, so further errors about its text would mislead
	failed, invalid bool
	unneeded        bool
}

// Get returns the value of key in a mapping, or nil. It may be called on nil.
func (v *Value) Get(key string) *Value {
	if v == nil || v.Kind != Mapping {
		return nil
	}
	for _, child := range v.Children {
		if child.Key == key {
			return child
		}
	}
	return nil
}

// Nearest follows keys for as long as they exist, to find the best place for a message.
func (v *Value) Nearest(keys ...string) *Value {
	for _, key := range keys {
		child := v.Get(key)
		if child == nil {
			break
		}
		v = child
	}
	return v
}

// Line returns the line on which the value, or its key, starts.
func (v *Value) Line() int { return v.line }

// Tag returns the value's YAML type, such as !!int.
func (v *Value) Tag() string { return v.tag }

// Quoted returns a scalar for use in a message: as the file has it, so without any variable's value.
func (v *Value) Quoted() string { return Quote(v.raw) }

// Quote quotes text from a file for a message, unless it may be a URI with a password.
func Quote(text string) string {
	if strings.Contains(text, "@") || strings.Contains(text, "://") {
		return "(not shown)"
	}
	return fmt.Sprintf("%.80q", text)
}

var plainKey = regexp.MustCompile(`^[\pL\pN_-]{1,80}$`)

// Path names the value as in links[1].to.
func (v *Value) Path() string {
	switch {
	case v.parent == nil:
		return ""
	case v.parent.Kind == List:
		return v.parent.Path() + "[" + strconv.Itoa(v.index) + "]"
	case plainKey.MatchString(v.Key):
		return strings.TrimPrefix(v.parent.Path()+"."+v.Key, ".")
	}
	return strings.TrimPrefix(v.parent.Path()+"."+Quote(v.Key), ".")
}
