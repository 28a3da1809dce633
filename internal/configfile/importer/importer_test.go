package importer_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func parameter(component, name, value string) string {
	return fmt.Sprintf(`{"vhost": "v", "component": %q, "name": %q, "value": %s}`, component, name, value)
}

func export(parameters, policies, rest string) string {
	return fmt.Sprintf(`{"parameters": [%s], "policies": [%s]%s}`, parameters, policies, rest)
}

// shovel returns an export with a shovel from its own broker to us, unless the keys say otherwise.
func shovel(keys string) string {
	return export(parameter("shovel", "s", `{"src-uri": "amqp://", "dest-uri": "amqp://u:canary@us", `+keys+`}`), "", "")
}

func shovelTo(uri string) string {
	return shovel(`"src-queue": "a", "dest-queue": "b", "dest-uri": ` + uri)
}

func policy(name, pattern, applyTo string, priority int, definition string) string {
	return fmt.Sprintf(`{"vhost": "v", "name": %q, "pattern": %q, "apply-to": %q, "priority": %d, "definition": {%s}}`, name, pattern, applyTo, priority, definition)
}

const toUS = `"federation-upstream": "us"`

// federated returns an export with the upstreams us and ap, a set of both, and a few objects.
func federated(upstreamKeys string, policies ...string) string {
	return export(strings.Join([]string{
		parameter("federation-upstream", "us", `{"uri": "amqp://u:canary@us"`+upstreamKeys+`}`),
		parameter("federation-upstream", "ap", `{"uri": "amqp://u:canary@ap/%2f"}`),
		parameter("federation-upstream-set", "both", `[{"upstream": "us", "max-hops": 3}, {"upstream": "ap", "exchange": "far"}, {"upstream": "gone"}]`),
	}, ","), strings.Join(policies, ","), `,
		"exchanges": [{"vhost": "v", "name": "x.a"}, {"vhost": "v", "name": "x.b"}, {"vhost": "v", "name": "x.hidden", "internal": true}],
		"queues": [{"vhost": "v", "name": "q.classic", "arguments": []}, {"vhost": "v", "name": "q.quorum", "arguments": {"x-queue-type": "quorum"}},
			{"vhost": "v", "name": "q.stream", "type": "stream"}, {"vhost": "v", "name": "q federation: x", "arguments": {"x-internal-purpose": "federation"}}]`)
}

// convert returns the file and then the notes. It fails the test if they hold a password, or if the
// file does not load once the variables that it lists are set.
func convert(t *testing.T, opts importer.Options, inputs ...importer.Input) string {
	t.Helper()
	result, err := importer.Import(inputs, opts)
	if err != nil {
		t.Fatal(err)
	}
	output := string(result.YAML)
	for _, note := range result.Notes {
		output += note.String() + "\n"
	}
	if strings.Contains(strings.ToLower(output), "canary") {
		t.Errorf("a password is shown:\n%s", output)
	}
	if result.YAML != nil {
		wantLoads(t, result)
	}
	return output + fmt.Sprintf("%d links\n", result.Links)
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func wantLoads(t *testing.T, result importer.Result) {
	t.Helper()
	cfg, err := config.Parse("w.yaml", result.YAML, config.Options{LookupEnv: func(name string) (string, bool) {
		listed := strings.Contains(string(result.YAML), "\n#   "+name+": ")
		switch {
		case strings.HasSuffix(name, "URI"):
			return "amqp://u:p@" + name, listed
		case strings.HasSuffix(name, "URL"):
			return "http://" + name, listed
		}
		return "1", listed
	}})
	if err != nil || len(cfg.Links) != result.Links {
		t.Fatalf("the file does not load as %d links: %v\n%s", result.Links, err, result.YAML)
	}
}

func eu(data string) importer.Input {
	return importer.Input{Path: "eu.json", Data: []byte(data), Cluster: "eu"}
}

// wantAll checks for each fragment, or, if it starts with !, for its absence.
func wantAll(t *testing.T, output string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if text, absent := strings.CutPrefix(fragment, "!"); strings.Contains(output, text) == absent {
			t.Fatalf("want %q in:\n%s", fragment, output)
		}
	}
}

