package config_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func everyKey(t testing.TB) string { return read(t, "testdata/every-key.yaml") }

func schemaText(t *testing.T) string {
	t.Helper()
	schema, err := config.Schema()
	if err != nil {
		t.Fatal(err)
	}
	return string(schema)
}

// validator returns what an editor would say of a file.
func validator(t *testing.T) func(file string) error {
	t.Helper()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(schemaText(t)))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", doc); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("schema.json")
	return func(file string) error {
		var value any
		if err := yaml.Unmarshal([]byte(file), &value); err != nil {
			t.Fatal(err)
		}
		asJSON, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		if value, err = jsonschema.UnmarshalJSON(bytes.NewReader(asJSON)); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
}

func TestSchemaAndLoaderAgree(t *testing.T) {
	validate := validator(t)
	agree := func(file string, valid bool) {
		t.Helper()
		_, loaded := config.Parse("w.yaml", []byte(file), secretless("N", "5"))
		if checked := validate(file); (loaded == nil) != valid || (checked == nil) != valid {
			t.Errorf("want valid=%t; the loader says %v, and the schema %v, of:\n%s", valid, loaded, checked, file)
		}
	}
	agree(everyKey(t), true)
	agree("x-anchors: [1]\n"+withLinks(queues)+"defaults:\n", true)
	for _, keys := range []string{
		"prefetch: auto", "prefetch: 65535", "prefetch: '20'", "prefetch: '${N}'", "ordered: no", "stall_timeout: 1m 30s",
		"max_inflight_bytes: 64 MB", "max_inflight_bytes: 1.5Gi", "buffer: {message_ttl: 0}", "buffer: {message_ttl: 7d}", "lane_header: 5",
	} {
		agree(withLinks(exchanges+", "+keys), true)
	}
	for _, keys := range []string{
		"prefetch: 0", "prefetch: 65536", "prefetch: fast", "prefetch: [1]", "max-hops: 1", "ordered: 1", "stall_timeout: 30", "stall_timeout: ''",
		"max_inflight_bytes: lots", "ack_mode: never", "buffer: {ttl: 1h}", "buffer: 5", "set_headers: [a]", "lane_header: ''", "between: eu",
	} {
		agree(withLinks(exchanges+", "+keys), false)
	}
	agree(withCluster("heartbeat: 1s"), false)
	agree(strings.Replace(withLinks(queues), "l0", "a.b", 1), false)
}

func TestEveryKeyIsExercisedAndDocumented(t *testing.T) {
	fixture, manual := everyKey(t), read(t, "../../docs/configuration.md")
	var visit func(node any)
	visit = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, item := range node {
				visit(item)
			}
		case map[string]any:
			properties, _ := node["properties"].(map[string]any)
			for key := range properties {
				if !regexp.MustCompile(`\b` + key + `:`).MatchString(fixture) {
					t.Errorf("testdata/every-key.yaml lacks %s", key)
				}
				if !regexp.MustCompile("[`.]" + key + "[`:.]").MatchString(manual) {
					t.Errorf("docs/configuration.md lacks %s", key)
				}
			}
			for _, child := range node {
				visit(child)
			}
		}
	}
	var schema any
	if err := json.Unmarshal([]byte(schemaText(t)), &schema); err != nil {
		t.Fatal(err)
	}
	visit(schema)
}

func TestTheCommittedSchemaIsCurrent(t *testing.T) {
	if read(t, "../../examples/wanbridge.schema.json") != schemaText(t)+"\n" {
		t.Error("out of date; run: go run ./cmd/wanbridge schema > examples/wanbridge.schema.json")
	}
}

func TestEveryExamplePassesCheck(t *testing.T) {
	paths, err := filepath.Glob("../../examples/*.yaml")
	if err != nil || len(paths) < 3 {
		t.Fatalf("found the examples %v: %v", paths, err)
	}
	validate := validator(t)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file := read(t, path)
			if !strings.HasPrefix(file, "# yaml-language-server: $schema=wanbridge.schema.json\n") {
				t.Error("its first line does not point editors to the schema")
			}
			if err := validate(file); err != nil {
				t.Error(err)
			}
			load(t, file, config.Options{LookupEnv: func(string) (string, bool) { return "value", true }})
			for _, w := range load(t, file, secretless()).Warnings {
				if !strings.Contains(w.Message, "a buffer with no limit") { // every choice of buffer has its warning
					t.Error(w)
				}
			}
		})
	}
}
