package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Problem is an error or a warning about a place in a file. It never holds a password.
type Problem struct {
	File         string
	Line, Column int
	Key          string // such as links[1].to; empty if the problem is the whole file's
	Message      string // what is wrong, then what to do
	Warning      bool   // the file can be used in spite of it
}

// String formats the problem as file:line:col: key: message.
func (p Problem) String() string {
	text := p.Message
	if p.Key != "" {
		text = p.Key + ": " + text
	}
	if p.Warning {
		text = "warning: " + text
	}
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, text)
}

// Problems is the error for a file that cannot be used. It lists all that is wrong, in the file's order.
type Problems []Problem

// Error gives each of the first hundred problems on its own line, and counts the rest.
func (ps Problems) Error() string {
	const maxShown = 100
	var lines []string
	for _, p := range ps[:min(len(ps), maxShown)] {
		lines = append(lines, p.String())
	}
	if len(ps) > maxShown {
		lines = append(lines, fmt.Sprintf("%s: and at least %d more", ps[0].File, len(ps)-maxShown))
	}
	return strings.Join(lines, "\n")
}

func problemsIn(file string, found []yamldoc.Problem) (ps Problems) {
	for _, p := range found {
		ps = append(ps, Problem{file, p.Line, p.Column, p.Path, p.Message, p.Warning})
	}
	return ps
}

// abbreviate lists the first few names, so that messages stay short however large the file.
func abbreviate(names []string) string {
	const maxListed = 8
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}