// run converts the first string of each case, and expects the others.
func run(t *testing.T, cases map[string][]string) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { wantAll(t, convert(t, importer.Options{}, eu(c[0])), c[1:]...) })
	}
}

func TestShovels(t *testing.T) {
	const queues = `"src-queue": "a", "dest-queue": "b", `
	run(t, map[string][]string{
		"queue to queue": {shovel(queues + `"src-queue-args": {"x-max-length": 5}, "dest-queue-args": [], "src-consumer-args": {"x-priority": 1}`),
			"from: {cluster: eu, vhost: /, queue: a, declare: true, arguments: {x-max-length: 5}, consumer_arguments: {x-priority: 1}}\n    to: {cluster: us, queue: b}\n",
			"uri: ${EU_URI}", "username: u\n    password: ${US_PASSWORD}", "!run_at", "!is unknown"},
		"pulling":           {shovel(queues + `"src-uri": "amqp://u:canary@us/far", "dest-uri": "amqp://localhost/v"`), "cluster: us, vhost: far", "to: {cluster: eu, vhost: v", "run_at: destination"},
		"between others":    {shovel(queues + `"src-uri": "amqp://u:canary@ap"`), "neither of its ends", "!run_at", "!  eu:"},
		"from an exchange":  {shovel(`"src-exchange": "x", "dest-exchange": "", "dest-exchange-key": "k"`), `exchange: x, bindings: [""]`, `exchange: "", routing_key: k`, "max_hops: 8"},
		"the message's own": {shovel(`"src-queue": "a"`), "to: {cluster: us, keep_exchange: true}"},
		"a queue wins":      {shovel(queues + `"dest-exchange-key": "k"`), "to: {cluster: us, queue: b}"},
		"predeclared":       {shovel(queues + `"src-predeclared": true, "dest-predeclared": true, "dest-queue-args": {"a": 1}`), "queue: a}", "queue: b, declare: false}"},
		"legacy keys": {shovel(queues + `"prefetch-count": "7", "delete-after": "never", "add-forward-headers": true, "add-timestamp-header": true, "publish-properties": {"app_id": "old"}`),
			"prefetch of 7", "x-shovelled is", "x-shovelled-timestamp", "app_id: old", "!is unknown"},
		"current keys win": {shovel(queues + `"prefetch-count": 7, "src-prefetch-count": 8, "publish-properties": {"app_id": "old"}, "dest-publish-properties": {"type": "1", "timestamp": 86400, "cluster_id": "c"}`),
			"prefetch of 8", `set_properties: {timestamp: "1970-01-02T00:00:00Z", type: "1"}`, "cluster_id"},
		"delivery":         {shovel(queues + `"ack-mode": "no-ack", "reconnect-delay": 120.0`), "ack_mode: no-ack", "reconnect_delay: 2m"},
		"no reconnect":     {shovel(queues + `"reconnect-delay": 0`), "always reconnects", "!reconnect_delay"},
		"local":            {shovel(queues + `"src-protocol": "local"`), "1 links", "src-protocol is local"},
		"unknown keys":     {shovel(queues + `"colour": "canary", "reconnect-delay": "soon"`), `the key "colour" is unknown`, "reconnect-delay is not a whole number"},
		"another protocol": {shovel(queues + `"src-protocol": "mqtt"`), "0 links", `not converted: shovel "s" in vhost "v" of eu: src-protocol is unknown`},
		"delete-after":     {shovel(queues + `"src-delete-after": 100`), "0 links", "wanbridge move"},
		"internal":         {shovel(queues + `"internal": true`), "0 links", "another plugin"},
		"no source":        {shovel(`"dest-queue": "b"`), "0 links", "exactly one of"},
		"onto itself":      {shovel(`"src-queue": "a", "dest-queue": "a", "dest-uri": "amqp://"`), "0 links", "would not be valid: link.to: the link leads onto itself"},
		"from a stream":    {shovel(queues + `"src-consumer-args": {"x-stream-offset": 40}`), "stream: a, start: 40}", "queue: b"},
		"two streams": {shovel(queues + `"src-queue-args": {"x-queue-type": "stream"}, "dest-queue-args": {"x-queue-type": "stream"}, "ack-mode": "on-publish"`),
			"stream: a, start: next}", "stream: b}", "!\n    ack_mode"},
		"awkward names": {export(parameter("shovel", "日本\n語", `{"src-uri": "amqp://", "dest-uri": "amqp://", "src-queue": "a: #b", "dest-queue": "$SYS"}`)+","+
			parameter("shovel", "中文", `"{\"src-uri\": \"amqp://\", \"dest-uri\": \"amqp://\", \"src-queue\": \"c\"}"`), "", ""),
			"name: link\n", "name: link-2\n", `queue: "a: #b"`, "queue: $SYS"},
		"another component": {export(parameter("vhost-limits", "limits", "{}"), "", ""), `"vhost-limits" belong to neither plugin`},
	})
}

