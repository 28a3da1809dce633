package importer_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func manifest(kind, cluster, spec string) string {
	return fmt.Sprintf("---\napiVersion: rabbitmq.com/v1beta1\nkind: %s\nmetadata: {name: m}\nspec: {rabbitmqClusterReference: {%s}, %s}\n", kind, cluster, spec)
}

func shovelManifest(cluster string) string {
	return manifest("Shovel", cluster, "name: s, uriSecret: {name: uris}, srcQueue: a, destQueue: b")
}

func secretTo(host string) string {
	encode := func(uri string) string { return base64.StdEncoding.EncodeToString([]byte(uri)) }
	return fmt.Sprintf("---\napiVersion: v1\nkind: Secret\nmetadata: {name: uris}\ndata: {srcUri: %q, destUri: %q}\n", encode("amqp://"), encode("amqp://u:a,canary@"+host+"\n"))
}

func unnamed(path, data string) importer.Input { return importer.Input{Path: path, Data: []byte(data)} }

func TestManifestsAreConverted(t *testing.T) {
	wantAll(t, convert(t, importer.Options{}, unnamed("all.yaml", fixture(t, "manifests.yaml"))),
		"uri: amqp://eu.mq.svc\n", "uri: ['amqps://one.us.example', 'amqps://two.us.example']", "uri: ${AP_URI}",
		"from: {cluster: eu, vhost: shop, queue: payments.out, declare: true, arguments: {x-max-length: 1000}}\n"+
			"    to: {cluster: one-us-example, vhost: billing, queue: payments.in}\n    set_properties: {delivery_mode: 2}\n",
		"exchange: orders, bindings: follow}", "max_hops: 2", "message_ttl: 1m", "trust_user_id: true", `no Secret "ap-uri"`,
		"2 links", "!is unknown", "!always reconnects", "!after the file")
}

func TestManifests(t *testing.T) {
	const rabbit = "name: rabbit"
	shovel, secret := shovelManifest(rabbit), "---\napiVersion: v1\nkind: Secret\nmetadata: {name: uris}\n"
	run(t, map[string][]string{
		"no Secret":         {shovel, "uri: ${URIS_SRC_URI}", "uri: ${URIS_DEST_URI}", "1 links", "hides which end", "!neither of its ends"},
		"an encoded Secret": {shovel + secretTo("us"), "to: {cluster: us, queue: b}", "!no Secret"},
		"an encrypted one":  {shovel + secret + "stringData: {srcUri: 'amqp://', destUri: 'ENC[canary]'}", "uri: ${URIS_DEST_URI}", "cluster: eu"},
		"not base64":        {shovel + secret + "data: {srcUri: 'canary!', destUri: null}", "uri: ${URIS_SRC_URI}"},
		"kubectl get -o json": {`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "rabbitmq.com/v1beta1", "kind": "Shovel",
			"spec": {"name": "s", "srcQueue": "a", "srcDeleteAfter": "never", "uriSecret": {"name": "u"}}, "status": {}}]}`, "1 links"},
		"another's Policy": {"apiVersion: kyverno.io/v1\nkind: Policy\nspec: {rules: ['${a.b}']}", "it holds no shovel"},
		"a misspelt key":   {manifest("Shovel", rabbit, "srcQueue: a, destQeue: b"), `"dest-qeue" is unknown`},
		"queues": {manifest("Federation", rabbit, "name: us") + manifest("Queue", rabbit, "name: safe, type: quorum") + manifest("Queue", rabbit, "name: fast") +
			manifest("Policy", rabbit, "pattern: '', applyTo: quorum_queues, definition: {federation-upstream-set: all}"), "queue: safe", "1 links"},
		"advancedConfig": {"apiVersion: rabbitmq.com/v1beta1\nkind: RabbitmqCluster\nmetadata: {name: rabbit}\nspec:\n  rabbitmq:\n    advancedConfig: |\n      " +
			static(`, {queue, <<"a">>}`, "", ""), `static shovel "s" of eu`, "1 links"},
	})
}

func TestEachManifestFindsItsClusterAndItsSecret(t *testing.T) {
	shovel := shovelManifest("name: rabbit")
	site := func(name, data string) importer.Input {
		return importer.Input{Path: name + ".yaml", Cluster: name, Data: []byte(data)}
	}
	for name, c := range map[string]struct {
		inputs []importer.Input
		want   []string
	}{
		"a file of its own": {[]importer.Input{unnamed("shovel.yaml", shovel), unnamed("secret.yaml", secretTo("us"))}, []string{"cluster: rabbit", "cluster: us", "!holds no"}},
		"one name at two sites": {[]importer.Input{site("a", shovel), site("b", shovel), site("b", secretTo("far-b")), site("a", secretTo("far-a"))},
			[]string{"cluster: a, vhost: /, queue: a, declare: true}\n    to: {cluster: far-a", "cluster: b, vhost: /, queue: a, declare: true}\n    to: {cluster: far-b"}},
		"never by a guess":   {[]importer.Input{site("a", shovel), unnamed("1", secretTo("x")), unnamed("2", secretTo("y"))}, []string{"${URIS_DEST_URI}"}},
		"not another site's": {[]importer.Input{site("a", shovel), site("b", secretTo("x"))}, []string{"${URIS_DEST_URI}"}},
		"two clusters": {[]importer.Input{unnamed("all.yaml", shovelManifest("name: r, namespace: one")+shovelManifest("name: r, namespace: two")+secretTo("us"))},
			[]string{"cluster: r,", "cluster: r-two,", "2 links"}},
		"two files of one cluster": {[]importer.Input{unnamed("1", shovel+secretTo("us")), unnamed("2", strings.Replace(shovel, "name: s,", "name: t,", 1))},
			[]string{"2 links", "taken for one cluster's"}},
	} {
		t.Run(name, func(t *testing.T) { wantAll(t, convert(t, importer.Options{}, c.inputs...), c.want...) })
	}
}
