package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// wantOne checks that there is one problem, and that it has each of the |-separated fragments.
func wantOne(t *testing.T, problems config.Problems, fragments string) {
	t.Helper()
	for fragment := range strings.SplitSeq(fragments, "|") {
		if len(problems) != 1 || !strings.Contains(problems.Error(), fragment) {
			t.Fatalf("got:\n%v\nwant one problem with %q", problems, fragment)
		}
	}
}

func TestEachMistakeGetsOneMessageWithPlaceAndRemedy(t *testing.T) {
	from := func(keys string) string { return withLinks("from: {cluster: eu, " + keys + "}, to: {cluster: us}") }
	to := func(keys string) string {
		return withLinks("from: {cluster: eu, queue: a}, to: {cluster: us, " + keys + "}")
	}
	uri := func(text string) string { return withCluster("uri: '" + text + "'") }
	password := func(text string) string {
		return "clusters:\n  eu:\n    uri: amqp://u@h\n    password: " + text + "\nlinks: [{name: l, from: {cluster: eu, queue: a}, to: {cluster: eu, queue: b}}]"
	}
	for _, c := range [][2]string{
		// The YAML.
		{"", "w.yaml:1:1: clusters is missing"},
		{"- a", "1:1: expected a mapping"},
		{clusters, "there are no links"},
		{clusters + "links:\n\t- a", "6:1: not valid YAML|spaces, not tabs"},
		{withCluster("uri: amqp://u:${P}@h"), "2:22: not valid YAML|in quotes"},
		{withLinks(queues) + "---\nlinks: []", "8:1: a second YAML document"},
		{withLinks(queues + ", lanes: 1, lanes: 2"), "links[0].lanes: already given on line 6"},
		{withLinks(queues + ", <<: 5"), "<< merges only mappings"},
		{withLinks(queues) + "x-loop: &a [*a]", "aliases"},
		{clusters + "links: {name: a}", "5:1: links: expected a list"},
		{password("*canary"), "4:15: not valid YAML: an alias names no anchor"},
		{password("!canary"), "4:5|starts with !"},
		{password("&canary"), "4:5|no value"},
		{password("a${canary"), "4:5|$${"},
		{password("${P}"), "4:5: clusters.eu.password: the variable P is not set"},
		{withCluster("uri: 'amqp://u@h', password: a,canary"), "a key has no value|comma"},

		// Keys.
		{withLinks(queues + ", max-hops: 2"), "6:66: links[0].max-hops: unknown key; write max_hops"},
		{withLinks(queues + ", prefetch-count: 2"), "write prefetch,"},
		{withLinks(queues + ", ackMode: no-ack"), "write ack_mode"},
		{withLinks(queues + ", src-delete-after: 2"), "wanbridge move"},
		{withLinks(queues + ", colour: red"), "the keys here are name, from, to"},
		{withLinks("form: {cluster: eu, queue: a}"), "write from"},
		{withLinks(queues) + "defaults: {name: a}", "7:12: defaults.name: unknown key"},
		{`{"parameters": []}`, "wanbridge import"},

		// Values.
		{withLinks(queues + ", prefetch: 65536"), "from 1 to 65535"},
		{withLinks(queues + ", prefetch: 0"), "from 1 to 65535"},
		{withLinks(queues + ", max_hops: 33"), "from 1 to 32"},
		{withLinks(queues + ", ack_mode: on_confirm"), "write on-confirm, on-publish or no-ack"},
		{withLinks(queues + ", reconnect_delay: 5"), "with its unit"},
		{withLinks(queues + ", max_inflight_bytes: '1,5 MB'"), "a size such as"},
		{withLinks(queues + ", max_inflight_bytes: 64"), "at least 1.0 KiB"},
		{withLinks(queues + ", ordered: maybe"), "true or false"},
		{withLinks(queues + ", rate_limit: {messages: -1}"), "a number per second"},
		{withLinks(queues + ", set_headers: {zip: 01234}"), "number or text"},
		{withLinks(queues + ", set_headers: {x-wanbridge-hops: a}"), "writes this header itself"},
		{withLinks(queues + ", set_headers: {CC: a}"), "list of routing keys"},
		{withLinks(queues + ", set_properties: {expiration: 60s}"), "milliseconds"},
		{withLinks(exchanges + ", filter: 'routing_kee == 1'"), "links[0].filter|routing_kee"},
		{withLinks(queues, exchanges) + "defaults: {lanes: 0}", "8:12: defaults.lanes"},
		{strings.Replace(withLinks(queues), "l0", "a.b", 1), "letters, digits, - and _"},
		{strings.Replace(withLinks(queues), "l0", strings.Repeat("a", 181), 1), "up to 180"},
		{from("queue: " + strings.Repeat("é", 128)), "256 bytes long"},
		{from("queue_pattern: '^(?!amq)'"), "except"},
		{from("queue_pattern: '*'"), "regular expression"},
		{from("stream: s, start: 01/02/2026"), "such as 2026-01-31T08:00:00Z"},
		{strings.Replace(withLinks(queues), "eu: {uri: \"amqp://bridge:canary@eu.example/shop\", management: \"http://eu.example:15672\"}", "eu:\n    uri:\u00a0amqp://h", 1), "no-break space"},
		{"clusters:\n  eu:\n    uri:\u00a0amqp://h\n    management: http://h\n", "no-break space"},
		{"clusters:\n  eu:\n    uri: amqp://h\n\u00a0   management: http://h\n    heartbeat: 3s\n", "no-break space"},
		{"```yaml\n" + withLinks(queues) + "```\n", "Markdown"},
		{from("stream: s, start: last"), "first, next, an offset, or a time"},
		{from("stream: s, start: '2026-01-31 08:00:00'"), "with its zone"},

		// URIs and logins.
		{uri("amqp://u:12/canary@h"), "2:8: clusters.eu.uri|escape it|password_file"},
		{uri("amqp://u:canary#@h"), "escape it"},
		{uri("amqp://u:canary%zz@h"), "escape it"},
		{uri("amqp://u:canary"), "not a valid URI"},
		{uri("u:canary@h"), "write amqp://host"},
		{uri("amqp:///shop"), "has no host"},
		{uri("amqp://h:70000"), "port is out of range"},
		{uri("amqp://u:canary@a,amqp://u:canary@b"), "as a list"},
		{uri("amqps://h?password=canary"), "decrypt the key"},
		{uri("amqp://h?frame_max=8192"), `"frame_max" is not supported`},
		{uri("amqp://h?heartbeat=0"), "dead line"},
		{uri("amqp://u@h"), "no password"},
		{withCluster("uri: []"), "the list is empty"},
		{withCluster("heartbeat: 1s"), "uri is missing"},
		{withCluster("uri: ['amqp://a/x', 'amqp://b/y']"), "uri[1]: its vhost differs"},
		{withCluster("uri: ['amqp://u:canary@a', 'amqp://u:canary2@b']"), "its password differs"},
		{withCluster("uri: 'amqp://a/x', local: {uri: 'amqp://b/y'}"), `local.uri: its vhost is not "x"`},
		{withCluster("uri: 'amqp://u:canary@h', password_file: p"), "more than one way to log in"},
		{withCluster("uri: 'amqp://h', password: canary"), "no user"},
		{withCluster("uri: 'amqps://h', auth: external"), "tls.cert_file"},
		{withCluster("uri: 'amqps://h', tls: {cert_file: c}"), "needs its key"},
		{withCluster("uri: 'amqps://h', tls: {cacertfile: c}"), "write ca_file"},
		{withCluster("uri: 'amqp://h', relay: {address: 'h:1'}"), "relay_tls"},
		{withCluster("uri: 'amqp://h', relay: {address: h}") + "relay_tls: {ca_file: a, cert_file: b, key_file: c}", "bridge.example:5680"},

		// Ends.
		{withLinks("from: {cluster: eu-wst, queue: a}, to: {cluster: us}"), `6:23: links[0].from.cluster: no cluster "eu-wst" (defined: eu, us, ap)`},
		{withLinks("from: {cluster: 'amqp://u:canary@h', queue: a}, to: {cluster: us}"), "no cluster (not shown)"},
		{strings.Replace(withLinks(queues, exchanges), "l1", "l0", 1), "7:6: links[1].name: the link on line 6"},
		{withLinks("from: {cluster: eu, queue: a}, to: {cluster: eu, vhost: shop}"), "onto itself"},
		{withLinks("from: {cluster: eu, queue: a}, to: {cluster: eu, stream: a}"), "onto itself"},
		{withLinks("from: {cluster: eu, exchange: x, bindings: k}, to: {cluster: eu, keep_exchange: true}"), "onto itself"},
		{withLinks("from: {cluster: eu, queue_pattern: ^a}, to: {cluster: eu, queue: all}"), "matches the destination too"},
		{withLinks("from: {cluster: eu, queue: a}"), "destination's cluster is missing"},
		{withLinks(queues + ", between: [eu, us]"), "between already gives"},
		{withLinks("from: {queue: a}, between: [eu]"), "at least two"},
		{withLinks("from: {queue: a}, between: [eu, us, eu]"), "listed twice"},
		{from("vhost: v"), "nothing to take messages from"},
		{from("queue: a, exchange: b"), "already names a queue"},
		{from("exchange: x"), "needs bindings"},
		{from("exchange: '', bindings: [a]"), "default exchange"},
		{from("queue: a, bindings: [a]"), "only to an exchange"},
		{from("queue: a, start: next"), "only to a stream"},
		{from("queue: a, arguments: {a: b}"), "declare: true"},
		{to("routing_key: k"), "only to an exchange"},
		{to("retention: {max_age: 1d}"), "only to a stream"},
		{to("exchange: x, keep_exchange: true"), "already names"},
		{to("super_stream: s"), "partition to partition"},
		{withLinks("from: {cluster: eu, exchange: x, bindings: follow}, to: {cluster: ap}"), "add management|cluster ap"},
		{withLinks("from: {cluster: eu, exchange: x, bindings: follow}, to: {cluster: us, queue: q}"), "destination exchange"},
		{withLinks("from: {cluster: ap, queue_pattern: a}, to: {cluster: us}"), "add management|cluster ap"},

		// Settings that cannot work.
		{withLinks(streams + ", lanes: 2"), "exactly once"},
		{withLinks(streams + ", ack_mode: no-ack"), "exactly once"},
		{withLinks(streams + ", ordered: false"), "every replica"},
		{withLinks(streams + ", on_refused: reject"), "no dead-letter exchange"},
		{withLinks(exchanges + ", on_demand: true"), "from a queue to a queue"},
		{withLinks(queues + ", buffer: {max_length: 1}"), "only a link from an exchange"},
		{withLinks(queues + ", filter: 'true'"), "on_filtered"},
		{withLinks(exchanges + ", buffer: {overflow: reject-publish-dlx}"), "quorum queues do not have"},
	} {
		t.Run(c[1], func(t *testing.T) { wantOne(t, refusal(t, c[0], at("")), c[1]) })
	}
}