func TestURIs(t *testing.T) {
	run(t, map[string][]string{
		"a list": {shovelTo(`["amqp://u:canary@a:5673/x", "amqp://other:canary@[::2]/y"]`),
			"uri: ['amqp://a:5673', 'amqp://[::2]']", "vhost: x", "different vhosts", `permissions of "other"`},
		"TLS wins":        {shovelTo(`["amqp://u:canary@us", "amqps://u:canary@us?cacertfile=/ca"]`), "uri: amqps://us\n", "ca_file: /ca", "differ in their scheme"},
		"a port too high": {shovelTo(`"amqp://u:canary@us:70000"`), "0 links", "clusters.us-70000.uri: the port is out of range"},
		"no user":         {shovelTo(`"amqp://us"`), "username: ${US_USER}"},
		"a bare slash":    {shovelTo(`"amqp://me%40corp:can@ry-canary@US/"`), "username: me@corp", "ends in a slash"},
		"TLS": {shovelTo(`"amqps://us?cacertfile=/ca&certfile=/c&keyfile=/k&password=canary@1&verify=verify_peer&server_name_indication=mq&auth_mechanism=external&heartbeat=30&depth=2"`),
			"auth: external\n    heartbeat: 30s\n    tls:\n      ca_file: /ca\n      cert_file: /c\n      key_file: /k\n      server_name: mq\n", "passphrase", `"depth"`, "!US_PASSWORD"},
		"unverified":         {shovelTo(`"amqps://u:canary@us?verify=verify_none&certfile=/both"`), "insecure_skip_verify: true", "key_file: /both"},
		"now verified":       {shovelTo(`"amqps://u:canary@us"`), "is now verified"},
		"an unescaped slash": {shovelTo(`"amqp://u:12/canary@us"`), "0 links", "dest-uri is not an AMQP URI"},
		"an unescaped query": {shovelTo(`"amqp://u:a@canary?b@us"`), "0 links"},
		"placeholders": {shovelTo(`"amqp://{{ mq_user }}:${CANARY}@{{ .Values.us.host }}:$PORT/<vhost>"`),
			"uri: amqp://${US_HOST}:${PORT}", "username: ${MQ_USER}", "vhost: '${VHOST}'"},
		"all a placeholder": {shovelTo(`"${US_URI}"`), "uri: ${US_URI}", "!username"},
		"in a name":         {shovel(`"src-queue": "jobs.{{ env }}", "dest-queue": "b"`), "queue: 'jobs.${ENV}'"},
	})
}

