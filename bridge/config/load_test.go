package config_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Three clusters on lines 1 to 4, so that what a test adds starts on line 5.
const clusters = `clusters:
  eu: {uri: "amqp://bridge:canary@eu.example/shop", management: "http://eu.example:15672"}
  us: {uri: "amqp://bridge:canary@us.example/shop", management: "http://us.example:15672"}
  ap: {uri: "amqp://bridge:canary@ap.example/shop"}
`

const (
	queues    = "from: {cluster: eu, queue: a}, to: {cluster: us}"
	exchanges = "from: {cluster: eu, exchange: x, bindings: [k]}, to: {cluster: us}"
	streams   = "from: {cluster: eu, stream: s}, to: {cluster: us}"
)

// withLinks returns a file with a link l0, l1 and so on for each set of keys, from line 6.
func withLinks(keys ...string) string {
	file := clusters + "links:\n"
	for i, k := range keys {
		file += fmt.Sprintf("  - {name: l%d, %s}\n", i, k)
	}
	return file
}

// withCluster returns a file whose cluster eu, on line 2, has the given keys.
func withCluster(keys string) string {
	return "clusters:\n  eu: {" + keys + "}\n  us: {uri: 'amqp://us.example'}\nlinks: [{name: l, " + queues + "}]\n"
}

// at returns options for a site whose environment holds only the given names and values.
func at(site string, env ...string) config.Options {
	return config.Options{Site: site, LookupEnv: func(name string) (string, bool) {
		for i := 0; i < len(env); i += 2 {
			if env[i] == name {
				return env[i+1], true
			}
		}
		return "", false
	}}
}

func load(t *testing.T, file string, opts config.Options) *config.Config {
	t.Helper()
	cfg, err := config.Parse("/etc/w.yaml", []byte(file), opts)
	if err != nil {
		t.Fatalf("refused:\n%v\nthe file:\n%.2000s", err, file)
	}
	return cfg
}

