package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
)

// Problem is something to tell the author of a document.
type Problem struct {
	Line, Column int
	Path         string
	Message      string // says what is wrong, then what to do
	Warning      bool
}

type severity uint8

const (
	warning severity = iota
	missing
	mistake
)

type note struct {
	at       *Value
	severity severity
	message  string
}

func (v *Value) note(s severity, format string, args []any) {
	if s == mistake {
		if v.Hopeless() {
			return
		}
		v.doc.mistakes++
	}
	v.doc.notes = append(v.doc.notes, note{v, s, fmt.Sprintf(format, args...)})
}

// Errorf reports a mistake in the value.
func (v *Value) Errorf(format string, args ...any) {
	for up := v; up != nil; up = up.parent {
		up.failed, up.invalid = true, up.invalid || !v.unresolved
	}
	if !v.unresolved {
		v.note(mistake, format, args)
	}
}

// Warnf reports a risk.
func (v *Value) Warnf(format string, args ...any) { v.note(warning, format, args) }

// Missingf reports that the value names a variable or file which this machine does not have.
// That is an error unless the value is marked as unneeded.
func (v *Value) Missingf(format string, args ...any) { v.note(missing, format, args) }

// MarkUnneeded says that the value and all within it are not needed on this machine. It may be called on nil.
func (v *Value) MarkUnneeded() {
	if v != nil {
		v.unneeded = true
	}
}

// Failed reports whether the value, or one within it, could not be used. It may be called on nil.
func (v *Value) Failed() bool { return v != nil && v.failed }

// Invalid is Failed, except where the only cause is an unset variable, which is no error if the value proves unneeded.
func (v *Value) Invalid() bool { return v != nil && v.invalid }

// Needed reports whether neither the value nor any that holds it is marked as unneeded.
func (v *Value) Needed() bool { return v == nil || !v.unneeded && v.parent.Needed() }

// Problems returns what has been reported, in the order of the file. A mistake in text that several
// values share through an alias is given once.
func (d *Document) Problems() (errs, warnings []Problem) {
	slices.SortStableFunc(d.notes, func(a, b note) int {
		return cmp.Or(a.at.line-b.at.line, a.at.column-b.at.column)
	})
	seen := map[Problem]bool{}
	for _, n := range d.notes {
		p := Problem{Line: n.at.line, Column: n.at.column, Message: n.message, Warning: n.severity == warning}
		if seen[p] || n.severity == missing && !n.at.Needed() {
			continue
		}
		seen[p] = true
		p.Path = n.at.Path()
		if p.Warning {
			warnings = append(warnings, p)
		} else {
			errs = append(errs, p)
		}
	}
	return errs, warnings
}