func TestFederation(t *testing.T) {
	exchanges := policy("p", `^x\.`, "exchanges", 1, toUS)
	run(t, map[string][]string{
		"a pattern": {federated("", exchanges), "1 links",
			"name: p_us_eu\n    from: {cluster: us, vhost: v, exchange_pattern: ^x\\., bindings: follow}\n    to: {cluster: eu, vhost: v}\n    run_at: destination\n",
			"management: http://us:15672", "management: ${EU_MANAGEMENT_URL}", `federation-upstream "ap" in vhost "v" of eu: no policy`},
		"every key": {federated(`, "max-hops": 99, "message-ttl": 1500, "queue-type": "classic", "trust-user-id": true, "ack-mode": "on-publish", "reconnect-delay": 1,
			"prefetch-count": 10, "expires": 1, "ha-policy": "all", "resource-cleanup-mode": "never", "bind-nowait": true, "channel-use-mode": "single", "consumer-tag": "t", "queue": "q"`, exchanges),
			"max_hops: 32", "buffer: {queue_type: classic, message_ttl: 1500ms}", "trust_user_id: true", "ack_mode: on-publish", "reconnect_delay: 1s",
			"expires has no", "ha-policy is", "wanbridge prune", "bind-nowait", "!is unknown"},
		"queues":      {federated(`, "max-hops": 2`, policy("p", "^q", "queues", 0, toUS)), "queue_pattern: ^q}", "on_demand: true", "!max_hops"},
		"both kinds":  {federated("", policy("p", "", "all", 0, toUS)), "2 links", "name: p-exchanges_us_eu", "queue_pattern: .*"},
		"literals":    {federated("", policy("p", `^(x\.a|later)$`, "exchanges", 0, toUS)), "2 links", "exchange: x.a", "exchange: later", "!management: http"},
		"a known one": {federated("", policy("p", `^x\.a$`, "all", 0, toUS)), "1 links", "exchange: x.a"},
		"built in":    {federated("", policy("p", `^amq\.topic$`, "all", 0, toUS)), "1 links", "exchange: amq.topic"},
		"one type":    {federated("", policy("p", "^q", "quorum_queues", 0, toUS)), "1 links", "queue: q.quorum, declare: true", "later ones need links"},
		"streams":     {federated("", policy("p", "^q", "streams", 0, toUS)), "0 links", "no link results"},
		"not amq.":    {federated("", policy("p", `^(?!amq\.).*`, "exchanges", 0, toUS)), `exchange_pattern: ^.*, except: ^amq\.,`},
		"PCRE":        {federated("", policy("p", `(?<!tmp)$`, "exchanges", 0, toUS)), "0 links", "PCRE"},
		"a set": {federated("", policy("p", `^x\.`, "exchanges", 0, `"federation-upstream-set": "both"`)), "3 links", "max_hops: 3",
			"from: {cluster: ap, exchange: far, bindings: follow}\n    to: {cluster: eu, vhost: v, exchange: x.b}", "!x.hidden", `upstream "gone" does not exist`},
		"the set of all":     {federated("", policy("p", "x", "exchanges", 0, `"federation-upstream-set": "all"`)), "2 links", "p_ap_eu", "p_us_eu"},
		"a missing set":      {federated("", policy("p", "x", "exchanges", 0, `"federation-upstream-set": "none"`)), "0 links", `set "none" does not exist`},
		"upstreams by match": {federated("", policy("p", "x", "exchanges", 0, `"federation-upstream-pattern": "^a", "ha-mode": "all"`)), "1 links", "p_ap_eu", "also sets ha-mode"},
		"outranked in part": {federated("", exchanges, policy("high", "b$", "all", 2, `"max-length": 1`), policy("low", "a$", "all", 0, ""),
			policy("elsewhere", "^y", "all", 2, ""), policy("queues", "a$", "queues", 2, "")), "except: b$,", `"high" outranks it`},
		"outranked wholly":    {federated("", exchanges, policy("high", ".*", "all", 2, "")), "0 links"},
		"outranked by a type": {federated("", policy("p", "^q", "queues", 0, toUS), policy("high", ".*", "quorum_queues", 2, "")), "1 links", "queue: q.classic"},
		"tied":                {federated("", exchanges, policy("twin", "a$", "all", 1, "")), "1 links", "same priority"},
	})
}

