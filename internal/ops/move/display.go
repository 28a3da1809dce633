package move

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

const (
	barWidth   = 24
	barPeriod  = 100 * time.Millisecond
	linePeriod = 2 * time.Second

	// A line that wrapped could not be redrawn.
	redraw = "\r\x1b[K\x1b[?7l%s\x1b[?7h"
)

// Display shows progress: as a bar that is redrawn, or else as a line now and then.
type Display struct {
	Out io.Writer
	Bar bool

	shownAt time.Time
}

// Show shows the progress, unless it has just done so.
func (d *Display) Show(now time.Time, p Progress) {
	switch since := now.Sub(d.shownAt); {
	case d.Bar && since >= barPeriod:
		filled := barWidth * p.Moved / p.Total
		fmt.Fprintf(d.Out, redraw, "["+strings.Repeat("#", filled)+strings.Repeat("-", barWidth-filled)+"] "+p.String())
	case !d.Bar && since >= linePeriod:
		fmt.Fprintln(d.Out, p)
	default:
		return
	}
	d.shownAt = now
}

// Clear makes way for the result.
func (d *Display) Clear() {
	if d.Bar {
		fmt.Fprintf(d.Out, redraw, "")
	}
}

func (p Progress) String() string {
	text := fmt.Sprintf("%d%% %s/%s", 100*p.Moved/p.Total, humanize.Comma(int64(p.Moved)), humanize.Comma(int64(p.Total)))
	if p.Total == uncounted {
		text, p.PerSecond = humanize.Comma(int64(p.Moved))+" so far", 0
	}
	switch {
	case p.Trouble != "":
		text += ", " + terminal.Printable(p.Trouble)
	case p.PerSecond > 0:
		left := time.Duration(float64(p.Total-p.Moved) / p.PerSecond * float64(time.Second))
		text += fmt.Sprintf(", %s/s, %v left", humanize.Comma(int64(p.PerSecond+0.5)), left.Round(time.Second))
	}
	return text
}

// Summarize writes what a move of this job did.
func (j Job) Summarize(out io.Writer, r Result, took time.Duration, succeeded bool) {
	if succeeded || r.Total > 0 {
		fmt.Fprintf(out, "moved %s of %s (%s) from %s to %s in %v\n", humanize.Comma(int64(r.Moved)), english.Plural(r.Total, "message", ""),
			humanize.IBytes(uint64(r.Bytes)), describe(j.From.Endpoint, nil), describe(j.To.Endpoint, j.To.RoutingKey), took.Round(100*time.Millisecond))
	}
	if r.Expired > 0 {
		fmt.Fprintf(out, "%s expired on the way, for the source to discard or dead-letter\n", english.Plural(r.Expired, "message", ""))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(out, terminal.Printable(note))
	}
	if succeeded && r.Moved+r.Expired < max(r.Total, j.Count) {
		fmt.Fprintln(out, "the queue had no more")
	}
}

func describe(e config.Endpoint, key *string) string {
	object := fmt.Sprintf("%s %q", e.Kind, e.Name)
	if key != nil {
		object += fmt.Sprintf(" with key %q", *key)
	}
	if e.Kind == config.AMQP10Address {
		return object + " at " + e.Cluster.Name
	}
	return fmt.Sprintf("%s at %s (vhost %q)", object, e.Cluster.Name, e.Cluster.VHost)
}