func TestWarnings(t *testing.T) {
	const safe = ", buffer: {max_bytes: 1GB, dead_letter_exchange: late}"
	link := func(from, to, keys string) string {
		return fmt.Sprintf("from: {cluster: %s, exchange: x, bindings: ['#']}, to: {cluster: %s}%s%s", from, to, safe, keys)
	}
	for _, c := range [][2]string{
		{withLinks(queues + ", ack_mode: on-publish"), "6:66: warning: links[0].ack_mode: on-publish loses"},
		{withLinks(queues, "from: {cluster: eu, queue: b}, to: {cluster: us}") + "defaults: {ack_mode: no-ack}", "defaults.ack_mode: no-ack loses"},
		{withLinks(queues + ", on_unroutable: drop"), "only copy"},
		{withLinks(queues + ", set_properties: {delivery_mode: 1}"), "transient"},
		{withLinks("from: {cluster: eu, exchange: x, bindings: k, declare: false}, to: {cluster: us}"), "from.bindings: has no effect"},
		{withLinks(queues + ", lane_header: h"), "one lane"},
		{withLinks(exchanges, strings.Replace(exchanges, ": x", ": y", 1)), "no limit (l0, l1) can fill the source's disk"},
		{withLinks(exchanges + ", buffer: {max_length: 9}"), "buffer.max_length: a full buffer discards"},
		{withLinks(exchanges + ", buffer: {message_ttl: 1h}"), "buffer.message_ttl|discarded"},
		{withLinks(exchanges + ", buffer: {max_bytes: 1GB, overflow: reject-publish}"), "application's own publishers"},
		{strings.ReplaceAll(withLinks(queues), " eu", " local"), "2:3: warning: clusters.local|name it for its place"},
		{withCluster("uri: 'amqps://h?verify=verify_none'"), "impostor"},
		{withCluster("uri: 'amqp://u@h', password_file: missing"), `clusters.eu.password_file: cannot read "/etc/missing"`},

		{withLinks(link("eu", "us", ""), link("us", "ap", "")), `7:5|from the exchange "x" at eu are dropped before the exchange "x" at ap|l0 > l1|set max_hops: 2`},
		{withLinks(link("eu", "us", ""), link("us", "ap", ", max_hops: 2"), link("eu", "ap", "")), "at ap twice, by l2 and by l0 > l1"},
		{withLinks("between: [eu, us, ap], from: {exchange: x, bindings: ['#']}, max_hops: 2" + safe), "twice"},
		{withLinks("between: [eu, us], from: {queue: a}"), "come back to it by l0_eu_us > l0_us_eu"},
		{withLinks("from: {cluster: eu, queue: a}, to: {cluster: [us, ap]}"), "l0_eu_us and l0_eu_ap compete"},
	} {
		t.Run(c[1], func(t *testing.T) { wantOne(t, load(t, c[0], at("")).Warnings, c[1]) })
	}
	for name, file := range map[string]string{
		"a full mesh":          withLinks("between: [eu, us, ap], from: {exchange_pattern: x, bindings: ['#']}" + safe),
		"a ring":               withLinks(link("eu", "us", ""), link("us", "ap", ""), link("ap", "eu", "")) + "defaults: {max_hops: 9}",
		"a mesh on demand":     withLinks("between: [eu, us, ap], from: {queue: a}, on_demand: true"),
		"back to another":      withLinks(queues, "from: {cluster: us, queue: a}, to: {cluster: eu, queue: b}"),
		"different bindings":   withLinks(exchanges+safe, strings.Replace(exchanges, "[k]", "[j.*]", 1)+safe),
		"someone else's queue": withLinks("from: {cluster: eu, exchange: x, declare: false}, to: {cluster: us}"),
	} {
		file = strings.Replace(file, `ap.example/shop"`, `ap.example/shop", management: "http://ap.example"`, 1)
		t.Run(name, func(t *testing.T) { equal(t, "warnings", load(t, file, at("")).Warnings, nil) })
	}
}

