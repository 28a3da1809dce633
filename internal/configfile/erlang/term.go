// Package erlang reads the text of an Erlang term, as in RabbitMQ's advanced.config. It evaluates nothing.
package erlang

// Kind is the type of a term.
type Kind uint8

// The kinds of term. The zero Term has none of them.
const (
	Atom Kind = iota + 1
	Number
	String
	Binary
	List
	Tuple
	Map        // its Items are keys and values in turn
	Expression // such as 60 * 1000 or os:getenv("X"), which RabbitMQ evaluates
)

// Term is a value with the line on which it starts.
type Term struct {
	Kind  Kind
	Line  int
	Text  string // of an atom or a string; a binary's bytes; a number in decimal, as JSON would have it
	Items []Term
}

// Property returns an item of a property list: {key, Value}, or a bare key, which stands for {key, true}.
func (t Term) Property() (key string, value Term, ok bool) {
	switch {
	case t.Kind == Atom:
		return t.Text, Term{Kind: Atom, Line: t.Line, Text: "true"}, true
	case t.Kind == Tuple && len(t.Items) == 2 && t.Items[0].Kind == Atom:
		return t.Items[0].Text, t.Items[1], true
	}
	return "", Term{}, false
}

// Get returns the first value of a key in a property list, or the zero Term.
func (t Term) Get(key string) Term {
	for _, item := range t.Items {
		if k, value, ok := item.Property(); ok && k == key {
			return value
		}
	}
	return Term{}
}

// Find returns the first term of a kind within t, which may be t itself, or the zero Term.
func (t Term) Find(kind Kind) Term {
	if t.Kind == kind {
		return t
	}
	for _, item := range t.Items {
		if found := item.Find(kind); found.Exists() {
			return found
		}
	}
	return Term{}
}

// Exists reports whether the term is other than the zero Term.
func (t Term) Exists() bool { return t.Kind != 0 }

// IsTrue reports whether the term is the atom true.
func (t Term) IsTrue() bool { return t.Kind == Atom && t.Text == "true" }
