package importer_test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func advanced(shovels string) string { return `[{rabbitmq_shovel, [{shovels, [` + shovels + `]}]}].` }

// static returns a file with a shovel from its own broker to us. Each argument that is not empty starts with a comma.
func static(source, destination, top string) string {
	return advanced(`{s, [{source, [{uris, ["amqp://"]}` + source + `]}, {destination, [{uris, ["amqp://u:canary@us"]}` + destination + `]}` + top + `]}`)
}

func TestAnAdvancedConfigIsConverted(t *testing.T) {
	wantAll(t, convert(t, importer.Options{}, importer.Input{Path: "advanced.config", Data: []byte(fixture(t, "advanced.config"))}),
		`From the static shovel "payments" of eu.`,
		"from: {cluster: eu, vhost: shop, queue: payments.out, declare: true, arguments: {x-queue-type: quorum}}\n"+
			"    to: {cluster: rabbit-us-example, vhost: billing, queue: payments.in}\n    reconnect_delay: 3s\n    set_properties: {delivery_mode: 2}\n",
		"name: audit-trail\n    from: {cluster: eu, vhost: shop, exchange: orders, bindings: [\"order.#\", café.*]}\n    to: {cluster: archive-example, exchange: audit}\n    max_hops: 8\n",
		`did at its destination: the exchange "audit"`, "2 links", "!not converted", "!no_ack", "!at its source")
}

func TestStaticShovels(t *testing.T) {
	const queue, bind = `, {queue, <<"a">>}`, `{'queue.bind', [{exchange, <<"x">>}, {routing_key, <<"k">>}]}`
	declares := func(declarations string) string { return `, {queue, <<>>}, {declarations, [` + declarations + `]}` }
	run(t, map[string][]string{
		"declares nothing":          {static(queue, "", ""), "queue: a}", "to: {cluster: us, keep_exchange: true}", "ran it as no_ack", "!\n    ack_mode"},
		"delivery":                  {static(queue, "", ", {ack_mode, on_publish}, {reconnect_delay, 0}"), "ack_mode: on-publish", "reconnect_delay is 0"},
		"only a key":                {static(queue, `, {publish_fields, [{routing_key, <<"k">>}, {mandatory, true}]}`, ""), "keep_exchange: true, routing_key: k}", "!unknown"},
		"an undeclared destination": {static(queue, `, {publish_fields, [{exchange, <<"">>}, {routing_key, <<"b">>}]}`, ""), `exchange: "", routing_key: b}`},
		"a lasting queue keeps its backlog": {static(declares(`{'queue.declare', [{queue, <<"a">>}, durable]}, `+bind), "", ""),
			"queue: a, declare: true}", `at its source: the binding "k" from "x" to "a"`},
		"a fleeting queue stands for its exchange": {static(declares(`{'queue.declare', [{queue, <<"a">>}]}, `+bind), "", ""),
			"exchange: x, bindings: [k]", "published straight to that queue", "!at its source"},
		"an auto-delete queue":  {static(declares(`{'queue.declare', [{queue, <<"a">>}, durable, auto_delete]}`), "", ""), "auto_delete: allow, declare: true", "declares it to last"},
		"a passive declaration": {static(declares(`{'queue.declare', [{queue, <<"a">>}, passive]}, `+bind), "", ""), "queue: a}"},
		"bound by its own name": {static(declares(`{'queue.declare', [{queue, <<"a">>}, exclusive]}, {'queue.bind', [{exchange, <<"x">>}]}`), "", ""), "bindings: [a]"},
		"two exchanges": {static(declares(`'queue.declare', `+bind+`, {'queue.bind', [{exchange, <<"h">>},
			{arguments, [{<<"x-match">>, longstr, <<"any">>}, {<<"n">>, long, 1}, {<<"l">>, array, [{bool, true}]}]}]}`), "", ""),
			"2 links", "exchange: x, bindings: [k]", `name: s-2`, `exchange: h, bindings: [{arguments: {l: [true], n: 1, x-match: any}}]`},
		"the queue's limits": {static(declares(`{'queue.declare', [{arguments, [{<<"x-message-ttl">>, long, 5000}, {<<"x-max-length">>, long, 9}, {<<"x-max-priority">>, long, 3}]}]}, `+bind), "", ""),
			"message_ttl: 5s, max_length: 9", `"x-max-priority" of its queue`},
		"bound to nothing": {static(declares(`'queue.declare'`), "", ""), "0 links", "no queue with a name"},
		"a purge":          {static(queue+`, {declarations, [{'queue.purge', [{queue, <<"a">>}]}]}`, "", ""), "1 links", "a link does not run it"},
		"a stream":         {static(queue+`, {consumer_args, [{<<"x-stream-offset">>, longstr, <<"first">>}]}`, "", ""), "stream: a}"},
		"headers": {static(queue, `, {publish_properties, [{app_id, <<"i">>}, {headers, [{<<"via">>, longstr, <<"eu">>}]}]}, {add_forward_headers, true}`, ""),
			"set_headers: {via: eu}", "app_id: i", "x-shovelled is"},
		"local": {static(queue, `, {protocol, local}, {dest_exchange, <<"x">>}, {dest_routing_key, <<"k">>}`, ""),
			"to: {cluster: eu, vhost: /, exchange: x, routing_key: k}", "the destination's URI names us"},
		"delete_after":         {static(queue+", {delete_after, 'queue-length'}", "", ""), "0 links", "wanbridge move"},
		"misplaced keys":       {static(queue, ", {ack_mode, no_ack}", queue+queue), `"destination.ack_mode" is unknown, or in a place`, `"queue" is given twice`, "!\n    ack_mode"},
		"Latin-1":              {static(", {queue, <<\"\xe9\">>}", "", ""), "0 links", "is not UTF-8"},
		"the file's own bytes": {static(`, {queue, <<"队列">>}`, "", ""), "queue: 队列}"},
		"an expression":        {static(`, {queue, list_to_binary(os:getenv("Q"))}`, "", ""), "0 links", "line 1 has an expression"},
		"placeholders":         {static(declares(`'queue.declare', {'queue.bind', [{exchange, <<"${X}">>}]}`), "", ""), "exchange: '${X}'"},
		"encrypted":            {advanced(`{s, [{sources, [{broker, "amqp://"}]}, {destinations, [{broker, {encrypted, <<"canary">>}}]}` + queue + `]}`), "uri: ${S_DEST_URI}", "rabbitmqctl decode"},
		"no URI":               {advanced(`{s, [{source, [{queue, <<"a">>}]}]}`), "0 links", "the source's URI is missing"},
		"the entry alone":      {`{rabbitmq_shovel, [{shovels, [{s, [{sources, [{broker, "amqp://"}]}, {destinations, [{brokers, "amqp://us"}]}` + queue + `]}]}]}`, "1 links"},
		"no shovels":           {"[].", "0 links", "it holds no shovel", "!in no export"},
	})
}

func TestStaticAndDynamicShovelsShareACluster(t *testing.T) {
	file := eu(static(`, {queue, <<"s">>}`, "", ""))
	output := convert(t, importer.Options{}, file, file, eu(export(parameter("shovel", "d", `{"src-uri": "amqp://", "src-queue": "d", "dest-uri": "amqp://us"}`), "",
		`, "queues": [{"vhost": "/", "name": "s", "type": "stream"}]`)))
	wantAll(t, output, "2 links", "stream: s", "queue: d", "given more than once", "!in no export")
}
