package yamldoc

import (
	"slices"
	"strings"
)

// excerpt returns the lines around one line of text, below those that open the blocks in which they stand,
// so that they read as they do in the whole. Numbers has each line's number in text, or 0 for such an opening.
func excerpt(text string, around int) (part string, numbers []int) {
	const above, below = 100, 20
	var lines []string
	number := 0
	for line := range strings.Lines(text) {
		if number++; number > around+below {
			break
		}
		if number < around-above {
			if isBlank(line) {
				continue
			}
			for len(lines) > 0 && indentation(lines[len(lines)-1]) >= indentation(line) {
				lines = lines[:len(lines)-1]
			}
		} else {
			numbers = append(numbers, number)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, ""), slices.Concat(make([]int, len(lines)-len(numbers)), numbers)
}

// indentation is in half columns, since a list may stand in the column of the key that holds it.
func indentation(line string) int {
	content := strings.TrimLeft(line, " ")
	halves := 2 * (len(line) - len(content))
	if strings.HasPrefix(content, "-") {
		halves++
	}
	return halves
}

func isBlank(line string) bool {
	content := strings.TrimSpace(line)
	return content == "" || content[0] == '#'
}

// runawayQuote returns the offset of a quote that is still open on the lines where the parser stopped, or -1.
// Such a quote swallows all up to the next one, so the parser stops far from the mistake.
func runawayQuote(text string, stop int) int {
	const linesAhead = 2 // that the parser may have read
	open := skim(text[:stop]).openQuotes
	for _, at := range slices.Backward(open[max(0, len(open)-linesAhead-1):]) {
		end := closingQuote(text, at)
		if end < 0 || end < stop && strings.Count(text[end:stop], "\n") <= linesAhead && strings.TrimLeft(text[end+1:min(end+2, len(text))], " \n,]}") != "" {
			return at
		}
	}
	return -1
}
