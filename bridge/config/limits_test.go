// These tests count what is allocated, which the race detector multiplies.

//go:build !race

package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// allocated returns the MiB that f allocates, garbage included.
func allocated(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / (1 << 20)
}

func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestDenseFilesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	for _, shape := range [][2]string{
		{"{", "a,"}, {"links: [", "a,"}, {"x-a: &a !!seq [", "[],"}, {`["a #", `, "'a',"}, {`{`, `"a":1,`}, {"--- [", "a: b,"}, {"", "["},
		{"", "-\n"}, {"", "-\r"}, {"", "a:\n"}, {"", "?\n"}, {"", "---\n"}, {"a: ", "${A}"}, {"a: [\n", "b,\n"},
	} {
		file := shape[0] + strings.Repeat(shape[1], 8_000_000/len(shape[1]))
		if used := allocated(func() { wantOne(t, refusal(t, file, at("")), "has more than ") }); used > 64 {
			t.Errorf("%q took %.0f MiB", shape, used)
		}
	}
}

func TestPunctuationInTextAndCommentsIsNoValue(t *testing.T) {
	commas := strings.Repeat("[a, {b: ", 200_000)
	load(t, "# "+commas+"\nx-a: ['"+commas+"'] # "+commas+"\nx-b: a"+strings.Repeat(",[", 600_000)+"\n"+withLinks(queues), at(""))
}

func TestEachLimitIsNamed(t *testing.T) {
	from := func(keys string) string { return withLinks("from: {cluster: eu, " + keys + "}, to: {cluster: us}") }
	for want, file := range map[string]string{
		"32 levels deep":                            "x-a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40),
		"variables filled in":                       "x-a: " + strings.Repeat("${LONG}", 100_000),
		"5:9: this list has more than 100000 items": clusters + "x-list: [" + strings.Repeat("a,", 100_001) + "]",
		"2:3: this list has more than 100000 items": "bindings:\n" + strings.Repeat("  - key:\n      - a\n", 100_001),
		"more than 500000 keys and values":          numbered(200_000, "x-%d:\n- a\n"),
		"the pattern is too large":                  withLinks(exchanges + `, filter: 'exchange matches "` + strings.Repeat("a{1000}b{1000}", 1000) + `"'`),
		"more than 16384 bytes":                     from("queue_pattern: " + strings.Repeat("a", 20_000)),
		"its repetitions written out":               from("queue_pattern: '" + strings.Repeat("a{1000}b{1000}", 1000) + "'"),
		"take more than 256 MiB": "clusters:\n" + numbered(100, "  c%d: {uri: 'amqp://h'}\n") +
			"links: [{name: l, between: [" + numbered(100, "c%d,") + "], from: {exchange: x, bindings: [" + numbered(10_000, "k%d,") + "]}}]",
	} {
		options := at("", "LONG", strings.Repeat("a", 100_000))
		if used := allocated(func() { wantOne(t, refusal(t, file, options), want) }); used > 450 {
			t.Errorf("%s: took %.0f MiB", want, used)
		}
	}
}

func TestAFloodOfMistakesIsCutShort(t *testing.T) {
	problems := refusal(t, numbered(30_000, "key%d: 1\n"), at(""))
	if text := problems.Error(); len(problems) > 20_000 || strings.Count(text, "\n") != 100 || !strings.Contains(text, "and at least 19900 more") {
		t.Errorf("%d problems, shown in %d bytes", len(problems), len(text))
	}
}

func TestTenTimesTheLinksTakeTenTimesTheMemory(t *testing.T) {
	cost := func(links int) float64 {
		file := longFile(links, 1, func(line string) string { return line })
		return allocated(func() { load(t, file, at("")) })
	}
	if small, large := cost(200), cost(2000); large > 13*small {
		t.Errorf("%.1f MiB, and then %.1f MiB", small, large)
	}
}

func TestAnOversizedSecretFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(path, make([]byte, 5<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	wantOne(t, refusal(t, withCluster("uri: 'amqp://u@h', password_file: '"+path+"'"), at("eu")), "password_file|larger than 4 MiB")
}
