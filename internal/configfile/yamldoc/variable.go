package yamldoc

import (
	"regexp"
	"strings"
)

// Part is a stretch of a scalar's text.
type Part struct {
	Text     string
	Variable bool // it came from a variable
}

// Parts returns a scalar's text, split where variables begin and end.
func (v *Value) Parts() []Part {
	if v.parts == nil {
		return []Part{{Text: v.Text}}
	}
	return v.parts
}

// Resolved reports whether every variable in the text has been filled in.
func (v *Value) Resolved() bool { return !v.unresolved }

// An escaped opening, a variable with its optional default, or an opening that is neither.
var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(:-[^{}]*)?\}|\$\{`)

// expand fills in the variables of a scalar. It runs after parsing, so a value is never read as YAML.
func (v *Value) expand() {
	v.Text = v.raw
	if v.doc.lookup == nil || !strings.Contains(v.raw, "${") {
		return
	}
	done := 0
	for _, at := range reference.FindAllStringSubmatchIndex(v.raw, -1) {
		v.parts = append(v.parts, Part{Text: v.raw[done:at[0]]}, v.substitute(v.raw[at[0]:at[1]]))
		done = at[1]
	}
	v.parts = append(v.parts, Part{Text: v.raw[done:]})
	var text strings.Builder
	for _, part := range v.parts {
		text.WriteString(part.Text)
	}
	v.Text = text.String()
}

func (v *Value) substitute(ref string) Part {
	switch ref {
	case "$${":
		return Part{Text: "${"}
	case "${":
		v.Errorf("${ starts no variable; write ${NAME} or ${NAME:-default}, or $${ for the text itself")
		v.unresolved = true
		return Part{Text: ref}
	}
	name, fallback, optional := strings.Cut(ref[len("${"):len(ref)-len("}")], ":-")
	value, set := v.doc.lookup(name)
	switch {
	case optional && value == "":
		value = fallback
	case !set:
		v.Missingf("the variable %s is not set; set it, or give a default as ${%[1]s:-value}", name)
		v.unresolved, value = true, ref
	}
	if v.doc.variableText += len(value); v.doc.variableText > maxText {
		value = "" // Parse refuses the file
	}
	return Part{Text: value, Variable: true}
}
