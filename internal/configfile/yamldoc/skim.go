package yamldoc

import "strings"

// skimmer goes over a file's punctuation and builds nothing. The parser takes a hundred times a dense file's
// size in memory and cannot be told to stop, so the values are counted before it runs.
//
// It takes a value of several lines for YAML, and so may count a few too many.
type skimmer struct {
	values     int
	brackets   []list // those that are open
	dashes     []list // the lists without brackets that are open
	longList   int    // the offset just after the start of a list with too many items; 0 if there is none
	openQuotes []int  // offsets of the quotes that their own line does not close
}

// list is a list, or a mapping in braces.
type list struct {
	offset, column, items int
	braces                bool
}

func (s *skimmer) pastLimit() bool { return s.values > MaxValues || s.longList > 0 }

// skim stops once it is past a limit.
func skim(text string) (s skimmer) {
	s.values = strings.Count(text, "${")
	for offset := 0; offset < len(text) && !s.pastLimit(); {
		line := text[offset:]
		if end := strings.IndexAny(line, "\r\n"); end >= 0 {
			line = line[:end]
		}
		s.line(line, offset)
		offset += len(line) + 1
	}
	return s
}

// blankAt takes what lies beyond either end of a line for blank.
func blankAt(line string, i int) bool {
	return i < 0 || i >= len(line) || line[i] == ' ' || line[i] == '\t'
}

func (s *skimmer) line(line string, offset int) {
	if strings.HasPrefix(line, "---") && blankAt(line, len("---")) {
		s.values++
		line, offset = line[len("---"):], offset+len("---")
	}
	if content := strings.TrimLeft(line, " "); !isBlank(content) && content[0] != '-' {
		s.closeLists(len(line) - len(content))
	}
	inText, unclosed := false, false // within a value that has no quotes; after a quote that stays open
	for i := 0; i < len(line) && !s.pastLimit(); i++ {
		switch c := line[i]; {
		case blankAt(line, i):
		case c == '#' && blankAt(line, i-1):
			return
		case s.punctuation(line, i, offset, inText):
			inText = false
		case inText:
		case c == '-' && blankAt(line, i+1):
			s.countDash(offset+i, i)
		case c == '&' || c == '!': // an anchor or a tag, before the value
			for !blankAt(line, i+1) && !strings.ContainsRune(",[]{}", rune(line[i+1])) {
				i++
			}
		case (c == '"' || c == '\'') && !unclosed:
			if end := closingQuote(line, i); end >= 0 {
				i = end
			} else {
				s.openQuotes, unclosed = append(s.openQuotes, offset+i), true
			}
		default:
			inText = true
		}
	}
}

// punctuation counts line[i] and reports true if it separates keys or items, or opens or closes brackets.
func (s *skimmer) punctuation(line string, i, offset int, inText bool) bool {
	switch c, flow := line[i], len(s.brackets) > 0; {
	case c == ':' && (blankAt(line, i+1) || flow && !inText), c == '?' && !inText:
		if !flow || !s.brackets[len(s.brackets)-1].braces {
			s.values += 2 // a key and its value
		}
	case flow && (c == ']' || c == '}'):
		s.brackets = s.brackets[:len(s.brackets)-1]
	case flow && c == ',':
		s.countItem(s.brackets)
	case (c == '[' || c == '{') && (flow || !inText):
		s.brackets = s.brackets[:min(len(s.brackets), maxDepth)] // a deeper file is refused anyway
		s.brackets = append(s.brackets, list{offset: offset + i, braces: c == '{'})
		s.countItem(s.brackets)
	default:
		return false
	}
	return true
}

// countItem counts an item of the innermost list.
func (s *skimmer) countItem(open []list) {
	l := &open[len(open)-1]
	if s.values++; l.braces {
		s.values++
	}
	if l.items++; l.items > maxItems {
		s.longList = l.offset + 1
	}
}

// countDash counts the item that a dash starts. The list goes on until a dash or a key stands further left.
func (s *skimmer) countDash(offset, column int) {
	if s.closeLists(column + 1); len(s.dashes) == 0 || s.dashes[len(s.dashes)-1].column < column {
		s.dashes = append(s.dashes, list{offset: offset, column: column})
	}
	s.countItem(s.dashes)
}

func (s *skimmer) closeLists(fromColumn int) {
	for len(s.dashes) > 0 && s.dashes[len(s.dashes)-1].column >= fromColumn {
		s.dashes = s.dashes[:len(s.dashes)-1]
	}
}

// closingQuote returns where the quote at text[open] is closed, or -1.
func closingQuote(text string, open int) int {
	for i, quote := open+1, text[open]; i < len(text); i++ {
		switch {
		case quote == '"' && text[i] == '\\', quote == '\'' && strings.HasPrefix(text[i:], "''"):
			i++
		case text[i] == quote:
			return i
		}
	}
	return -1
}
