package yamldoc

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	goccy "github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// yaml.v3 reports a syntax error as text alone, often with the line on which the enclosing block began,
// and may quote a password in it. So that text is never used, and goccy/go-yaml is asked for the place.
//
// goccy's time and memory can grow as tokens times bytes, so it is shown only the lines around the one at which
// yaml.v3 stopped reading, and only within these bounds. Past them, that line is the place.
const (
	maxLocatedBytes = 64 << 10
	maxLocatedCost  = 64 << 20 // tokens times bytes
)

// lineReader gives a parser one line at a time, so that read shows how far the parser has come.
type lineReader struct {
	data []byte
	read int
}

func (r *lineReader) Read(p []byte) (int, error) {
	next := r.data[r.read:min(len(r.data), r.read+len(p))]
	if len(next) == 0 {
		return 0, io.EOF
	}
	if end := bytes.IndexByte(next, '\n'); end >= 0 {
		next = next[:end+1]
	}
	r.read += copy(p, next)
	return len(next), nil
}

// commonMistakes are looked for on the line of a syntax error and just above it. Each pattern's group is the place to show.
var commonMistakes = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("^(```)"), "remove the lines of ``` around it, which are Markdown"},
	{regexp.MustCompile(`^ *(\t)\s*[^\s#"{}\]]`), "indent with spaces, not tabs"}, // JSON may be indented with them
	{regexp.MustCompile(`^(?:[ -]*|[^#]*?:)(\x{a0})`), "this is a no-break space, as in text from a web page; type a plain space"},
	{regexp.MustCompile(`^[^#]*?[\[{,](?:[^"',\[{]*[^"',\[{$])?(\$\{)`), "inside { } or [ ], put a value that holds ${...} in quotes"},
	{regexp.MustCompile(`([\x00-\x08\x0b\x0c\x0e-\x1f\x7f\x{fffd}])`), "this is a control character, or in another encoding; save the file as UTF-8"},
}

var alias = regexp.MustCompile(`^(?:[^#"']|"[^"]*"|'[^']*')*?(?:[:-] +|[\[,] *)\*([\w-]*)`)

// syntaxError reports where yaml.v3 has refused what it was reading, with a remedy for common mistakes.
func (d *Document) syntaxError(r *lineReader) {
	text, read := asUTF8(r.data), strings.TrimRight(asUTF8(r.data[:r.read]), "\n")
	at := &Value{doc: d, line: 1 + strings.Count(read, "\n"), column: 1}
	if quote := runawayQuote(text, min(len(read), len(text))); quote >= 0 {
		d.place(text, quote).Errorf("not valid YAML: this quote is not closed; add the other one")
		return
	}
	message := "cannot be read past this line"
	part, numbers := excerpt(text, at.line)
	if found := locate(part); found != nil {
		position := found.GetToken().Position
		// goccy reads on, and may find a later mistake in place of the one that stopped yaml.v3.
		if line := numbers[min(max(position.Line, 1), len(numbers))-1]; 0 < line && line <= at.line {
			at.line, at.column, message = line, max(position.Column, 1), found.GetMessage()
		}
	}
	const linesAbove = 2 // a parser may notice a mistake only at the next key
	number := 0
	for line := range strings.Lines(text) {
		if number++; number < at.line-linesAbove || number > at.line {
			continue
		}
		if offset, mistake := commonMistake(line, text); mistake != "" {
			at.line, at.column = number, 1+utf8.RuneCountInString(line[:offset])
			at.Errorf("not valid YAML: %s", mistake)
			return
		}
	}
	at.Errorf("not valid YAML: %s; check the indentation, quotes and brackets here and just above", message)
}

// place returns a value at an offset of the text, to report a problem on.
func (d *Document) place(text string, offset int) *Value {
	before := text[:offset]
	return &Value{doc: d, line: 1 + strings.Count(before, "\n"), column: 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])}
}

// locate returns goccy's account of a syntax error, or nil if it finds none or the text is too costly.
func locate(text string) goccy.Error {
	if text == "" || len(text) > maxLocatedBytes {
		return nil
	}
	tokens := lexer.Tokenize(text)
	if len(tokens)*len(text) > maxLocatedCost {
		return nil
	}
	_, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if found, ok := errors.AsType[goccy.Error](err); ok && found.GetToken() != nil {
		return found
	}
	return nil
}

// commonMistake returns the offset and the description of a mistake in one line of text, or no description.
func commonMistake(line, text string) (offset int, message string) {
	for _, m := range commonMistakes {
		if found := m.pattern.FindStringSubmatchIndex(line); found != nil {
			return found[2], m.message
		}
	}
	if found := alias.FindStringSubmatchIndex(line); found != nil && !strings.Contains(text, "&"+line[found[2]:found[3]]) {
		// The name is not shown: it may be a password that starts with *.
		return found[2] - len("*"), "an alias names no anchor; define the anchor above it, or put a value that starts with * in quotes"
	}
	return 0, ""
}

// asUTF8 undoes what editors do: a byte order mark, UTF-16 and CRLF.
func asUTF8(data []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	return strings.ReplaceAll(string(decoded), "\r\n", "\n")
}
