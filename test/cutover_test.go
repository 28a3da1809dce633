package test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

// blueAndGreen returns two vhosts, once the first one's node has the statistics that it lacks for its first seconds.
func blueAndGreen(t *testing.T) (blue, green *lab.VHost) {
	t.Helper()
	lab.Eventually(t, "the node's statistics", func() bool {
		var nodes []struct{ Applications []lab.Object }
		return euNode.Call(http.MethodGet, "nodes", nil, &nodes) == nil && len(nodes) > 0 && len(nodes[0].Applications) > 0
	})
	return euNode.VHost(t), usNode.VHost(t)
}

func TestCutoverListsWhatARealBrokerStillHas(t *testing.T) {
	t.Parallel()
	blue, green := blueAndGreen(t)
	for _, queue := range []string{"dead", "busy", "shovelled", "wanbridge.old.parked"} {
		blue.Queue(queue, lab.Classic)
		blue.Send(lab.NewLedger(), queue, 5)
	}
	blue.Queue("log", lab.Stream)
	blue.Send(lab.NewLedger(), "log", 7)
	_, err := blue.Channel().Consume("busy", "", false, false, false, false, nil)
	lab.Must(t, err)
	blue.Put("policies", "ttl", lab.Object{"pattern": "^none$", "definition": lab.Object{"message-ttl": 5}})
	// Green's shovel and Federation dial blue.
	green.Put("parameters/shovel", "far", lab.Object{"value": lab.Object{"src-uri": blue.URI(), "src-queue": "shovelled", "dest-uri": green.URI(), "dest-queue": "in"}})
	green.Put("parameters/federation-upstream", "blue", lab.Object{"value": lab.Object{"uri": blue.URI()}})
	green.Put("policies", "federate", lab.Object{"pattern": `^amq\.fanout$`, "definition": lab.Object{"federation-upstream": "blue"}})
	blue.Put("parameters/shovel", "own", lab.Object{"value": lab.Object{"src-uri": blue.URI(), "src-queue": "idle", "dest-uri": green.URI(), "dest-queue": "in"}})
	file := sidecar.WriteConfig(t, fmt.Sprintf(`
clusters: {blue: %s, green: %s}
definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}]
links:
  - {name: dead, from: {cluster: blue, queue: dead}, to: {cluster: green}, on_demand: true}
  - {name: log, from: {cluster: blue, stream: log}, to: {cluster: green, declare: true}}`,
		managedCluster(euNode, administrator, blue.Name), managedCluster(usNode, administrator, green.Name)))

	lab.Until(t, "the shovels and Federation to connect", func() error {
		result := sidecar.Run(t, "cutover", "blue", "--vhost", blue.Name, "--config", file)
		if result.Code != 1 {
			t.Fatalf("cutover ended with %d", result.Code)
		}
		return showsLines(result.Stdout, `application "lab" has … as the user "`+lab.User+`" from 127.0.0.1
shovel shovel "own" runs on this cluster
shovel "Shovel far" has 1 connection…
federation "Federation link (upstream: blue, policy: federate)" has 1 connection…
queue queue "busy" holds 5 messages (5 unacked); no link will take them
queue queue "dead" holds 5 messages; link "dead" will not take them, since it is on demand and the queue has no consumer at green
parked queue "wanbridge.old.parked" holds 5 messages; they are left from the link "old"…
stream link "log" has yet to take 7 messages of stream "log"
definitions green lacks the queue "busy"
definitions green lacks the held-back policy "ttl"…`)
	})
}

// A quorum queue shows a message only at its next tick, and a user with no tag but management is shown no other user's connection.
func TestCutoverIsNotFooledByLateOrPartialFigures(t *testing.T) {
	t.Parallel()
	blue, green := blueAndGreen(t)
	// Over HTTP, so that the test has no connection to the vhost.
	for _, v := range []*lab.VHost{blue, green} {
		v.Put("queues", "orders", lab.Object{"durable": true, "arguments": lab.Quorum})
	}
	user := euNode.AddUser(t, "secret", "management")
	blue.Permit(user, "", "", "")
	file := sidecar.WriteConfig(t, fmt.Sprintf("clusters: {blue: %s, green: %s}\ndefinitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}]",
		managedCluster(euNode, user+":secret", blue.Name), managedCluster(usNode, administrator, green.Name)))
	cutover := "cutover blue --json --vhost " + blue.Name
	wantRun(t, file, cutover, 1, `"kind":"unseen"`, "Add the tag monitoring")

	euNode.SetUser(t, user, "secret", "monitoring")
	blue.Post("", "orders", amqp.Publishing{})
	// On a slow machine the publisher's connection may be listed still, and stop the first survey.
	if output := wantRun(t, file, cutover, 1, `"safe":false`); !regexp.MustCompile(`"name":"orders","messages":1,|"name":"lab"`).MatchString(output) {
		t.Error(output)
	}
}

func TestCutoverWaitsForAStreamsClientsAndOffsets(t *testing.T) {
	t.Parallel()
	blue, green := blueAndGreen(t)
	client := streams.Connect(t, blue)
	client.Create("log")
	client.Send(lab.NewLedger(), "log", 100, 0)
	lab.Must(t, client.StoreOffset("billing", "log", 40))
	yaml := func(keys string) string {
		return fmt.Sprintf(`
clusters: {blue: %s, green: %s}
definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}]
links: [{name: log, from: {cluster: blue, stream: log}, to: {cluster: green}%s}]`,
			managedCluster(euNode, administrator, blue.Name), managedCluster(usNode, administrator, green.Name), keys)
	}
	wantRun(t, sidecar.WriteConfig(t, yaml("")), "definitions apply", 0, "1 queue created")
	running, cutover := sidecar.Start(t, yaml("")), "cutover blue --vhost "+blue.Name
	waitForwarded(running, "log", 100)
	wantRun(t, running.Config, cutover, 1, "application ", `offset of consumer "billing" in stream "log"`, "`consumer_offsets`")

	lab.Must(t, client.Close())
	running.Reload(yaml(", consumer_offsets: [billing]"))
	wantRun(t, running.Config, cutover+" --wait", 0, "is safe to switch off")
	if _, err := streams.Connect(t, green).QueryOffset("billing", "log"); err != nil {
		t.Errorf("the consumer has no offset at green: %v", err)
	}
}
