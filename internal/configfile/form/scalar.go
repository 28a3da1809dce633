package form

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/invopop/jsonschema"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Scalar reads a single value as text, whether it is quoted or not, and hands it to read.
func Scalar(read func(*yamldoc.Value)) Form {
	return Form{
		Schema: func() *jsonschema.Schema {
			return &jsonschema.Schema{Extras: map[string]any{"type": []string{"string", "number", "boolean"}}}
		},
		Read: func(v *yamldoc.Value) {
			switch v.Kind {
			case yamldoc.Scalar:
				read(v)
			case yamldoc.Null:
				v.Errorf("no value; give one, in quotes if it is empty or starts with # or &")
			default:
				v.Errorf("expected a single value; put it in quotes if it holds brackets or a colon")
			}
		},
	}
}

// parsed reads a scalar by parse. Its schema allows the typed value, text that matches syntax, or a variable.
func parsed[T any](to *T, parse func(string) (T, bool), want string, typed jsonschema.Schema, syntax string) Form {
	f := Scalar(func(v *yamldoc.Value) {
		if value, ok := parse(strings.TrimSpace(v.Text)); ok {
			*to = value
		} else {
			v.Errorf("cannot use %s; write %s", v.Quoted(), want)
		}
	})
	f.Schema = func() *jsonschema.Schema {
		return anyOf(&typed, &jsonschema.Schema{Type: "string", Pattern: strings.TrimPrefix(syntax+`|\$\{`, "|")})
	}
	return f
}

// Text reads any text.
func Text(to *string) Form { return Scalar(func(v *yamldoc.Value) { *to = v.Text }) }

// ShortText reads text that fits AMQP's short string, as names and routing keys must.
func ShortText(to *string) Form {
	return Text(to).Then(func(v *yamldoc.Value) {
		if len(v.Text) > math.MaxUint8 {
			v.Errorf("%d bytes long; AMQP allows %d", len(v.Text), math.MaxUint8)
		}
	}).WithSchema(func(s *jsonschema.Schema) { s.MaxLength = new(uint64(math.MaxUint8)) })
}

// Name reads short text that is not empty.
func Name(to *string) Form {
	return ShortText(to).Then(func(v *yamldoc.Value) {
		if v.Text == "" {
			v.Errorf("empty; give a name")
		}
	}).WithSchema(func(s *jsonschema.Schema) { s.MinLength = new(uint64(1)) })
}

// Choice reads one of the given words.
func Choice[T ~string](to *T, words ...T) Form {
	var typed jsonschema.Schema
	var names []string
	for _, word := range words {
		typed.Enum, names = append(typed.Enum, word), append(names, string(word))
	}
	last := len(names) - 1
	return parsed(to, func(s string) (T, bool) { return T(s), slices.Contains(names, s) },
		strings.Join(names[:last], ", ")+" or "+names[last], typed, "")
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// IsBool reports whether Bool would take a text.
func IsBool(text string) bool {
	_, known := booleans[strings.ToLower(text)]
	return known
}

// Bool reads true or false, also as YAML 1.1 spells them.
func Bool(to *bool) Form {
	return parsed(to, func(s string) (bool, bool) {
		value, ok := booleans[strings.ToLower(s)]
		return value, ok
	}, "true or false", jsonschema.Schema{Type: "boolean"},
		"^(true|True|TRUE|yes|Yes|YES|on|On|ON|false|False|FALSE|no|No|NO|off|Off|OFF)$")
}

// Integer is a type that Int and Size can fill.
type Integer interface {
	int | int64 | uint8 | uint64
}

func number(n int64) json.Number { return json.Number(strconv.FormatInt(n, 10)) }

// Template engines write a million as 1e+06 or 1000000.0.
var scientific = regexp.MustCompile(`^(\d(\.\d+)?[eE]\+?\d+|\d+\.0)$`)

// plainDigits writes out a number that has separators or an exponent.
func plainDigits(s string) string {
	if f, err := strconv.ParseFloat(s, 64); err == nil && scientific.MatchString(s) {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return strings.ReplaceAll(s, "_", "")
}

// Int reads a whole number, always in decimal, from least to most.
func Int[T Integer](to *T, least, most int64) Form {
	want := fmt.Sprintf("a whole number from %d to %d", least, most)
	if most == math.MaxInt64 {
		want = fmt.Sprintf("a whole number, %d or more", least)
	}
	return parsed(to, func(s string) (T, bool) {
		n, err := strconv.ParseInt(plainDigits(s), 10, 64)
		return T(n), err == nil && least <= n && n <= most
	}, want, jsonschema.Schema{Type: "integer", Minimum: number(least), Maximum: number(most)}, `^[0-9_]+$`)
}

// Rate reads a number that is not negative.
func Rate(to *float64) Form {
	return parsed(to, func(s string) (float64, bool) {
		f, err := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64)
		return f, err == nil && f >= 0 && !math.IsInf(f, 0)
	}, "a number per second, such as 500", jsonschema.Schema{Type: "number", Minimum: "0"}, `^[0-9_.]+$`)
}

// No comma, which is a decimal point to some and a separator to others.
const sizeSyntax = `^[0-9]+(\.[0-9]+)? ?([KMGTkmgt][Ii]?)?[Bb]?$`

var sizePattern = regexp.MustCompile(sizeSyntax)

// Size reads a number of bytes, with or without a unit, from least to most.
func Size[T Integer](to *T, least, most int64) Form {
	want := "a size such as 64MiB or 64 MB"
	if least > 0 {
		want += ", at least " + humanize.IBytes(uint64(least))
	}
	if most < math.MaxInt64 {
		want += ", at most " + humanize.IBytes(uint64(most))
	}
	return parsed(to, func(s string) (T, bool) {
		s = plainDigits(s)
		n, err := humanize.ParseBytes(s)
		return T(n), err == nil && sizePattern.MatchString(s) && uint64(least) <= n && n <= uint64(most)
	}, want, jsonschema.Schema{Type: "integer", Minimum: number(least), Maximum: number(most)}, sizeSyntax)
}

const durationSyntax = `^(0|([0-9.]+ ?(ms|s|m|h|d|D) ?)+)$`

var (
	durationPattern = regexp.MustCompile(durationSyntax)
	leadingDays     = regexp.MustCompile(`^(\d{1,5})[dD]`)
)

// Duration reads a time span of at least least. A number needs its unit, because the plugins count
// some spans in seconds and others in milliseconds.
func Duration(to *time.Duration, least time.Duration) Form {
	want, typed := "a number with its unit, such as 500ms, 30s, 5m, 12h or 7d", jsonschema.Schema{Enum: []any{0}}
	if least > 0 {
		typed = jsonschema.Schema{Type: "string", Pattern: durationSyntax}
	}
	if least > time.Millisecond {
		want += ", at least " + least.String()
	}
	return parsed(to, func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(leadingDays.ReplaceAllStringFunc(strings.ReplaceAll(s, " ", ""), func(days string) string {
			n, _ := strconv.Atoi(days[:len(days)-1]) // five digits at most
			return strconv.Itoa(24*n) + "h"
		}))
		return d, err == nil && durationPattern.MatchString(s) && d >= least
	}, want, typed, durationSyntax)
}

// ParseTime reads a date, as midnight UTC, or a time with its zone.
func ParseTime(s string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}

// Time reads what ParseTime does.
func Time(to *time.Time) Form {
	return parsed(to, ParseTime, "a time with its zone, such as 2026-01-31T08:00:00Z",
		jsonschema.Schema{Type: "string", Format: "date-time", Pattern: "T"}, `^[0-9]{4}-[0-9]{2}-[0-9]{2}`)
}