func refusal(t *testing.T, file string, opts config.Options) config.Problems {
	t.Helper()
	_, err := config.Parse("w.yaml", []byte(file), opts)
	problems, ok := errors.AsType[config.Problems](err)
	if !ok {
		t.Fatalf("got error %v, want problems with the file:\n%.2000s", err, file)
	}
	if strings.Contains(err.Error(), "canary") {
		t.Errorf("a password is shown: %v", err)
	}
	return problems
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func ids(links []config.Link) (list []string) {
	for _, l := range links {
		list = append(list, l.ID)
	}
	return list
}

func TestUnstatedSettingsHaveTheDocumentedDefaults(t *testing.T) {
	cfg := load(t, withLinks(queues, exchanges), at(""))
	end := func(cluster string, kind config.Kind, name string) config.Endpoint {
		return config.Endpoint{Cluster: cfg.Clusters[cluster], VHost: "shop", Kind: kind, Name: name}
	}
	want := config.Link{
		Name: "l0", ID: "l0", From: config.Source{Endpoint: end("eu", config.Queue, "a")}, To: config.Destination{Endpoint: end("us", config.Queue, "a")},
		RunAt: config.AtSource, AckMode: config.OnConfirm, MaxPrefetch: 30000, MaxInflightBytes: 64 << 20, MaxHops: 8,
		OnUnroutable: config.Park, OnRefused: config.Park, OnFiltered: config.Park,
		OnCycle: config.Drop, OnRetry: config.Drop, Expiration: config.ExpirationRemaining,
		ReconnectDelay: 5 * time.Second, StallTimeout: 30 * time.Second, Lanes: 1, Ordered: true, Audit: config.AuditUndelivered,
	}
	equal(t, "queue link", cfg.Links[0], want)
	equal(t, "NewLink", config.NewLink("l0", want.From, want.To), want)

	want.Name, want.ID, want.MaxHops, want.OnUnroutable, want.OnFiltered = "l1", "l1", 1, config.Auto, config.Drop
	want.From = config.Source{Endpoint: end("eu", config.Exchange, "x"), Bindings: []config.Binding{{Key: "k"}}}
	want.To.Endpoint, want.Buffer.QueueType = end("us", config.Exchange, "x"), "quorum"
	equal(t, "exchange link", cfg.Links[1], want)
}

func TestLoadsAsPeopleWriteIt(t *testing.T) {
	const plain = `clusters:
  zürich: {uri: "amqp://u:p@zh.example:5672/%2F"}
  東京: {uri: "amqp://u:p@tokyo.example:5672/%2F"}
links:
  - name: "1"
    from: {cluster: zürich, queue: Aufträge}
    to: {cluster: 東京, queue: Aufträge}
    max_prefetch: 10000
    max_inflight_bytes: 64000000
    stall_timeout: 90s
    ordered: false
`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	changed := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	want := load(t, plain, at("")).Links
	for name, file := range map[string]string{
		"CRLF":               changed("\n", "\r\n"),
		"BOM":                "\ufeff" + plain,
		"UTF-16":             utf16,
		"document markers":   "---\n" + plain + "---\n",
		"quoted values":      changed("10000", `"10000"`, "false", `'false'`),
		"a number as name":   changed(`"1"`, "1"),
		"YAML 1.1 booleans":  changed("false", "No"),
		"a decimal point":    changed("10000", "10000.0"),
		"decomposed accents": changed("cluster: zürich", "cluster: zu\u0308rich"),
		"underscores":        changed("10000", "10_000"),
		"a leading zero":     changed("10000", "010000"),
		"Helm's numbers":     changed("10000", "1e+04", "64000000", "6.4e+07"),
		"a size with space":  changed("64000000", "64 MB"),
		"a Kubernetes size":  changed("64000000", "62500Ki"),
		"a compound time":    changed("90s", "1m 30s"),
		"no path":            changed(":5672/%2F", ""),
		"a bare slash":       changed("%2F", ""),
		"an unescaped /":     changed("%2F", "/"),
		"a list of one URI":  changed(`uri: "`, `uri: ["`, `F"`, `F"]`),
		"an empty section":   plain + "defaults:\n",
		"variables":          changed("10000", "${N}", "90s", "${UNSET:-90s}"),
		"anchors and merges": "x-slow: &slow {stall_timeout: 90s, ordered: true}\nx-big: &big {max_prefetch: 10000, stall_timeout: 1s}\n" +
			changed("stall_timeout: 90s", "<<: [*slow, *big]", "    max_prefetch: 10000\n", ""),
		"JSON with tabs": `{
	"$schema": "wanbridge.schema.json",
	"clusters": {"z\u00fcrich": {"uri": "amqp://u:p@zh.example"}, "東京":{"uri":"amqp://u:p@tokyo.example"}},
	"links": [{"name": "1", "from": {"cluster": "zürich", "queue": "Aufträge"}, "to": {"cluster": "東京"},
		"max_prefetch": 10000, "max_inflight_bytes": "64MB", "stall_timeout": "90s", "ordered": false}]
}`,
	} {
		t.Run(name, func(t *testing.T) { equal(t, "links", load(t, file, at("", "N", "10000")).Links, want) })
	}
}

func TestDefaultsApplyOnlyWhereTheyCan(t *testing.T) {
	file := withLinks(queues, exchanges+", lanes: 2, buffer: {max_length: 0, message_ttl: 7d}, set_headers: {b: own}", streams) + `defaults:
  lanes: 4
  ordered: false
  ack_mode: on-publish
  on_refused: reject
  on_demand: true
  buffer: {queue_type: classic, max_length: 10}
  set_headers: {a: shared, b: shared}
  max_hops: 3
`
	links := load(t, file, at("")).Links
	summary := func(l config.Link) string {
		return fmt.Sprintln(l.Lanes, l.Ordered, l.AckMode, l.OnRefused, l.OnDemand, l.Buffer, l.SetHeaders, l.MaxHops)
	}
	equal(t, "queues", summary(links[0]), "4 false on-publish reject true { 0s 0 0  <nil>} map[a:shared b:shared] 3\n")
	equal(t, "exchanges", summary(links[1]), "2 false on-publish reject false {classic 168h0m0s 0 0  <nil>} map[a:shared b:own] 3\n")
	equal(t, "streams", summary(links[2]), "1 true on-confirm park false { 0s 0 0  <nil>} map[a:shared b:shared] 3\n")
}

func TestVariablesStayText(t *testing.T) {
	const tricky = "a: [b, #c\n${D} 'e'"
	l := load(t, withLinks(queues+`, set_headers: {v: "${V}", n: "${N}", typed: !!int "${N}", escaped: "$${V} $V", x-max-length: "${N}"}`),
		at("", "V", tricky, "N", "7")).Links[0]
	equal(t, "headers", l.SetHeaders, config.Table{"v": tricky, "n": "7", "typed": int64(7), "escaped": "${V} $V", "x-max-length": int64(7)})
}

func TestTablesKeepTheirTypes(t *testing.T) {
	l := load(t, withLinks(queues+`, set_headers: {s: "1", n: 1, f: 1.5, b: true, word: yes, day: 2026-01-31, none: null, list: [1, a], table: {k: v}}`), at("")).Links[0]
	equal(t, "headers", l.SetHeaders, config.Table{
		"s": "1", "n": int64(1), "f": 1.5, "b": true, "word": "yes", "day": "2026-01-31", "none": nil,
		"list": []any{int64(1), "a"}, "table": config.Table{"k": "v"},
	})
}

func TestStreamStart(t *testing.T) {
	for text, want := range map[string]config.Start{
		"first": {}, "next": {Next: true}, "1500": {Offset: 1500},
		"2026-01-31":                  {Time: time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)},
		"'2026-01-31T09:00:00+01:00'": {Time: time.Date(2026, 1, 31, 8, 0, 0, 0, time.UTC)},
	} {
		equal(t, text, load(t, withLinks("from: {cluster: eu, stream: s, start: "+text+"}, to: {cluster: us}"), at("")).Links[0].From.Start, want)
	}
}

