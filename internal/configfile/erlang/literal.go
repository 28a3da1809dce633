package erlang

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

var numeral = regexp.MustCompile(`^[+-]?\d[\d_]*(?:#\w+|\.\d[\d_]*(?:[eE][+-]?\d+)?)?`)

// number reads 12, 1_000, 16#ff, 2.5e3 or $a.
func (p *parser) number() string {
	if p.accept("$") {
		return strconv.Itoa(int(p.character()))
	}
	written := strings.ReplaceAll(p.match(numeral), "_", "")
	digits, radix := written, int64(10)
	if prefix, rest, ok := strings.Cut(written, "#"); ok {
		unsigned := strings.TrimLeft(prefix, "+-")
		radix, _ = strconv.ParseInt(unsigned, 10, 8) // out of range is refused below
		digits = strings.TrimSuffix(prefix, unsigned) + rest
	}
	if n, err := strconv.ParseInt(digits, max(int(radix), 1), 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	if f, err := strconv.ParseFloat(written, 64); err == nil {
		return strconv.FormatFloat(f, 'g', -1, 64)
	}
	if p.atEnd() {
		p.fail("the file is cut short; close its brackets")
	}
	p.fail("this is not a value; check the quotes, which must be plain ones, and start a comment with %")
	return ""
}

// adjacentStrings reads "a" "b" as "ab".
func (p *parser) adjacentStrings() string {
	var text strings.Builder
	for p.sees(`"`) {
		text.WriteString(p.quoted())
	}
	return text.String()
}

// quoted reads from the quote at which the parser stands to the next of its kind.
func (p *parser) quoted() string {
	var text strings.Builder
	opened, quote := p.line, p.advance(1)
	for !strings.HasPrefix(p.rest, quote) {
		if p.rest == "" {
			p.stop(opened, "not valid Erlang: a quote on this line or above is not closed; add the other one")
			return ""
		}
		text.WriteRune(p.character())
	}
	p.advance(1)
	return text.String()
}

var (
	numericEscape = regexp.MustCompile(`^(?:[0-7]{1,3}|x[[:xdigit:]]{2}|x\{[[:xdigit:]]{1,6}\})`)
	letterEscapes = map[rune]rune{'b': '\b', 'd': 0x7f, 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 's': ' ', 't': '\t', 'v': '\v'}
)

// character reads one character, which may be escaped.
func (p *parser) character() rune {
	r := p.nextRune()
	if r != '\\' {
		return r
	}
	if code := p.advance(len(numericEscape.FindString(p.rest[:min(len(p.rest), len("x{10ffff}"))]))); code != "" {
		radix := 8
		if code[0] == 'x' {
			radix = 16
		}
		n, _ := strconv.ParseInt(strings.Trim(code, "x{}"), radix, 32) // the pattern allows only digits that fit
		return rune(n)
	}
	if r = p.nextRune(); r == '^' {
		return p.nextRune() & 0x1f
	}
	if meant, ok := letterEscapes[r]; ok {
		return meant
	}
	return r
}

func (p *parser) nextRune() rune {
	if p.latin1 && p.inBinary && p.rest != "" {
		return rune(p.advance(1)[0])
	}
	r, size := utf8.DecodeRuneInString(p.rest)
	if p.advance(size); r == utf8.RuneError && size == 1 {
		p.fail("this text is in another encoding; save the file as UTF-8")
	}
	return r
}

// binary reads what follows <<. Without /utf8, Erlang keeps only the low byte of each character.
func (p *parser) binary() string {
	var data []byte
	p.inBinary = true
	defer func() { p.inBinary = false }()
	p.sequence(">>", func() {
		var text string
		if p.sees(`"`) {
			text = p.adjacentStrings()
		} else {
			n, _ := strconv.ParseInt(p.number(), 10, 32) // Erlang refuses a fraction
			text = string(rune(n))
		}
		if p.accept("/utf8") {
			data = append(data, text...)
			return
		}
		for _, r := range text {
			data = append(data, byte(r))
		}
	})
	return string(data)
}
