package importer_test

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func over10(prefix, uri, address string) string {
	return fmt.Sprintf(`"%s-protocol": "amqp10", "%[1]s-uri": %[2]q, "%[1]s-address": %[3]q`, prefix, uri, address)
}

func TestAMQP10Shovels(t *testing.T) {
	const bus, own = "amqps://key:canary@bus?sasl=plain&verify=verify_peer", "amqp://u:canary@localhost?hostname=vhost:shop"
	out := func(uri, address string) string { return shovel(`"src-queue": "a", ` + over10("dest", uri, address)) }
	in := func(uri, address string) string {
		return shovel(`"dest-uri": "amqp://", "dest-queue": "b", ` + over10("src", uri, address))
	}
	sets := `"src-queue": "a", "dest-properties": {"content_type": "text/plain", "group_id": "g"}, "dest-application-properties": {"via": "eu"},
		"dest-message-annotations": {"x-opt-k": 1}, ` + over10("dest", bus, "q")
	run(t, map[string][]string{
		"to an address": {out(bus, "orders"), "bus:\n    uri: amqps://bus\n    protocol: amqp10\n    username: key\n    password: ${BUS_PASSWORD}\n",
			"to: {cluster: bus, address: orders}\n", "!run_at", "!no counterpart", "!is unknown"},
		"from an address": {in(bus, "t/Subscriptions/s"), "from: {cluster: bus, address: t/Subscriptions/s}", "!run_at", "parked at the destination", "!links from an exchange"},
		"anonymous":       {out("amqp://u:canary@mq?sasl=anon&hostname=tenant&max_frame_size=512", "q"), "protocol: amqp10\n    hostname: tenant\n", "!username", `"max_frame_size" has no`},
		"a certificate":   {out("amqps://mq?sasl=external&certfile=/c&keyfile=/k", "q"), "auth: external"},
		"a variable":      {out("BUS_URI", "q"), "uri: ${BUS_URI}\n    protocol: amqp10", "to: {cluster: bus_uri, address: q}", "!vhost of the URI"},
		"its own queue": {shovel(over10("src", own, "/queues/a%2Fb") + "," + over10("dest", bus, "q")),
			"from: {cluster: eu, vhost: shop, queue: a/b, protocol: amqp10}", "address: q"},
		"an older address":   {in(own, "/amq/queue/a"), "vhost: shop, queue: a, protocol: amqp10}"},
		"a bare name":        {in("amqp://localhost", "a"), "vhost: /, queue: a, protocol: amqp10}"},
		"from an exchange":   {in(own, "/topic/a.#"), `exchange: amq.topic, bindings: ["a.#"]}`},
		"another RabbitMQ":   {out("amqp://u:canary@us", "/exchanges/x/k"), "to: {cluster: us, exchange: x, routing_key: k, protocol: amqp10}", "!\n    protocol"},
		"an empty key":       {out("amqp://u:canary@us", "/exchanges/x"), `routing_key: "", protocol`},
		"the subject as key": {out(own, "/exchange/x"), "vhost: shop, exchange: x}", "took its subject"},
		"no such address":    {out(own, "/what/ever"), "0 links", "names no queue or exchange"},
		"no address":         {out(bus, ""), "0 links", "dest-address is missing"},
		"no RabbitMQ":        {shovel(over10("src", "amqp://mq", "a") + "," + over10("dest", bus, "b")), "0 links", "neither end is known to be RabbitMQ"},
		"properties":         {shovel(sets), "set_headers: {via: eu, x-opt-k: 1}", "content_type: text/plain", `"group_id" is unknown`},
		"ignored properties": {`{"rabbit_version": "4.2.5",` + shovel(sets)[1:], "!\n    set_", "ignores them"},
		"a key for each queue": {export(parameter("shovel", "s", `{"src-uri": "amqp://", "src-queue": "a", `+over10("dest", bus, "a")+"}")+","+
			parameter("shovel", "t", `{"src-uri": "amqp://", "src-queue": "b", `+over10("dest", "amqps://other:canary@bus", "b")+"}"), "", ""),
			"cluster: bus, address: a", "cluster: bus-2, address: b", "username: other"},
		"static": {advanced(`{s, [{source, [{protocol, amqp10}, {uris, ["amqp://mq", "amqp://spare"]}, {source_address, <<"a">>}, {consumer_args, []}]},
			{destination, [{protocol, amqp10}, {uris, ["amqp://localhost"]}, {target_address, <<"/queues/b">>}, {application_properties, [{<<"via">>, <<"mq">>}]}]}]}`),
			"from: {cluster: mq, address: a}", "queue: b, protocol: amqp10}", "set_headers: {via: mq}", "only the first", "!is unknown"},
		"a manifest": {manifest("Shovel", "name: r", "name: s, srcQueue: a, destProtocol: amqp10, destAddress: b"), "address: b", "1 links"},
	})
	named := convert(t, importer.Options{URIs: map[string][]string{"azure": {"amqps://bus"}}}, eu(out(bus, "q")))
	wantAll(t, named, "azure:\n    uri: amqps://bus\n    protocol: amqp10\n    username: key", "!a flag names it")
}