func TestExpandListsTodaysObjects(t *testing.T) {
	output := convert(t, importer.Options{Expand: true}, eu(federated("", policy("p", "^[xq]", "all", 0, toUS))))
	wantAll(t, output, "4 links", "x-a_us_eu", "x-b_us_eu", "q-classic_us_eu", "q-quorum_us_eu", "!_pattern")
}

func TestAGivenAddressKeepsTheExportsUserAndParameters(t *testing.T) {
	output := convert(t, importer.Options{URIs: map[string][]string{"west": {"amqps://us"}}}, eu(shovelTo(`"amqps://mover:canary@us?cacertfile=/ca"`)))
	wantAll(t, output, "west:\n    uri: amqps://us\n    username: mover\n    password: ${WEST_PASSWORD}\n    tls:\n      ca_file: /ca\n")
}

func TestSeveralClustersBecomeOneFile(t *testing.T) {
	site := func(file, reported, other string) importer.Input {
		return importer.Input{Path: file, Data: []byte(export(parameter("federation-upstream", "peer", `{"uri": "amqp://u:canary@`+other+`"}`),
			policy("p", "^x$", "exchanges", 0, `"federation-upstream": "peer"`), `, "original_cluster_name": "`+reported+`"`))}
	}
	t.Run("by the hosts that they report", func(t *testing.T) {
		output := convert(t, importer.Options{}, site("a.json", "rabbit@mq.eu", "mq.us"), site("b.json", "rabbit@mq.us", "MQ.eu:5672"))
		wantAll(t, output, "x_mq-us_mq-eu", "x_mq-eu_mq-us", "!_URI", "!-2")
	})
	clones := []importer.Input{site("dir/eu.json", "rabbit@localhost", "lb.us"), site("us.json", "rabbit@localhost", "lb.eu")}
	t.Run("by flags", func(t *testing.T) {
		output := convert(t, importer.Options{
			URIs:       map[string][]string{"eu": {"amqp://me:canary@lb.eu"}, "us": {"amqps://me@lb.us"}, "typo": {"amqp://x"}},
			Management: map[string][]string{"us": {"https://api.us"}},
		}, clones...)
		wantAll(t, output, "x_us_eu", "x_eu_us", "uri: amqps://lb.us\n    username: me", "management: https://api.us", "management: http://lb.eu:15672", "cluster typo: a flag names it")
	})
	t.Run("never by a guess", func(t *testing.T) {
		wantAll(t, convert(t, importer.Options{}, clones...), "x_lb-us_eu", "pass --uri NAME=amqp://lb.us")
	})
}

func TestPartialExports(t *testing.T) {
	whole := federated("", policy("p", "^x", "exchanges", 0, toUS))
	want := convert(t, importer.Options{}, eu(whole))
	oneVHost := strings.ReplaceAll(whole, `"vhost": "v", `, "")
	parameters, _, _ := strings.Cut(strings.TrimPrefix(whole, `{"parameters": `), `, "policies"`)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	if err != nil {
		t.Fatal(err)
	}
	for name, inputs := range map[string][]importer.Input{
		"a vhost that says which": {eu(`{"original_vhost_name": "v", ` + oneVHost[1:])},
		"a vhost named by a flag": {{Cluster: "eu", VHost: "v", Data: []byte(oneVHost)}},
		"replies of the API":      {eu(parameters), eu("[" + policy("p", "^x", "exchanges", 0, toUS) + "]")},
		"the same twice":          {eu(whole), eu(whole)},
		"a BOM":                   {eu("\ufeff" + whole)},
		"UTF-16":                  {eu(utf16)},
	} {
		if got := convert(t, importer.Options{}, inputs...); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", name, got, want)
		}
	}
	wantAll(t, convert(t, importer.Options{}, eu(oneVHost)), "/ is assumed", "to: {cluster: eu, vhost: /}")
}

