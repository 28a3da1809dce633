package main

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/wire"
)

// A target is a bound on one value of a workload's results.
type target struct {
	what    string
	atLeast bool // or at most
	bound   float64
	value   func(results) float64
}

func (t target) cells(r results) []string {
	value, relation, verdict := t.value(r), "≤", "**missed**"
	if t.atLeast {
		relation = "≥"
	}
	if value == t.bound || (value > t.bound) == t.atLeast {
		verdict = "met"
	}
	if math.IsNaN(value) {
		return []string{t.what, relation + " " + number(t.bound), "", "not measured"}
	}
	return []string{t.what, relation + " " + number(t.bound), number(value), verdict}
}

type outcome struct {
	workload
	results results
	skipped error // why it could not run here
}

// A report is the Markdown from which docs/performance.md takes its figures.
type report struct {
	version  wire.Version
	runs     int
	outcomes []outcome
}

func (r report) String() string {
	var targets [][]string
	for _, o := range r.outcomes {
		title := o.title
		for _, t := range o.targets {
			targets, title = append(targets, append([]string{title}, t.cells(o.results)...)), ""
		}
	}
	text := fmt.Sprintf("## Targets\n\nRabbitMQ %s, %s, %d cores. Runs behind each median: %d.\n\n%s\n## Figures\n",
		r.version, runtime.Version(), runtime.NumCPU(), r.runs,
		table([]string{"Workload", "Measure", "Target", "Result", "Verdict"}, targets))
	for _, o := range r.outcomes {
		text += fmt.Sprintf("\n### %s\n\n%s", o.title, o.table())
	}
	return text
}

// table has a row for each entry, and a column for each figure that any of them has.
func (o outcome) table() string {
	if o.skipped != nil {
		return fmt.Sprintf("Not run: %v\n", o.skipped)
	}
	present := figures{}
	for _, f := range o.results {
		maps.Copy(present, f)
	}
	columns := slices.Sorted(maps.Keys(present))
	heading := []string{"`" + o.name + "`"}
	for _, name := range columns {
		heading = append(heading, headings[name])
	}
	var rows [][]string
	for _, e := range o.entries {
		row := make([]string, len(heading))
		row[0] = e.label
		for i, name := range columns {
			if value, ok := o.results[e.label][name]; ok {
				row[i+1] = number(value)
			}
		}
		rows = append(rows, row)
	}
	return table(heading, rows)
}

func table(heading []string, rows [][]string) string {
	var text strings.Builder
	for _, row := range slices.Concat([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, rows) {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	return text.String()
}
