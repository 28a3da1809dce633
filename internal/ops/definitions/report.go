package definitions

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

var singular = map[config.DefinitionKind]string{
	config.VHosts: "vhost", config.Policies: "policy", config.Exchanges: "exchange", config.Queues: "queue", config.Bindings: "binding",
}

func (c *Change) String() string {
	if len(c.Notes) == 0 {
		return c.Object
	}
	return c.Object + ": " + strings.Join(c.Notes, "; ")
}

// With returns the changes that have one of the actions.
func (d *Diff) With(actions ...Action) []*Change {
	return filter(d.Changes, func(c *Change) bool { return slices.Contains(actions, c.Action) })
}

// Failed returns the changes that Apply did not make.
func (d *Diff) Failed() []*Change {
	return filter(d.Changes, func(c *Change) bool { return c.Err != nil })
}

// Tally counts changes by kind, as in "2 queues and 1 binding".
func Tally(changes []*Change) string {
	var parts []string
	for _, kind := range []config.DefinitionKind{config.VHosts, config.Policies, config.Exchanges, config.Queues, config.Bindings} {
		if n := len(filter(changes, func(c *Change) bool { return c.Kind == kind })); n > 0 {
			parts = append(parts, humanize.Comma(int64(n))+" "+english.PluralWord(n, singular[kind], string(kind)))
		}
	}
	return english.WordSeries(parts, "and")
}

// WriteDiff lists every change.
func (d *Diff) WriteDiff(out io.Writer) {
	for _, c := range d.Changes {
		writeLine(out, string(c.Action), c.String())
	}
	d.summarize(out, "to create", "to update")
}

// WriteApplied follows Apply. It only counts the queues, exchanges and bindings that were copied as they are, and the extra ones.
func (d *Diff) WriteApplied(out io.Writer) {
	for _, c := range d.Changes {
		switch {
		case errors.Is(c.Err, errNotTried), c.Action == Extra:
		case c.Err != nil:
			writeLine(out, "failed", c.Object+": "+fault.Explain(c.Err))
		case len(c.Notes) > 0 || c.Kind == config.Policies:
			writeLine(out, string(c.Action), c.String())
		}
	}
	d.summarize(out, "created", "updated")
}

func writeLine(out io.Writer, label, text string) {
	fmt.Fprintf(out, "%-7s %s\n", label, terminal.Printable(text))
}

func (d *Diff) summarize(out io.Writer, create, update string) {
	for _, warning := range d.Warnings {
		writeLine(out, "warning", warning)
	}
	var parts []string
	add := func(changes []*Change, what string) {
		if len(changes) > 0 {
			parts = append(parts, Tally(changes)+" "+what)
		}
	}
	succeeded := func(c *Change) bool { return c.Err == nil }
	add(filter(d.With(Create), succeeded), create)
	add(filter(d.With(Update), succeeded), update)
	if add(d.Failed(), "not copied"); parts == nil {
		parts = []string{"nothing to change"}
	}
	add(d.With(Hold), "held back until --discarding-policies")
	add(d.With(Drift), "with drift")
	add(d.With(Extra), "only at the destination")
	fmt.Fprintln(out, terminal.Printable(fmt.Sprintf("%s, from %s to %s: %s", d.Name, place(d.From), place(d.To), strings.Join(parts, "; "))))
}
