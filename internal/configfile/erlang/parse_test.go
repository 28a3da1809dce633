package erlang_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/configfile/erlang"
)

// spell writes a term in one way only, which Parse reads back.
func spell(t erlang.Term) string {
	var parts []string
	for _, item := range t.Items {
		parts = append(parts, spell(item))
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`).Replace
	switch t.Kind {
	case erlang.Atom:
		return "'" + escape(t.Text) + "'"
	case erlang.String:
		return `"` + escape(t.Text) + `"`
	case erlang.Binary:
		return "<<" + strings.ReplaceAll(strings.Trim(fmt.Sprintf("%d", []byte(t.Text)), "[]"), " ", ",") + ">>"
	case erlang.List:
		return "[" + strings.Join(parts, ",") + "]"
	case erlang.Tuple:
		return "{" + strings.Join(parts, ",") + "}"
	case erlang.Map:
		var pairs []string
		for i := 0; i < len(parts); i += 2 {
			pairs = append(pairs, parts[i]+"=>"+parts[i+1])
		}
		return "#{" + strings.Join(pairs, ",") + "}"
	case erlang.Expression:
		return "f()"
	}
	if mantissa, exponent, ok := strings.Cut(t.Text, "e"); ok && !strings.Contains(mantissa, ".") {
		return mantissa + ".0e" + exponent
	}
	return t.Text
}

var terms = map[string]string{
	"% a\r\n[ a , % b\n 'B c', n@h ] . % c":                 `['a','B c','n@h']`,
	`{1, -2, +3, 1_000, 16#fF, -2#11, $a, $\n}`:             `{1,-2,3,1000,255,-3,97,10}`,
	`[2.5, 1.0e3, 99999999999999999999].`:                   `[2.5,1000,1.0e+20]`,
	`"50% " "\"\x41\x{e9}\101\s\^a\q"`:                      "\"50% \\\"AéA \x01q\"",
	`[<<>>, <<"a" "b", 99>>, << "é"/utf8 >>]`:               `[<<>>,<<97,98,99>>,<<195,131,194,169>>]`,
	`[<<"é">>, "é", ~b"a"]`:                                 `[<<195,169>>,"é",<<97>>]`,
	`[60 * (1 + 2) div 3, os:getenv("A", "b") ++ "c", -1]`:  `[f(),f(),-1]`,
	"%% -*- coding: utf-8 -*-\n" + `[<<"é">>, ~"é", ~b"a"]`: `[<<233>>,<<195,169>>,<<97>>]`,
	`#{a => #{}, <<"k">> => {}}`:                            `#{'a'=>#{},<<107>>=>{}}`,
	"[{verify_fun,\u00a0fun mod:check/3}, funny]":           `[{'verify_fun',f()},'funny']`,
	"% caf\xe9\n1.": `1`,
}

func TestTermsAreReadAsErlangReadsThem(t *testing.T) {
	for text, want := range terms {
		if got, err := erlang.Parse(text); err != nil || spell(got) != want {
			t.Errorf("%s: got %s, %v; want %s", text, spell(got), err, want)
		}
	}
}

func TestTheFirstValueOfAPropertyWins(t *testing.T) {
	list, err := erlang.Parse("[{a, 1, 2}, durable,\n{a, 3}, {a, 4}]")
	if a := list.Get("a"); err != nil || a.Text != "3" || a.Line != 2 || !list.Get("durable").IsTrue() || list.Get("b").Exists() {
		t.Errorf("got %+v, %v", list, err)
	}
}

func TestAMistakeHasItsLineAndQuotesNothing(t *testing.T) {
	for text, want := range map[string]string{
		"[{a, 1},\n% {b, 2}\n].":   "line 3: not valid Erlang: a value is missing",
		"[\n{a, 1}\n{canary, 2}].": "line 3: not valid Erlang: a comma is missing, or the ] for the bracket on line 1",
		"[\n{a, \"canary}\n].":     "line 2: not valid Erlang: a quote",
		"[{a,\n":                   "line 2: not valid Erlang: the file is cut short",
		"[].\n[canary].":           "line 2: not valid Erlang: more follows",
		"[{a, ${CANARY}}].":        "placeholder",
		"[{a, <%= @canary %>}].":   "placeholder",
		"[{a, {{ .canary }}}].":    "placeholder",
		"[{a, “canary”}].":         "plain ones",
		"[# canary\n].":            "start a comment with %",
		"[\"canary\xe9\"].":        "save the file as UTF-8",
		"[99#canary, 0#1].":        "not a value",
		"[fun(X) -> canary end].":  "the body of a function",
		"#{canary}":                "needs =>",
		"[{a, <<\"canary\">}, b].": "the >> for the bracket",
	} {
		if _, err := erlang.Parse(text); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(strings.ToLower(err.Error()), "canary") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestTextPastALimitIsRefusedCheaply(t *testing.T) {
	for want, text := range map[string]string{
		"larger than 8 MiB":      strings.Repeat(" ", erlang.MaxBytes+1),
		"more than 64 levels":    strings.Repeat("[", erlang.MaxBytes),
		"more than 500000 terms": "[" + strings.Repeat("[],", erlang.MaxBytes/4),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := erlang.Parse(text)
		runtime.ReadMemStats(&after)
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; !strings.Contains(fmt.Sprint(err), want) || mib > 200 {
			t.Errorf("got %v after allocating %d MiB, want %s", err, mib, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range terms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		term, err := erlang.Parse(text)
		if err != nil {
			if e, ok := errors.AsType[*erlang.Error](err); !ok || e.Line < 1 || e.Line > 1+strings.Count(text, "\n") {
				t.Fatalf("an error with no place: %v", err)
			}
			return
		}
		if again, err := erlang.Parse(spell(term)); err != nil || spell(again) != spell(term) {
			t.Fatalf("%s is read back as %s, %v", spell(term), spell(again), err)
		}
	})
}
