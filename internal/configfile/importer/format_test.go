package importer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func TestEveryFormatSurvivesAnEditor(t *testing.T) {
	for _, name := range []string{"advanced.config", "manifests.yaml", "listing.txt"} {
		text := fixture(t, name)
		want := convert(t, importer.Options{}, eu(text))
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for i, saved := range []string{"\ufeff" + text, utf16, strings.ReplaceAll(text, "\n", "\r\n"), "\n\n" + text + "\n\n", strings.TrimSpace(text),
			strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "\n", "  \n")} {
			if got := convert(t, importer.Options{}, eu(saved)); got != want {
				t.Errorf("%s, variant %d:\n%s\nwant:\n%s", name, i, got, want)
			}
		}
	}
}

func TestAnyPartOfAnExportIsRead(t *testing.T) {
	const value = `{"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://u:canary@us"}`
	one := parameter("shovel", "s", value)
	run(t, map[string][]string{
		"one parameter":       {one, "name: s\n"},
		"the body of a PUT":   {`{"value": ` + value + `}`, "name: eu\n"},
		"a key of Kubernetes": {`{"global_parameters": [{"name": "g", "value": {"apiVersion": 1}}], "parameters": [` + one + `]}`, "1 links"},
		"a bare value":        {value, "name: eu\n"},
		"a page":              {`{"page": 1, "items": [` + one + `]}`, "1 links"},
		"several in a row":    {one + "\n[" + parameter("shovel", "t", value) + "]\n[]", "2 links"},
		"a table":             {"component\tname\tvalue\nshovel\ts\t" + value, "1 links", "/ is assumed"},
		"with no header":      {"shovel\ts\t" + value, "1 links"},
		"CSV":                 {"component,name,value\nshovel,s,\"" + strings.ReplaceAll(value, `"`, `""`) + `"`, "1 links"},
		"tables with banners": {fixture(t, "listing.txt"), "2 links", "vhost: shop, queue: jobs.safe", "!jobs.fast", "!is assumed"},
		"users":               {`{"users": [{"name": "u", "password_hash": "canary"}]}`, "it holds no shovel"},
		"a list of vhosts":    {`[{"name": "v", "messages": 1, "tracing": false, "default_queue_type": "quorum"}]`, "it holds no shovel"},
		"a binding":           {`{"source": "x", "destination": "q", "arguments": {}}`, "it holds no shovel"},
		"operator policies":   {"Listing operator policy overrides for vhost \"v\" ...\nv\tp\t.*\tall\t{}\t0", "it holds no shovel"},
	})

	upstream := eu(`{"vhost": "v", "component": "federation-upstream", "name": "us", "value": {"uri": "amqp://us"}}`)
	for part, want := range map[string]string{
		`[{"name": "q", "durable": true, "arguments": {}}]`:                     "queue: q",
		`{"name": "q", "type": "quorum", "policy": "p", "messages": 3}`:         "queue: q",
		`[{"name": "q", "arguments": [["x-queue-type", "longstr", "quorum"]]}]`: "queue: q",
		`[{"name": "q", "messages": 0}]`:                                        "taken for classic",
		"Listing queues for vhost v ...\nname\nq":                               "queue: q",
		`[{"name": "q", "type": "x-consistent-hash"}]`:                          "exchange: q",
		"name\ttype\n\tdirect\nq\ttopic":                                        "exchange: q",
	} {
		inputs := []importer.Input{upstream, eu(policy("p", "^q$", "all", 0, toUS)), {Path: "part", Cluster: "eu", VHost: "v", Data: []byte(part)}}
		wantAll(t, convert(t, importer.Options{}, inputs...), want, "1 links")
	}
	wantAll(t, convert(t, importer.Options{}, unnamed("a.json", one+`[{"name": "cluster_name", "value": "rabbit@west"}]`)), "cluster: west")
}

func TestAFileThatCannotBeReadIsNamedForWhatItIs(t *testing.T) {
	const formats = "import reads a definitions export or any part of one, advanced.config"
	for text, want := range map[string][]string{
		"# mq\nresource \"rabbitmq_shovel\" \"s\" {\n  uri = \"canary\"\n}": {"Terraform's HCL", formats, "rabbitmqctl export_definitions"},
		`{"version": 4, "terraform_version": "1.9.0"}`:                      {"Terraform's state", formats},
		"#!/bin/sh\nrabbitmqctl set_parameter shovel s '{}'":                {"a script", formats},
		"listeners.tcp.default = 5672\ndefault_pass = canary":               {"rabbitmq.conf", formats},
		"\x1b[1;39m{}":                      {"colour codes"},
		"<!doctype html>":                   {"HTML", formats},
		"\x1f\x8b\x08\x00":                  {"compressed", formats},
		"[section]\nkey = canary":           {"no format", formats},
		"rabbitmq:\n  password: canary":     {"no format", formats},
		`{"error": "not_authorized"}`:       {"an error from the management API"},
		`[{"name": "s", "type": "static"}]`: {"the status of shovels"},
		`[{"upstream": "u", "type": "exchange", "uri": "amqp://h"}]`: {"the status of shovels"},
		"{parameters: []}":                                    {"eu.json:1: not valid JSON"},
		"[]\n[]\n[,]":                                         {"eu.json:3: not valid JSON"},
		"[{rabbit, []},\n].":                                  {"eu.json:2: not valid Erlang"},
		advanced("\n{<<\"s\">>, []}"):                         {"eu.json:2: a shovel must be"},
		"component\tname\tvalue\nshovel  s  canary":           {"eu.json:2: this is not a row"},
		"apiVersion: v1\nkind: Secret\ndata: \"canary\n":      {"eu.json:3: not valid YAML"},
		"apiVersion: v1\nmetadata:\n  name: {{ .Values.a }}":  {"eu.json:3: this is a template", "helm template"},
		shovelManifest("name: a") + shovelManifest("name: b"): {"several clusters", "leave out eu="},
	} {
		_, err := importer.Import([]importer.Input{eu(text)}, importer.Options{})
		wantAll(t, fmt.Sprint(err), append(want, "!canary")...)
	}
}

func TestAHundredLikeProblemsAreOneMessage(t *testing.T) {
	var shovels []string
	for i := range 100 {
		shovels = append(shovels, parameter("shovel", fmt.Sprint(i), fmt.Sprintf(`{"src-uri": "amqp://", "src-queue": "q%d", "dest-uri": "amqp://u:p@h%[1]d", "colour": 1, "src-prefetch-count": %[1]d}`, i)))
	}
	input := eu(export(strings.Join(append(shovels, parameter("shovel", "odd", `{"src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://u:p@h", "shape": 1}`)), ","), "", ""))
	notes := func(opts importer.Options) string {
		_, notes, _ := strings.Cut(convert(t, opts, input), "\nnot converted: ")
		return notes
	}
	short := notes(importer.Options{})
	if wantAll(t, short, `"colour" is unknown (and 99 more like it`, `"shape" is unknown`+"\n", "as a ceiling (and 99 more"); strings.Count(short, "\n") > 20 {
		t.Errorf("too many notes:\n%s", short)
	}
	if all := notes(importer.Options{AllNotes: true}); strings.Count(all, `"colour" is unknown`) != 100 {
		t.Errorf("not every note is listed:\n%s", all)
	}
	_, err := importer.Import(slices.Repeat([]importer.Input{eu("?")}, 100), importer.Options{})
	wantAll(t, fmt.Sprint(err), "and 96 more files")
}