func TestGeneratedNamesNeverChange(t *testing.T) {
	cfg := load(t, strings.ReplaceAll(withLinks(
		"between: [eu, us, ap], from: {exchange: x, bindings: [k]}",
		"from: {cluster: [eu, us], queue: a}, to: {cluster: [us]}",
		"from: {cluster: eu, queue_pattern: ^a, except: [b$]}, to: {cluster: us}",
	), " ap", " 東京"), at(""))
	equal(t, "names", ids(cfg.Links), []string{
		"l0_eu_us", "l0_eu_-_59fbd20fb339", "l0_us_eu", "l0_us_-_d66d3c209fa3", "l0_-_eu_2cf25f1a9fb5", "l0_-_us_2e8b6e6c2a7a", "l1_eu_us", "l2",
	})

	pattern := cfg.Links[len(cfg.Links)-1]
	matches := pattern.From.Matcher()
	equal(t, "matches", []bool{matches("a.c"), matches("a.b"), matches("c")}, []bool{true, false, false})
	l := pattern.For("a.c")
	equal(t, "match", []string{l.Name, l.ID, l.From.Name, l.To.Name, l.From.Pattern}, []string{"l2_a-c_5c6a5b6a9eca", "l2_a-c_5c6a5b6a9eca", "a.c", "a.c", ""})
}

func TestEveryMatchOfAPatternGetsItsOwnValidName(t *testing.T) {
	pattern := load(t, withLinks("from: {cluster: eu, queue_pattern: .}, to: {cluster: us, queue: all}"), at("")).Links[0]
	long := strings.Repeat("x", 254)
	file := clusters + "links:\n"
	for i, object := range []string{"a.b", "a-b", "a b", "a_b", "ü", "ö", "\xff", long + "1", long + "2"} {
		l := pattern.For(object)
		equal(t, "destination", l.To.Name, "all")
		file += fmt.Sprintf("  - {name: %s, from: {cluster: eu, queue: q%d}, to: {cluster: us}}\n", l.Name, i)
	}
	load(t, file, at("")) // refuses invalid and repeated names
}

func TestRepeatedNamesGetQualifiedIDs(t *testing.T) {
	file := strings.NewReplacer("l1", "l0", "l2", "l0").Replace(withLinks(
		"from: {cluster: us, queue: a}, to: {cluster: ap}", queues, "from: {cluster: eu, vhost: /, queue: b}, to: {cluster: ap}", exchanges))
	equal(t, "IDs", ids(load(t, file, at("")).Links), []string{"l0@us", "l0@eu:shop", "l0@eu:/", "l3"})
}

func TestLoadNamesTheFileAndItsHash(t *testing.T) {
	path := filepath.Join(t.TempDir(), "w.yaml")
	hashOf := func(file string) string {
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(path, at(""))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "path", cfg.Path, path)
		return cfg.Hash
	}
	if first := hashOf(withLinks(queues)); len(first) != 64 || first != hashOf(withLinks(queues)) || first == hashOf(withLinks(streams)) {
		t.Errorf("the hash %q does not follow the content", first)
	}
	if _, err := config.Load(path+".missing", at("")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestALinkIsUnchangedByEditsElsewhere(t *testing.T) {
	before := load(t, withLinks(queues), at("")).Links[0]
	after := load(t, "# moved down\n"+withLinks(queues, exchanges), at("")).Links[0]
	equal(t, "link", after, before)
	if reflect.DeepEqual(before, load(t, strings.ReplaceAll(withLinks(queues), "canary", "rotated"), at("")).Links[0]) {
		t.Error("a new password does not change the link")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(withLinks(queues, exchanges, streams, "between: [eu, us], from: {exchange_pattern: a, bindings: follow}"), "eu")
	f.Add(withCluster(`uri: ["amqps://u:${P}@h?heartbeat=1"], local: {uri: "amqp://h"}, relay: {listen: ":1"}`), "")
	f.Add(everyKey(f), "us")
	f.Fuzz(func(t *testing.T, file, site string) {
		opts := at(site, "P", "canary\x01")
		opts.WithoutSecrets = true
		cfg, err := config.Parse("w.yaml", []byte(file), opts)
		problems, refused := errors.AsType[config.Problems](err)
		if refused == (cfg != nil) {
			t.Fatalf("got %v and %v, want a configuration or its problems", cfg, err)
		}
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 || strings.Contains(p.Message, "canary\x01") {
				t.Errorf("bad problem: %v", p)
			}
		}
	})
}
