// Package terminal talks to an operator. Text from brokers and messages cannot act on the screen.
package terminal

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// Is reports whether a command's input or output is a terminal.
func Is(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Confirm asks a question. Anything but yes is no, and so is the end of ctx.
func Confirm(ctx context.Context, in io.Reader, out io.Writer, question string) bool {
	fmt.Fprint(out, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read from a terminal cannot be cancelled; it ends with the process
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// Printable quotes text that would move the cursor or break a table.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// Table writes rows in columns.
func Table(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// JSONLine writes a value as one line. JSON itself leaves some control characters unescaped.
func JSONLine(out io.Writer, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	line := make([]byte, 0, len(encoded)+1)
	for _, r := range string(encoded) {
		if strconv.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = out.Write(append(line, '\n'))
	return err
}

// InPlace makes a report replace the last one if out is a terminal. It is cut to the screen, or the
// worst links, which come first, would scroll away.
func InPlace(out io.Writer, report string) string {
	file, ok := out.(*os.File)
	if !ok {
		return report
	}
	_, height, err := term.GetSize(int(file.Fd()))
	if err != nil || height < 3 {
		return report
	}
	const clearScreen, noWrap, wrap = "\x1b[H\x1b[2J", "\x1b[?7l", "\x1b[?7h"
	if lines := slices.Collect(strings.Lines(report)); len(lines) >= height {
		report = fmt.Sprintf("%s%s%s(%d more lines)\n", noWrap, strings.Join(lines[:height-2], ""), wrap, len(lines)-height+2)
	}
	return clearScreen + report
}
