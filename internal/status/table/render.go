package table

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

type row struct {
	link    bridge.LinkStatus
	sidecar string
	fleet   *bridge.FleetLink // nil outside the fleet view
}

// Render lays out the links of all the sidecars, worst first, and then what is wrong and what to do.
func Render(answers []Answer) string {
	var rows []row
	var notes []string
	for _, answer := range answers {
		switch {
		case answer.Status == nil:
			notes = append(notes, answer.Address+": "+answer.Error)
			continue
		case answer.ConfigError != "":
			notes = append(notes, answer.Address+": the config file was refused\n"+answer.ConfigError)
		case len(answer.Links) == 0:
			notes = append(notes, answer.Address+": no link runs here")
		}
		for i, link := range answer.Links {
			r := row{link: link, sidecar: answer.Address}
			if answer.Fleet != nil {
				r.fleet = &answer.Fleet.Links[i]
			}
			rows = append(rows, r)
		}
		if answer.Fleet != nil {
			for _, notice := range answer.Fleet.Notices {
				notes = append(notes, answer.Address+": "+notice.Text)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return worstFirst(a.link, b.link) })

	several := len(answers) > 1
	table := [][]string{{"LINK", "FROM", "TO", "STATE", "LAG", "BACKLOG", "MSG/S", "WINDOW", "RTT", "PARKED", "HEALTH"}}
	if len(rows) > 0 && rows[0].fleet != nil {
		table[0] = append(table[0], "SITE", "REPLICA", "HEARD")
	}
	if several {
		table[0] = append(table[0], "SIDECAR")
	}
	for _, r := range rows {
		table = append(table, slices.Concat(r.cells(), r.fleetCells(), []string{r.sidecar})[:len(table[0])])
		notes = append(notes, r.notes(several)...)
	}
	var out strings.Builder
	if len(rows) > 0 {
		_ = terminal.Table(&out, table) // a Builder does not fail
	}
	for _, note := range notes {
		if out.Len() > 0 {
			out.WriteString("\n")
		}
		lines := strings.Split(strings.TrimSpace(note), "\n")
		for i, text := range lines {
			lines[i] = terminal.Printable(text)
		}
		out.WriteString(strings.Join(lines, "\n  ") + "\n")
	}
	return out.String()
}

func worstFirst(a, b bridge.LinkStatus) int {
	return cmp.Or(
		cmp.Compare(b.Severity, a.Severity),
		cmp.Compare(int(b.LagSeconds), int(a.LagSeconds)), // whole seconds, so that a watched table keeps still
		cmp.Compare(a.Name, b.Name),
	)
}

func (r row) cells() []string {
	figures := []string{"-", "-", "-", "-", "-"}
	if r.link.State != string(health.Standby) && r.link.State != string(health.Unheard) {
		figures = []string{
			atLeast(r.link.LagKnown, seconds(r.link.LagSeconds)), atLeast(r.link.BacklogKnown, humanize.Comma(int64(r.link.BacklogMessages))), rate(r.link.MessagesPerSecond),
			humanize.Comma(int64(r.link.WindowMessages)), seconds(r.link.RTTSeconds),
		}
	}
	return slices.Concat([]string{r.link.Name, place(r.link.From), place(r.link.To), r.link.State}, figures, []string{humanize.Comma(int64(r.link.ParkedDepth)), r.link.Health})
}

func (r row) fleetCells() []string {
	switch {
	case r.fleet == nil:
		return nil
	case r.fleet.ReportedAt.IsZero():
		return []string{r.fleet.Site, "-", "never"}
	case r.fleet.Own:
		return []string{r.fleet.Site, r.fleet.Host, "here"}
	}
	return []string{r.fleet.Site, r.fleet.Host, fmt.Sprintf("%.0fs ago", r.fleet.ReportAgeSeconds)}
}

func (r row) notes(several bool) []string {
	name := r.link.Name
	if several {
		name += " at " + r.sidecar
	}
	var notes []string
	if r.fleet != nil && r.fleet.Unexpected {
		notes = append(notes, fmt.Sprintf("%s is reported from %s, where this sidecar's file has no such link", name, r.fleet.Site))
	}
	if routine := r.link.State == string(health.Standby) && r.link.Health != string(health.Unknown); !routine && cmp.Or(r.link.Reason, r.link.Remedy) != "" && !r.repeatsAttention(r.link.Reason) {
		notes = append(notes, fmt.Sprintf("%s is %s: %s\n%s", name, r.link.State, r.link.Reason, r.link.Remedy))
	}
	if limit := r.link.LimitedBy; limit.Reason != "" {
		notes = append(notes, fmt.Sprintf("%s is limited by %s: %s\n%s", name, limit.Cause, limit.Reason, limit.Remedy))
	}
	if r.link.AwaitingDemand > 0 {
		notes = append(notes, fmt.Sprintf("%s has %s waiting for demand", name, humanize.Comma(int64(r.link.AwaitingDemand))))
	}
	for _, a := range r.link.Attention {
		if !a.Time.IsZero() {
			a.Cause += " at " + a.Time.Format(time.RFC3339)
		}
		notes = append(notes, fmt.Sprintf("%s needs attention (%s): %s\n%s", name, a.Cause, a.Reason, a.Remedy))
	}
	for _, notice := range r.link.Notices {
		if !r.repeatsAttention(notice.Text) {
			notes = append(notes, fmt.Sprintf("%s, %s: %s", name, notice.Time.Format(time.RFC3339), notice.Text))
		}
	}
	var drops []string
	for _, reason := range slices.Sorted(maps.Keys(r.link.DroppedMessages)) {
		if n := r.link.DroppedMessages[reason]; n > 0 {
			drops = append(drops, humanize.Comma(n)+" as "+reason)
		}
	}
	if drops != nil {
		notes = append(notes, name+" has dropped "+strings.Join(drops, ", "))
	}
	return notes
}

// repeatsAttention reports whether a text only repeats one of the link's reasons for attention.
func (r row) repeatsAttention(text string) bool {
	return slices.ContainsFunc(r.link.Attention, func(a bridge.Attention) bool { return strings.HasSuffix(text, a.Reason) })
}

// atLeast marks a figure that is only the last one known.
func atLeast(known bool, figure string) string {
	if known {
		return figure
	}
	return ">=" + figure
}

func place(p bridge.Place) string { return p.Cluster + ":" + p.Name }

func seconds(s float64) string {
	d := time.Duration(s * float64(time.Second))
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}

// rate keeps a decimal where rounding would make a slow link look idle.
func rate(perSecond float64) string {
	if perSecond < 10 {
		return humanize.FtoaWithDigits(perSecond, 1)
	}
	return humanize.Comma(int64(perSecond))
}
