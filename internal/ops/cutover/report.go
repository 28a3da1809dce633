package cutover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

// Kind is the sort of thing that is in the way.
type Kind string

// The kinds of finding.
const (
	Unseen      Kind = "unseen"
	Application Kind = "application"
	Shovel      Kind = "shovel"
	Federation  Kind = "federation"
	Link        Kind = "link" // it delivers into the cluster
	Queue       Kind = "queue"
	Buffer      Kind = "buffer"
	Parked      Kind = "parked"
	Stream      Kind = "stream"
	Offsets     Kind = "offsets"
	Definitions Kind = "definitions"
)

// kinds is the order of a report: first what adds messages, and then the messages.
var kinds = []Kind{Unseen, Application, Shovel, Federation, Link, Queue, Buffer, Parked, Stream, Offsets, Definitions}

// shownPerRemedy keeps ten thousand queues from pushing the other findings off the screen.
const shownPerRemedy = 20

// Finding is one thing that is in the way.
type Finding struct {
	Kind     Kind   `json:"kind"`
	VHost    string `json:"vhost,omitempty"`
	Name     string `json:"name,omitempty"` // of the queue, stream, connection, link or definitions
	User     string `json:"user,omitempty"`
	Host     string `json:"host,omitempty"`
	Messages int64  `json:"messages,omitempty"` // the unacked ones included
	Unacked  int64  `json:"unacked,omitempty"`
	Text     string `json:"text"`
	Remedy   string `json:"remedy"`
}

// Report is the answer.
type Report struct {
	Cluster  string    `json:"cluster"`
	VHost    string    `json:"vhost,omitempty"`
	Safe     bool      `json:"safe"`
	Findings []Finding `json:"findings"`
}

func (s *survey) add(f Finding) { s.findings = append(s.findings, f) }

// unseen makes a finding of an error, and reports whether there was one.
func (s *survey) unseen(vhost string, err error) bool {
	if err != nil {
		s.add(Finding{Kind: Unseen, VHost: vhost, Text: err.Error(), Remedy: cmp.Or(fault.Remedy(err), "Remove the cause, and check again.")})
	}
	return err != nil
}

func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

// List has a line for each finding, and the next step below each run of findings that share it.
func (r Report) List() string {
	var list strings.Builder
	for rest := r.Findings; len(rest) > 0; {
		first := rest[0]
		n := slices.IndexFunc(rest, func(f Finding) bool { return f.Kind != first.Kind || f.Remedy != first.Remedy })
		if n < 0 {
			n = len(rest)
		}
		for _, f := range rest[:min(n, shownPerRemedy)] {
			if f.VHost != "" && r.VHost == "" {
				f.Text = fmt.Sprintf("vhost %q: %s", f.VHost, f.Text)
			}
			fmt.Fprintf(&list, "%-12s %s\n", f.Kind, terminal.Printable(f.Text))
		}
		if n > shownPerRemedy {
			fmt.Fprintf(&list, "%-12s and %s more, which --json lists\n", first.Kind, humanize.Comma(int64(n-shownPerRemedy)))
		}
		fmt.Fprintf(&list, "%12s -> %s\n", "", terminal.Printable(first.Remedy))
		rest = rest[n:]
	}
	return list.String()
}

// Verdict is the answer in one line.
func (r Report) Verdict() string {
	subject := r.Cluster
	if r.VHost != "" {
		subject = fmt.Sprintf("vhost %q of %s", r.VHost, r.Cluster)
	}
	if r.Safe {
		return subject + " is safe to switch off. Users, permissions, operator policies and limits were not compared."
	}
	var messages int64
	byKind := map[Kind]int{}
	for _, f := range r.Findings {
		messages += f.Messages
		byKind[f.Kind]++
	}
	var parts []string
	for _, kind := range kinds {
		if byKind[kind] > 0 {
			parts = append(parts, fmt.Sprintf("%s: %d", kind, byKind[kind]))
		}
	}
	verdict := fmt.Sprintf("%s is not safe to switch off: %s (%s)", subject, count(int64(len(r.Findings)), "finding"), strings.Join(parts, ", "))
	if messages > 0 {
		verdict += ", " + count(messages, "message") + " left"
	}
	return verdict
}