func TestFilesPastTheLimitsAreRefused(t *testing.T) {
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	wantOne(t, refusal(t, bomb, at("")), "aliases")
	wantOne(t, refusal(t, strings.Repeat("# padding\n", 1<<20), at("")), "larger than 8 MiB")

	wantOne(t, refusal(t, "links: ["+strings.Repeat("a, ", 50001)+"]", at("")), "more than 50000 links")

	mesh, names := "clusters:\n", ""
	for i := range 250 {
		mesh, names = mesh+fmt.Sprintf("  c%d: {uri: 'amqp://h'}\n", i), names+fmt.Sprintf("c%d, ", i)
	}
	wantOne(t, refusal(t, mesh+"links: [{name: l, from: {queue: q}, between: ["+names+"]}]", at("")), "more than 50000 links")
}

// BenchmarkLoad10000Links loads a chain of exchanges, in which every link bears on the next 31.
func BenchmarkLoad10000Links(b *testing.B) {
	var file strings.Builder
	file.WriteString(clusters + "defaults: {max_hops: 32}\nlinks:\n")
	for i := range 10000 {
		fmt.Fprintf(&file, "  - {name: l%d, from: {cluster: eu, exchange: x%[1]d, bindings: [a.*]}, to: {cluster: eu, exchange: x%d}}\n", i, i+1)
	}
	for b.Loop() {
		if _, err := config.Parse("w.yaml", []byte(file.String()), at("")); err != nil {
			b.Fatal(err)
		}
	}
}
