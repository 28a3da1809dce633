package erlang

import (
	"fmt"
	"regexp"
	"strings"
)

// Limits on a text. A shovel with a few declarations takes about 1 KiB and 100 terms, and nests 15 deep.
const (
	MaxBytes = 8 << 20
	MaxTerms = 500_000
	MaxDepth = 64
)

const longestWord = 1024 // an atom has at most 255 characters

// Error is a mistake or a limit that stopped the parser. It quotes nothing, since any text may be a password.
type Error struct {
	Line    int
	Message string // says what is wrong, then what to do
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// RabbitMQ takes each byte of its file for a character, unless a comment on one of the first two lines says otherwise.
// So <<"é">> holds the file's own two bytes, and <<"é"/utf8>> encodes those again.
var declaresUTF8 = regexp.MustCompile(`\A(?:.*\n)?.*%.*coding *[:=] *(?i:utf-?8)`)

// Parse reads the one term that text holds. The full stop after it may be missing. Its error is an *Error.
func Parse(text string) (Term, error) {
	if len(text) > MaxBytes {
		return Term{}, &Error{1, fmt.Sprintf("the file is larger than %d MiB; split it", MaxBytes>>20)}
	}
	p := parser{rest: text, line: 1, latin1: !declaresUTF8.MatchString(text[:min(len(text), longestWord)])}
	t := p.term(1)
	if p.accept("."); !p.atEnd() {
		p.fail("more follows the closing bracket; remove that, or the bracket that closes too early")
	}
	if p.err != nil {
		return Term{}, p.err
	}
	return t, nil
}

// parser keeps its first error, and from then on sees the end of the text.
type parser struct {
	rest             string
	line, terms      int
	err              *Error
	latin1, inBinary bool
}

func (p *parser) stop(line int, format string, args ...any) {
	if p.rest = ""; p.err == nil {
		p.err = &Error{line, fmt.Sprintf(format, args...)}
	}
}

func (p *parser) fail(message string) { p.stop(p.line, "not valid Erlang: %s", message) }

func (p *parser) advance(n int) (passed string) {
	passed, p.rest = p.rest[:n], p.rest[n:]
	p.line += strings.Count(passed, "\n")
	return passed
}

// atEnd skips blanks and comments, and reports whether nothing is left. To Erlang a no-break space is a blank.
func (p *parser) atEnd() bool {
	for {
		p.advance(len(p.rest) - len(strings.TrimLeft(p.rest, " \t\r\n\f\v\u00a0")))
		if !strings.HasPrefix(p.rest, "%") {
			return p.rest == ""
		}
		end := strings.IndexAny(p.rest, "\r\n")
		if end < 0 {
			end = len(p.rest)
		}
		p.advance(end)
	}
}

func (p *parser) sees(token string) bool { return !p.atEnd() && strings.HasPrefix(p.rest, token) }

func (p *parser) accept(token string) bool {
	seen := p.sees(token)
	if seen {
		p.advance(len(token))
	}
	return seen
}

// match takes what an anchored pattern matches next, if anything.
func (p *parser) match(pattern *regexp.Regexp) string {
	p.atEnd()
	return p.advance(len(pattern.FindString(p.rest[:min(len(p.rest), longestWord)])))
}

var (
	bareAtom     = regexp.MustCompile(`^\p{Ll}[\pL\d_@]*`)
	funReference = regexp.MustCompile(`^[\w@']+\s*:\s*[\w@']+\s*/\s*\d+`)
	operator     = regexp.MustCompile(`^(?:\+\+|--|[-+*/:]|(?:div|rem|bsl|bsr|band|bor)\b)`)
	template     = regexp.MustCompile(`^(?:\$[{(]|<%|\{[{%]|[A-Z_.])`)
)

// term reads a value, or passes over an expression.
func (p *parser) term(depth int) Term {
	t := p.operand(depth)
	for !p.sees(",") && (p.sees("(") || p.match(operator) != "") {
		p.operand(depth)
		t = Term{Kind: Expression, Line: t.Line}
	}
	return t
}

func (p *parser) operand(depth int) Term {
	if p.terms++; p.terms > MaxTerms {
		p.stop(p.line, "the file has more than %d terms; split it", MaxTerms)
	} else if depth > MaxDepth {
		p.stop(p.line, "the file nests more than %d levels deep; look for brackets that are not closed", MaxDepth)
	}
	p.atEnd()
	t := Term{Line: p.line}
	switch {
	case p.accept("["):
		t.Kind, t.Items = List, p.items("]", depth)
	case p.accept("{"):
		t.Kind, t.Items = Tuple, p.items("}", depth)
	case p.accept("("):
		t.Kind = Expression
		p.items(")", depth)
	case p.accept("#{"):
		t.Kind, t.Items = Map, p.pairs(depth)
	case p.accept("<<"):
		t.Kind, t.Text = Binary, p.binary()
	case p.sees(`~"`), p.sees(`~b"`):
		p.advance(strings.IndexByte(p.rest, '"'))
		p.inBinary = true
		t.Kind, t.Text = Binary, p.quoted()
		p.inBinary = false
	case p.sees(`"`):
		t.Kind, t.Text = String, p.adjacentStrings()
	case p.sees("'"):
		t.Kind, t.Text = Atom, p.quoted()
	default:
		t.Kind, t.Text = p.word()
	}
	return t
}

// word reads a term that has no brackets or quotes.
func (p *parser) word() (Kind, string) {
	if name := p.match(bareAtom); name == "fun" {
		if p.match(funReference) == "" {
			p.stop(p.line, "the body of a function cannot be read; take this setting out of a copy of the file")
		}
		return Expression, ""
	} else if name != "" {
		return Atom, name
	}
	switch {
	case p.match(template) != "":
		p.fail("this is a variable or a placeholder; fill in the template, or put the value in quotes")
	case p.sees("]"), p.sees("}"), p.sees(","):
		p.fail("a value is missing here; remove the comma before it, which may be above some comments")
	default:
		return Number, p.number()
	}
	return 0, ""
}

func (p *parser) items(closing string, depth int) (items []Term) {
	p.sequence(closing, func() { items = append(items, p.term(depth+1)) })
	return items
}

func (p *parser) pairs(depth int) (items []Term) {
	p.sequence("}", func() {
		key := p.term(depth + 1)
		if !p.accept("=>") {
			p.fail("a key of a map needs => and a value; add them")
		}
		items = append(items, key, p.term(depth+1))
	})
	return items
}

// sequence reads items with commas between them, and the bracket that closes them.
func (p *parser) sequence(closing string, item func()) {
	opened := p.line
	if p.accept(closing) {
		return
	}
	for item(); p.accept(","); {
		item()
	}
	if !p.accept(closing) {
		p.fail(fmt.Sprintf("a comma is missing, or the %s for the bracket on line %d; add it", closing, opened))
	}
}
