// Package form describes what a YAML value may look like and where it is to be stored, much as the
// flag package does for arguments. One description both reads a document and yields its JSON Schema,
// so the two cannot drift apart.
package form

import (
	"slices"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Form is a description of a value, bound to a variable.
type Form struct {
	// Read stores the value, or reports on it what is wrong and leaves the variable alone.
	Read   func(*yamldoc.Value)
	Schema func() *jsonschema.Schema
}

// Then returns a form that also calls next with each value that was read without a mistake.
func (f Form) Then(next func(*yamldoc.Value)) Form {
	return Form{Schema: f.Schema, Read: func(v *yamldoc.Value) {
		if f.Read(v); !v.Failed() {
			next(v)
		}
	}}
}

// Optional reads a value into a new variable, so that nil means that none was given.
func Optional[T any](to **T, of func(*T) Form) Form {
	value := new(T)
	return of(value).Then(func(*yamldoc.Value) { *to = value })
}

// SchemaOnly has the schema of f, but leaves the value unread, for a caller that must read others first.
func SchemaOnly(f func() Form) Form {
	return Form{Read: func(*yamldoc.Value) {}, Schema: func() *jsonschema.Schema { return f().Schema() }}
}

// Either reads a value by special if it passes the test, and by general otherwise.
func Either(test func(*yamldoc.Value) bool, special, general Form) Form {
	return Form{
		Schema: func() *jsonschema.Schema { return anyOf(special.Schema(), general.Schema()) },
		Read: func(v *yamldoc.Value) {
			if test(v) {
				special.Read(v)
			} else {
				general.Read(v)
			}
		},
	}
}

// IsMapping is a test for Either.
func IsMapping(v *yamldoc.Value) bool { return v.Kind == yamldoc.Mapping }

// Word accepts one word, calling chosen, beside whatever general accepts.
func Word(word string, chosen func(), general Form) Form {
	return Either(func(v *yamldoc.Value) bool { return v.Text == word }, Form{
		Read:   func(*yamldoc.Value) { chosen() },
		Schema: func() *jsonschema.Schema { return &jsonschema.Schema{Const: word} },
	}, general)
}

// List reads a list, and stores the items that have no mistake.
func List[T any](to *[]T, item func(*T) Form) Form {
	return Form{
		Schema: func() *jsonschema.Schema { return &jsonschema.Schema{Type: "array", Items: item(new(T)).Schema()} },
		Read: func(v *yamldoc.Value) {
			if v.Kind != yamldoc.List && v.Kind != yamldoc.Null {
				v.Errorf("expected a list; start each item with a dash, or write [first, second]")
				return
			}
			*to = nil
			for _, child := range v.Children {
				var value T
				if item(&value).Read(child); !child.Failed() {
					*to = append(*to, value)
				}
			}
		},
	}
}

// OneOrMore reads a list that is not empty, or a single item without brackets.
func OneOrMore[T any](to *[]T, item func(*T) Form) Form {
	var single T
	list := List(to, item).Then(func(v *yamldoc.Value) {
		if len(v.Children) == 0 {
			v.Errorf("the list is empty; give at least one item")
		}
	})
	return Either(func(v *yamldoc.Value) bool { return v.Kind == yamldoc.List },
		list.WithSchema(func(s *jsonschema.Schema) { s.MinItems = new(uint64(1)) }),
		item(&single).Then(func(*yamldoc.Value) { *to = []T{single} }))
}

// WithSchema returns a form whose schema is edited, to state a rule that the caller enforces.
func (f Form) WithSchema(edit func(*jsonschema.Schema)) Form {
	return Form{Read: f.Read, Schema: func() *jsonschema.Schema {
		s := f.Schema()
		edit(s)
		return s
	}}
}

// Named reads a mapping whose keys are names that the author chose.
func Named(entry func(name string) Form) Form {
	return Form{
		Schema: func() *jsonschema.Schema {
			return &jsonschema.Schema{Type: "object", AdditionalProperties: entry("").Schema()}
		},
		Read: func(v *yamldoc.Value) {
			if !expectMapping(v, "each name, a colon and its value") {
				return
			}
			for _, child := range v.Children {
				entry(child.Key).Read(child)
			}
		},
	}
}

// Field is a key of a mapping.
type Field struct {
	Name     string
	Form     Form
	doc      string
	required bool
}

// Key describes a key; doc is what an editor shows for it.
func Key(name string, f Form, doc string) Field { return Field{Name: name, Form: f, doc: doc} }

// Required marks a key that must be given.
func (f Field) Required() Field {
	f.required = true
	return f
}

// Fields are the keys of a mapping.
type Fields []Field

// Mapping reads the given keys and refuses any other. For a key that people bring from elsewhere,
// advice holds what to write instead, under its name in lower case with underscores.
func Mapping(fields Fields, advice map[string]string) Form {
	return Form{Schema: fields.schema, Read: func(v *yamldoc.Value) {
		if !expectMapping(v, "keys such as "+fields[0].Name) {
			return
		}
		misspelt := false
		var known []*yamldoc.Value
		for _, child := range v.Children {
			if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == child.Key }); i >= 0 {
				fields[i].Form.Read(child)
				known = append(known, child)
			} else if misspelt = true; !v.Hopeless() || !v.Invalid() {
				child.Errorf("unknown key; %s", fields.suggest(child.Key, advice))
			}
		}
		v.Children = known // so that no later lookup has to pass a flood of unknown keys
		for _, f := range fields {
			if f.required && !misspelt && v.Get(f.Name) == nil {
				v.Errorf("%s is missing; add it: %s", f.Name, strings.ToLower(f.doc[:1])+strings.TrimSuffix(f.doc[1:], "."))
			}
		}
	}}
}

func expectMapping(v *yamldoc.Value, content string) bool {
	ok := v.Kind == yamldoc.Mapping || v.Kind == yamldoc.Null
	if !ok && strings.Contains(v.Text, ":\u00a0") {
		v.Errorf("a colon is followed by a no-break space, as in text from a web page; type a plain space")
	} else if !ok {
		v.Errorf("expected a mapping; write %s, indented or inside { }", content)
	}
	return ok
}

func (fields Fields) suggest(key string, advice map[string]string) string {
	if text, ok := advice[strings.ToLower(strings.ReplaceAll(key, "-", "_"))]; ok {
		return text
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	if name := Closest(key, names); name != "" {
		return "write " + name
	}
	return "the keys here are " + strings.Join(names, ", ")
}

func (fields Fields) schema() *jsonschema.Schema {
	s := &jsonschema.Schema{Properties: jsonschema.NewProperties(), AdditionalProperties: jsonschema.FalseSchema}
	for _, f := range fields {
		property := f.Form.Schema()
		property.Description = f.doc
		s.Properties.Set(f.Name, property)
		if f.required {
			s.Required = append(s.Required, f.Name)
		}
	}
	if s.Type = "object"; s.Required == nil { // then it may be left empty
		s.Type, s.Extras = "", map[string]any{"type": []string{"object", "null"}}
	}
	return s
}

func anyOf(choices ...*jsonschema.Schema) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	for _, choice := range choices {
		if choice.AnyOf != nil {
			s.AnyOf = append(s.AnyOf, choice.AnyOf...)
		} else {
			s.AnyOf = append(s.AnyOf, choice)
		}
	}
	return s
}