func TestBadInputIsRefused(t *testing.T) {
	good := importer.Input{Path: "a/definitions.json", Data: []byte(shovelTo(`"amqp://us"`))}
	twin := good
	twin.Path = "b/definitions.json"
	for want, c := range map[string]struct {
		inputs []importer.Input
		uris   map[string][]string
	}{
		"eu.json:2: not valid JSON":        {inputs: []importer.Input{eu("{\n\"password\": canary}")}},
		"eu.json:1: the file is empty":     {inputs: []importer.Input{eu("")}},
		"eu.json:2: the file is cut short": {inputs: []importer.Input{eu("{\n\"password\": \"canary")}},
		"eu.json:1: not valid JSON":        {inputs: []importer.Input{eu(`{"queues": [],}`)}}, // wrong in its last byte, and not cut short
		"which are Markdown":               {inputs: []importer.Input{eu("```json\n[]\n```\n")}},
		"eu.json: this is in no format":    {inputs: []importer.Input{eu(`{"clusters": {}}`)}},
		"parameters has a value of the":    {inputs: []importer.Input{eu(`{"parameters": "canary"}`)}},
		"would both be the cluster":        {inputs: []importer.Input{good, twin}},
		"must say which cluster":           {[]importer.Input{good, eu("[]")}, map[string][]string{"": {"amqp://h"}}},
		"--uri for eu is not an AMQP URI ": {[]importer.Input{eu("[]")}, map[string][]string{"": {"u:canary@h"}}},
	} {
		_, err := importer.Import(c.inputs, importer.Options{URIs: c.uris})
		wantAll(t, fmt.Sprint(err), want, "!canary")
	}
}

func FuzzImport(f *testing.F) {
	for _, name := range []string{"eu.json", "advanced.config", "manifests.yaml", "listing.txt"} {
		f.Add(fixture(f, name))
	}
	f.Add(shovelTo(`"amqps://{{u}}:p@${H}:1/v?certfile=c&auth_mechanism=external"`))
	f.Add(federated("", policy("p", `^(?!a|b)x`, "all", 0, `"federation-upstream-set": "both"`), policy("q", "^(a|b)$", "quorum_queues", 1, toUS)))
	f.Fuzz(func(t *testing.T, data string) {
		result, err := importer.Import([]importer.Input{eu(data)}, importer.Options{})
		if err != nil && !strings.HasPrefix(err.Error(), "eu.json") {
			t.Fatalf("one definition spoils the whole import: %v", err)
		}
		if err == nil && (result.Links > 0) != (result.YAML != nil) {
			t.Fatalf("%d links in:\n%s", result.Links, result.YAML)
		}
	})
}

func TestWhatTheDefaultsChangeIsWrittenOrSaid(t *testing.T) {
	fleeting := strings.TrimSuffix(shovel(`"src-queue": "a", "dest-queue": "b"`), "}") + `, "queues": [{"vhost": "/", "name": "a", "auto_delete": true}]}`
	run(t, map[string][]string{
		"federated queues":    {federated("", policy("p", "^q", "queues", 0, toUS)), "declare: false", "expiration: keep", "!on_retry"},
		"federated exchanges": {federated("", policy("p", "^x", "exchanges", 0, toUS)), "!declare: false", "on_retry: forward", "on_unroutable: drop"},
		"auto-delete source":  {fleeting, "auto_delete: allow is written", "!declare: true"},
	})
}

func TestAPlainManagementAPIDoesNotBorrowALoginFromTLS(t *testing.T) {
	opts := importer.Options{URIs: map[string][]string{"eu": {"amqps://u@eu"}}, Management: map[string][]string{"eu": {"http://eu:15672"}}}
	wantAll(t, convert(t, opts, eu(federated("", policy("p", "^x", "exchanges", 0, toUS)))), "${EU_MANAGEMENT_PASSWORD}", "sent in clear", "1 links")
}
