package config_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// longFile has so many links of three lines each, from line 4 on, with one line edited.
func longFile(links, line int, edit func(string) string) string {
	file := "clusters:\n  eu: {uri: 'amqp://h'}\nlinks:\n"
	for i := range links {
		file += fmt.Sprintf("  - name: l%d\n    from: {cluster: eu, queue: a%[1]d}\n    to: {cluster: eu, queue: b%[1]d}\n", i)
	}
	lines := strings.Split(file, "\n")
	lines[line-1] = edit(lines[line-1])
	return strings.Join(lines, "\n")
}

func outdent(line string) string { return line[1:] }

func TestSyntaxErrorNamesItsOwnLineHoweverTheFileIsSaved(t *testing.T) {
	for _, line := range []int{127, 128, 129} {
		plain := longFile(60, line, outdent)
		crlf := strings.ReplaceAll(plain, "\n", "\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		for name, file := range map[string]string{"plain": plain, "CRLF": crlf, "BOM": "\ufeff" + plain, "UTF-16": utf16} {
			t.Run(fmt.Sprint(name, line), func(t *testing.T) {
				wantOne(t, refusal(t, file, at("")), fmt.Sprintf("w.yaml:%d:|not valid YAML", line))
			})
		}
	}
}

func TestSyntaxErrorsInSmallAndLargeFiles(t *testing.T) {
	for _, links := range []int{60, 800} {
		line := 3*links - 1 // a from
		with := func(text string) string { return longFile(links, line, func(string) string { return text }) }
		for want, file := range map[string]string{
			"indentation":      longFile(links, line, outdent),
			"not tabs":         with("\tfrom: a"),
			"in quotes":        with("    from: {queue: a${Q}}"),
			"no anchor":        with("    from: {cluster: 'eu', queue: *canary}"),
			"as UTF-8":         with("    from: caf\xe9"),
			"not valid YAML: ": with("    from: @canary"),
		} {
			t.Run(fmt.Sprint(want, links), func(t *testing.T) {
				wantOne(t, refusal(t, file, at("")), fmt.Sprintf("w.yaml:%d:|%s", line, want))
			})
		}
	}
}

func TestTabsAreNotBlamedInJSON(t *testing.T) {
	wantOne(t, refusal(t, "{\n\t\"clusters\": {}\n\t\"links\": []\n}\n", at("")), "w.yaml:3:|check the indentation, quotes and brackets")
}

func TestLocatingASyntaxErrorTakesLittleMemory(t *testing.T) {
	for _, unit := range []string{"[", "{a: ", "- ", "a:\n", "? ", "!a ", "&a ", "\"\n ", "\n", "a,"} {
		for _, size := range []int{8000, 63 << 10, 256 << 10} {
			file := strings.Repeat(unit, size/len(unit)) + "\nb: ]"
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			wantOne(t, refusal(t, file, at("")), "not valid YAML")
			runtime.ReadMemStats(&after)
			used := (after.TotalAlloc - before.TotalAlloc) >> 20
			if used > 192 {
				t.Errorf("%d bytes of %q took %d MiB", size, unit, used)
			}
		}
	}
}

func TestSyntaxErrorsAnywhereInALargeFile(t *testing.T) {
	comments := strings.Repeat("\n    # a comment", 8)
	for _, line := range []int{128, 3002, 5999} { // each a from
		for name, edit := range map[string]func(string) string{
			"outdented":       outdent,
			"before comments": func(text string) string { return outdent(text) + comments },
			"no colon":        func(string) string { return "    from" + comments },
			"open quote":      func(string) string { return "    from: {queue: 'a}" },
		} {
			t.Run(fmt.Sprint(name, line), func(t *testing.T) {
				file := longFile(2000, line, edit)
				wantOne(t, refusal(t, file, at("")), fmt.Sprintf("w.yaml:%d:", line))
				wantOne(t, refusal(t, file+"defaults: {lane_header: 'h'}\n", at("")), fmt.Sprintf("w.yaml:%d:", line))
			})
		}
	}
}
