// These tests count what is allocated, which the race detector multiplies.

//go:build !race

package importer

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

func items(n int, format string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(all, ",")
}

func shovels(n int) string {
	return `{"parameters": [` + items(n, `{"vhost": "/", "component": "shovel", "name": "s#",
		"value": {"src-uri": "amqp://", "src-queue": "q#", "dest-uri": "amqp://u:p@h#.example", "dest-queue": "q#"}}`) + `]}`
}

// policies returns an export with n policies and as many exchanges, and an upstream.
func policies(n int, pattern, priority string) string {
	return `{"parameters": [{"component": "federation-upstream", "name": "u", "value": {"uri": "amqp://u:p@h"}}],
		"exchanges": [` + items(n, `{"name": "x#.a"}`) + `], "policies": [` +
		items(n, `{"name": "p#", "pattern": "`+pattern+`", "apply-to": "exchanges", "priority": `+priority+`, "definition": {"federation-upstream": "u"}}`) + `]}`
}

// importing returns the MiB that an import allocates, garbage included, and its outcome.
func importing(export string) (mib float64, result Result, err error) {
	inputs := []Input{{Path: "eu.json", Data: []byte(export)}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result, err = Import(inputs, Options{})
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / (1 << 20), result, err
}

func TestExportsPastALimitAreRefusedCheaply(t *testing.T) {
	empty := strings.Repeat("{},", 1_000_000) + "{}"
	for export, want := range map[string]string{
		"[" + empty + "]":                                                 "more than 250000 items",
		`{"queues": [` + empty + "]}":                                     "more than 250000 items",
		shovels(maxLinks + 1):                                             "at most 20000 links",
		`{"policies": [` + items(20_001, "{}") + "]}":                     "at most 20000 are read",
		policies(5000, `[a-z]#`, "0"):                                     "too many combinations",
		`{"queues": [{"arguments": {` + items(200_000, `"#": 1`) + "}}]}": "larger than 1 MiB",
	} {
		if used, _, err := importing(export); !strings.Contains(fmt.Sprint(err), want) || used > 100 {
			t.Errorf("got %v after %.0f MiB, want %q", err, used, want)
		}
	}
	endless := Input{Path: "-"}
	if err := endless.Load(rand.NewChaCha8([32]byte{})); !strings.Contains(fmt.Sprint(err), "stdin is larger than 80 MiB") {
		t.Errorf("of endless input: %v", err)
	}
}

func TestTenTimesTheShovelsTakeTenTimesTheMemory(t *testing.T) {
	small, _, _ := importing(shovels(200))
	if large, result, err := importing(shovels(2000)); result.Links != 2000 || large > 13*small {
		t.Errorf("%.1f MiB, and then %.1f MiB for %d links, %v", small, large, result.Links, err)
	}
}

func TestTenTimesThePoliciesTakeTenTimesTheSteps(t *testing.T) {
	for pattern, priority := range map[string]string{`^x#\\.`: "#", `^x#\\.a$`: "#", `x#\\.`: "0", `.*x#\\.a`: "0"} {
		steps := func(n int) int {
			c := newConversion(Options{})
			exports, err := c.readExports([]Input{{Data: []byte(policies(n, pattern, priority))}})
			if err != nil {
				t.Fatal(err)
			}
			if c.convertFederation(exports[0].vhosts()[0]); len(c.links) != n {
				t.Errorf("%s: %d links of %d policies", pattern, len(c.links), n)
			}
			return c.steps
		}
		if small, large := steps(200), steps(2000); large > 12*small {
			t.Errorf("%s: %d steps, and then %d", pattern, small, large)
		}
	}
}

func TestOtherFormatsPastALimitAreRefusedCheaply(t *testing.T) {
	const manifest = "---\napiVersion: rabbitmq.com/v1beta1\nkind: Queue\nspec: {rabbitmqClusterReference: {name: c#}}\n"
	for text, want := range map[string]string{
		"[{a, " + strings.Repeat("[", 1<<20):                           "more than 64 levels",
		"% " + strings.Repeat("a", 9<<20):                              "larger than 8 MiB",
		"apiVersion: v1\nitems: [" + strings.Repeat("a,", 1<<20) + "]": "more than 100000 items; split it",
		"apiVersion: v1\nkind: List\nitems: [&a {apiVersion: rabbitmq.com/v1, kind: RabbitmqCluster, spec: {rabbitmq: {advancedConfig: '[]. %" +
			strings.Repeat("a", 1<<20) + "'}}}" + strings.Repeat(", *a", 10) + "]": "larger than 8 MiB together",
		"apiVersion: &a [*a]": "aliases",
		strings.ReplaceAll(items(maxClusters+1, manifest), "\n,", "\n"): "more than 1000 clusters",
		"name\ttype" + strings.Repeat("\n", maxObjects) + "a\tb":        "more than 250000 items",
		"name\t" + strings.Repeat("a\t", 1<<20):                         "larger than 1 MiB",
	} {
		if used, _, err := importing(text); !strings.Contains(fmt.Sprint(err), want) || used > 100 {
			t.Errorf("got %v after %.0f MiB, want %q", err, used, want)
		}
	}
}
