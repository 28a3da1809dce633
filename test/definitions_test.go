package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// managedCluster is a cluster's entry in a file, for a vhost that need not exist.
func managedCluster(node *lab.Node, login, vhost string) string {
	return fmt.Sprintf(`{uri: "amqp://%s@%s/%s", stream_uri: "rabbitmq-stream://%s", management: %q}`, login, node.AMQP, vhost, node.Stream, node.ManagementURL())
}

const administrator = lab.User + ":" + lab.Password

// wantRun runs a command on a file, and checks its exit status and that its output has the parts.
func wantRun(t *testing.T, file, command string, code int, parts ...string) string {
	t.Helper()
	result := sidecar.Run(t, append(strings.Fields(command), "--config", file)...)
	output := result.Stdout + result.Stderr
	if result.Code != code {
		t.Fatalf("%s ended with %d, want %d:\n%s", command, result.Code, code, output)
	}
	wantText(t, output, parts...)
	return output
}

func TestDefinitionsAreCopiedOnceAndRouteAsAtTheSource(t *testing.T) {
	t.Parallel()
	blue := euNode.VHost(t)
	name := blue.Name + "-copy"
	t.Cleanup(func() { _ = usNode.Call(http.MethodDelete, "vhosts/"+name, nil, nil) }) // missing if the test failed early
	blue.Exchange("front", "topic")
	blue.Exchange("by header", "headers")
	blue.Queue("orders/é", amqp.Table{"x-max-priority": 5, "x-queue-mode": "lazy", "x-queue-master-locator": "client-local", "x-dead-letter-exchange": ""})
	blue.Queue("log", amqp.Table{"x-queue-type": "stream", "x-max-age": "1D"})
	blue.Queue("tmp.1", nil)
	blue.Bind("log", "amq.topic", "#")
	blue.Bind("tmp.1", "front", "#")
	lab.Must(t, blue.Do(func(ch *amqp.Channel) error { return ch.ExchangeBind("by header", "order.#", "front", false, nil) }))
	lab.Must(t, blue.Do(func(ch *amqp.Channel) error {
		return ch.QueueBind("orders/é", "", "by header", false, amqp.Table{"x-match": "all", "size": int16(3), "present": nil})
	}))
	blue.Put("policies", "orders", lab.Object{"pattern": "^orders", "apply-to": "queues", "priority": 3,
		"definition": lab.Object{"queue-mode": "lazy", "message-ttl": 600_000, "overflow": "reject-publish"}})
	file := sidecar.WriteConfig(t, fmt.Sprintf(`
clusters: {blue: %s, green: %s}
definitions:
  - {name: shop, from: {cluster: blue}, to: {cluster: green}, kinds: [vhosts, exchanges, queues, bindings, policies], except: '^tmp\.', queue_type: quorum}`,
		managedCluster(euNode, administrator, blue.Name), managedCluster(usNode, administrator, name)))

	const all = "1 vhost, 1 policy, 2 exchanges, 2 queues and 3 bindings"
	wantRun(t, file, "check --online", 0, "definitions for 1 vhost", "green lacks "+all)
	wantRun(t, file, "definitions diff", 1, all+" to create", `create  binding of exchange "by header" to exchange "front"`)
	wantRun(t, file, "definitions apply shpo", 1, `no definitions "shpo" (defined: shop)`)
	wantRun(t, file, "definitions apply shop", 0, all+" created; 1 policy held back",
		"without x-max-priority, x-queue-master-locator, x-queue-mode, which quorum queues refuse", `policy "orders": without queue-mode`)
	wantRun(t, file, "definitions apply", 0, "nothing to change; 1 policy held back")
	wantRun(t, file, "definitions apply --discarding-policies", 0, "1 policy updated")
	wantRun(t, file, "definitions diff", 0, "nothing to change\n")

	green := usNode.Open(t, name)
	green.Post("front", "order.new", amqp.Publishing{Headers: amqp.Table{"size": int32(4), "present": "x"}},
		amqp.Publishing{Headers: amqp.Table{"size": int32(3), "present": "x"}, Body: []byte("match")})
	if got := green.Take("orders/é", 1)[0]; string(got.Body) != "match" {
		t.Errorf("the binding let %v through", got.Headers)
	}
	lab.Eventually(t, "the policy to apply to the quorum queue", func() bool {
		var queue struct{ Type, Policy string }
		usNode.Get(t, green.Path("queues", "orders/é"), &queue)
		return queue.Type == "quorum" && queue.Policy == "orders"
	})
}

func TestLinkWaitsForDefinitionsThatSetupHasPermitted(t *testing.T) {
	t.Parallel()
	blue, green, ledger := euNode.VHost(t), usNode.VHost(t), lab.NewLedger()
	blue.Queue("orders", amqp.Table{"x-dead-letter-exchange": "amq.fanout"})
	blue.Queue("log", lab.Stream)
	blue.Bind("orders", "amq.topic", "#")
	blue.Put("policies", "p", lab.Object{"pattern": "^orders", "definition": lab.Object{"overflow": "reject-publish"}})
	blue.Send(ledger, "orders", 10)
	blue.Send(lab.NewLedger(), "log", 1)
	user := usNode.AddUser(t, "secret", "management")
	green.Permit(user, "", "", "")
	yaml := fmt.Sprintf(`
clusters: {blue: %s, green: %s}
definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}, queue_type: quorum}]
links:
  - {name: orders, from: {cluster: blue, queue: orders}, to: {cluster: green}}
  - {name: log, from: {cluster: blue, stream: log}, to: {cluster: green}}`,
		managedCluster(euNode, administrator, blue.Name), managedCluster(usNode, user+":secret", green.Name))
	file := sidecar.WriteConfig(t, yaml)
	wantRun(t, file, "check --online", 1, "lacks the tag policymaker", "The link will wait for it")
	wantRun(t, file, "definitions apply", 1, `failed  policy "p"`, `failed  queue "orders"`, "configure")

	wantRun(t, file, "setup --site green", 0, "policymaker")
	usNode.SetUser(t, user, "secret", "policymaker")
	printed := sidecar.Run(t, "setup", "--site", "green", "--format", "definitions", "--config", file).Stdout
	lab.Must(t, usNode.Call(http.MethodPost, "definitions", json.RawMessage(printed), nil))
	running := sidecar.Start(t, yaml)
	for _, link := range []string{"orders", "log"} {
		wantText(t, waitReason(t, running, link, "down").Remedy, "wanbridge definitions apply")
	}
	wantRun(t, file, "definitions apply", 0, "1 policy, 2 queues and 1 binding created")
	green.Receive("orders", ledger)
	ledger.WantExactlyOnce(t)
	waitForwarded(running, "log", 1)
}
