package importer_test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func TestAWordInPlaceOfAURIIsAVariable(t *testing.T) {
	for _, word := range []string{"DEST_URI", "dest_uri", "$dest_uri", "%DEST_URI%", "@dest.uri@", "{dest_uri}", "#{DEST_URI}#", "<dest-uri>"} {
		wantAll(t, convert(t, importer.Options{}, eu(shovelTo(`"`+word+`"`))), "uri: ${DEST_URI}\n", "1 links")
	}
	run(t, map[string][]string{
		"a host":     {shovelTo(`"amqp://u:canary@DEST_HOST/v"`), "uri: amqp://${DEST_HOST}\n"},
		"a password": {shovelTo(`"Canary99"`), "0 links"},
		"a vhost":    {strings.ReplaceAll(federated("", policy("p", "^x", "exchanges", 0, toUS)), `"v"`, `"${VHOST:-/}"`), "to: {cluster: eu, vhost: '${VHOST}'}"},
	})
}

func TestAPolicyWithNoLinkHasItsTrueCause(t *testing.T) {
	const untrue = "!applies to no exchange or queue"
	upstream := func(value string) string { return parameter("federation-upstream", "us", value) }
	good, exchanges := upstream(`{"uri": "amqp://us"}`), policy("p", "^x", "exchanges", 0, toUS)
	run(t, map[string][]string{
		"a bad URI":                 {export(upstream(`{"uri": "us:canary"}`), exchanges, ""), `the upstream "us" cannot be read`, "uri is not an AMQP URI", untrue},
		"a bad value":               {export(upstream(`5`), exchanges, ""), `the upstream "us" cannot be read`, "!does not exist", untrue},
		"no upstreams":              {export("", exchanges, ""), "the files have no upstream", "!does not exist"},
		"no policies":               {export(good, "", ""), "the files have no policy"},
		"no queues":                 {export(good, policy("p", "^q", "quorum_queues", 0, toUS), ""), "its queues can be linked only by name", untrue},
		"a name that may be either": {export(good, policy("p", "^a$", "all", 0, toUS), ""), "its queues can be linked", "its exchanges can be linked", untrue},
		"a renaming upstream":       {export(upstream(`{"uri": "amqp://us", "exchange": "far"}`), exchanges, ""), "its exchanges can be linked only by name", untrue},
		"outranked":                 {export(good, exchanges+","+policy("high", ".*", "all", 1, ""), ""), `"high" outranks it for all exchanges`, untrue},
		"streams":                   {federated("", policy("p", "^q", "streams", 0, toUS)), "streams cannot be federated", untrue},
		"no match":                  {federated("", policy("p", "^none", "quorum_queues", 0, toUS)), untrue[1:]},
	})
}

func TestAListOfURIsJoinsNoClustersSilently(t *testing.T) {
	list := eu(shovelTo(`["amqp://localhost", "amqp://u:canary@far.example"]`))
	wantAll(t, convert(t, importer.Options{}, list), "to: {cluster: eu", "amqp://far.example beside an address of eu, so that is taken for a node of eu")
	wantAll(t, convert(t, importer.Options{URIs: map[string][]string{"us": {"amqp://far.example"}}}, list), "lists both eu and us", "uri: ${EU_URI}", "!taken for a node")
	wantAll(t, convert(t, importer.Options{URIs: map[string][]string{"eu": {"amqp://far.example"}}}, list), "!lists ")
}

func TestAPolicyAppliesOnlyToQueuesThatSupportItsKeys(t *testing.T) {
	queues := policy("p", "^q", "queues", 0, toUS)
	under := func(definition string) string {
		return federated("", queues, policy("high", ".*", "all", 1, definition))
	}
	run(t, map[string][]string{
		"under a classic key":  {under(`"queue-mode": "lazy"`), "1 links", "queue: q.quorum"},
		"under a quorum key":   {under(`"delivery-limit": 5`), "1 links", "queue: q.classic"},
		"under a stream's key": {under(`"max-age": "1D"`), "1 links", "queue_pattern: ^q}"},
		"under a common key":   {under(`"max-length": 5`), "0 links"},
		"by the version":       {`{"rabbit_version": "3.12.1",` + under(`"queue-leader-locator": "balanced"`)[1:], "1 links", "queue: q.classic"},
		"its own key": {federated("", policy("p", "^[qx]", "all", 0, toUS+`, "ha-mode": "all"`)),
			"2 links", "queue: q.classic", "exchange_pattern: '^[qx]'", "only classic queues support"},
		"exchanges take any key": {federated("", policy("p", "^x", "exchanges", 0, toUS), policy("high", ".*", "all", 1, `"queue-mode": "lazy"`)), "0 links"},
	})
}

func TestALocalShovelStaysAtItsOwnCluster(t *testing.T) {
	const local = `"src-protocol": "local", "src-queue": "a", "src-uri": `
	run(t, map[string][]string{
		"a host":        {shovel(local + `["amqps://u:canary@far/shop", "amqp://other/x"]`), "from: {cluster: eu, vhost: shop", "ignores the host", "!amqps://far", "!different vhosts"},
		"a placeholder": {shovel(local + `"${SRC}"`), "from: {cluster: eu, vhost: v", "!${SRC}"},
	})
}
