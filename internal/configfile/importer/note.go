package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/render"
)

// Note is something that the user must know about the conversion.
type Note struct {
	Kind    NoteKind
	Subject string
	Text    string
	More    int // how many like it are left out

	format string // of Text; the same for notes that are alike
}

// NoteKind says how much a note matters.
type NoteKind string

// The kinds of note, in the order in which they are listed.
const (
	NotConverted NoteKind = "not converted"
	ToDo         NoteKind = "to do"
	Changed      NoteKind = "changed"
)

var noteOrder = []NoteKind{NotConverted, ToDo, Changed}

func (n Note) String() string {
	return oneLine(render.WithVariables(fmt.Sprintf("%s: %s: %s", n.Kind, n.Subject, n.counted())))
}

func (n Note) counted() string {
	if n.More == 0 {
		return n.Text
	}
	return fmt.Sprintf("%s (and %d more like it, which --all-notes lists)", n.Text, n.More)
}

// subject is a shovel, upstream, policy or cluster, with the notes about it.
type subject struct {
	c        *conversion
	name     string
	notes    []Note
	spelling *strings.Replacer // from the keys of an export to those of its own format, if they differ
}

func (c *conversion) subject(v *vhost, kind, name string) *subject {
	return &subject{c: c, name: fmt.Sprintf("%s %q in vhost %q of %s", kind, name, v.name, v.exporter.name)}
}

func (c *conversion) note(kind NoteKind, subject, format string, args ...any) {
	c.keep(Note{Kind: kind, Subject: subject, Text: fmt.Sprintf(format, args...), format: format})
}

func (s *subject) note(kind NoteKind, format string, args ...any) {
	n := Note{Kind: kind, Subject: s.name, Text: fmt.Sprintf(format, args...), format: format}
	if s.spelling != nil {
		n.Text = s.spelling.Replace(n.Text)
	}
	if s.c.keep(n) {
		s.notes = append(s.notes, n)
	}
}

func (c *conversion) keep(n Note) (fresh bool) {
	if fresh = !c.noted[n]; fresh {
		c.noted[n], c.notes = true, append(c.notes, n)
		c.spend(noteSteps)
	}
	return fresh
}

// mostAlike is how many like things are still listed one by one.
const mostAlike = 5

// summary returns notes by their kind, with one note and a count in place of many that are alike. Notes that share
// a format are alike, but a few different texts stay apart, so that a common problem does not hide a rare one.
func (c *conversion) summary(notes []Note) (summary []Note) {
	sameText := func(n Note) Note { return Note{Kind: n.Kind, Text: n.Text, format: n.format} }
	sameFormat := func(n Note) Note { return Note{Kind: n.Kind, format: n.format} }
	counts, texts, places := map[Note]int{}, map[Note]int{}, map[Note]int{}
	for _, n := range notes {
		if counts[sameText(n)]++; counts[sameText(n)] == 1 {
			texts[sameFormat(n)]++
		}
	}
	for _, n := range notes {
		group, many := sameText(n), counts[sameText(n)] > mostAlike
		if texts[sameFormat(n)] > mostAlike {
			group, many = sameFormat(n), true
		}
		if i, seen := places[group]; seen && many && !c.allNotes {
			summary[i].More++
		} else {
			places[group], summary = len(summary), append(summary, n)
		}
	}
	slices.SortStableFunc(summary, func(a, b Note) int { return slices.Index(noteOrder, a.Kind) - slices.Index(noteOrder, b.Kind) })
	return summary
}

// listSome joins the first few items, and counts the rest.
func listSome(items []string) string {
	if len(items) <= mostAlike {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:mostAlike], ", "), len(items)-mostAlike)
}
