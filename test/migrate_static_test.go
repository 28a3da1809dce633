package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// staticShovels lead from the vhost near to the vhost far.
const staticShovels = `[{rabbitmq_shovel, [{shovels, [
  {payments, [
    {source, [{uris, ["amqp:///near"]}, {queue, <<"out">>},
      {declarations, [{'queue.declare', [{queue, <<"out">>}, durable, {arguments, [{<<"x-queue-type">>, longstr, <<"quorum">>}]}]}]}]},
    {destination, [{uris, ["amqp:///far"]},
      {declarations, [{'queue.declare', [{queue, <<"in">>}, durable, {arguments, [{<<"x-max-length">>, long, 50}]}]}]},
      {publish_fields, [{exchange, <<>>}, {routing_key, <<"in">>}]},
      {publish_properties, [{delivery_mode, 2}, {app_id, <<"café">>}, {type, <<"café"/utf8>>}]}]},
    {ack_mode, on_confirm}, {reconnect_delay, 1}]},
  {audit, [
    {sources, [{broker, "amqp:///near"}, {declarations, [
      {'queue.declare', [exclusive]},
      {'queue.bind', [{exchange, <<"amq.topic">>}, {routing_key, <<"order.*">>}]},
      {'queue.bind', [{exchange, <<"amq.topic">>}, {routing_key, <<"*.new">>}]},
      {'queue.bind', [{exchange, <<"amq.headers">>}, {arguments, [{<<"level">>, long, 3}]}]}]}]},
    {destinations, [{broker, "amqp:///far"}, {declarations, [
      {'exchange.declare', [{exchange, <<"audit">>}, {type, <<"fanout">>}, durable]},
      {'queue.declare', [{queue, <<"trail">>}, durable]},
      {'queue.bind', [{exchange, <<"audit">>}]}]}]},
    {queue, <<>>}, {publish_fields, [{exchange, <<"audit">>}]}, {reconnect_delay, 1}]},
  {alerts, [
    {source, [{uris, ["amqp:///near"]}, {queue, <<>>}, {declarations, [
      {'queue.declare', [{queue, <<"alerts">>}, durable, auto_delete]},
      {'queue.bind', [{exchange, <<"amq.direct">>}]}]}]},
    {destination, [{uris, ["amqp:///far"]}, {publish_fields, [{routing_key, <<"page">>}]}]},
    {reconnect_delay, 1}]}
]}]}].`

// crossings publishes the same few messages each time, and describes those that arrive.
func crossings(near, far *lab.VHost) (arrived []string) {
	post := func(exchange, key string, headers amqp.Table) {
		near.Post(exchange, key, amqp.Publishing{Body: fmt.Append(nil, exchange, " ", key, " ", headers), Headers: headers, ContentType: "text/plain"})
	}
	// Those that must not cross go first, so that one that did would be among those taken.
	post("amq.topic", "stock.low", nil)
	post("amq.headers", "h", amqp.Table{"level": int64(2)})
	post("amq.direct", "", nil)
	for _, key := range []string{"order.new", "order.paid", "user.new"} {
		post("amq.topic", key, nil)
	}
	post("amq.headers", "h", amqp.Table{"level": int64(3)})
	post("amq.direct", "alerts", nil)
	post("", "out", amqp.Table{"level": "own"})
	for queue, count := range map[string]int{"in": 1, "trail": 4, "pager": 1} {
		for _, d := range far.Take(queue, count) {
			arrived = append(arrived, fmt.Sprintf("%q in %s by %q with %q: %s, %d, %q, %q, %v", d.Body, queue, d.Exchange, d.RoutingKey, d.ContentType, d.DeliveryMode, d.AppId, d.Type, d.Headers["level"]))
		}
		far.WaitDepth(queue, 0)
	}
	slices.Sort(arrived)
	return arrived
}

func saved(t *testing.T, name, text string) (path string) {
	path = filepath.Join(t.TempDir(), name)
	lab.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestMigrateFromStaticShovelsDeliversWhatThePluginDid(t *testing.T) {
	t.Parallel()
	node := lab.Start(t, lab.Spec{Name: "static", Advanced: staticShovels})[0]
	near, far := node.Open(t, "near"), node.Open(t, "far")
	for _, v := range []*lab.VHost{near, far} {
		node.Put(t, "vhosts/"+v.Name, lab.Object{})
		v.Permit(lab.User, ".*", ".*", ".*")
	}
	far.Queue("pager", lab.Classic)
	far.Bind("pager", "amq.direct", "page")
	lab.Eventually(t, "the shovels run", func() bool {
		var shovels []struct{ State string }
		return node.Call(http.MethodGet, "shovels", nil, &shovels) == nil && strings.Count(fmt.Sprint(shovels), "running") == 3
	})
	want := crossings(near, far)

	node.Ctl(t, "eval", "application:stop(rabbitmq_shovel).")
	near.Delete("queues", "out") // for the link to declare, as the plugin did
	far.Delete("queues", "in")
	result := sidecar.Run(t, "import", "eu="+saved(t, "advanced.config", staticShovels), "--uri", near.URI())
	wantSuccess(t, result, `the exchange "audit", the queue "trail", the binding "trail" from "audit" to "trail"`, "converted to 4 links")
	sidecar.Start(t, strings.ReplaceAll(result.Stdout, "${EU_PASSWORD}", lab.Password)).WaitRunning()
	lab.Eventually(t, "the links are bound", func() bool {
		var bindings []struct{ Source, Destination string }
		node.Get(t, "bindings/near", &bindings)
		return len(slices.DeleteFunc(bindings, func(b struct{ Source, Destination string }) bool {
			return !strings.HasPrefix(b.Source, "amq.") || !strings.HasPrefix(b.Destination, "wanbridge.")
		})) == 4
	})

	if got := crossings(near, far); !slices.Equal(got, want) {
		t.Errorf("the links delivered:\n%s\nand the plugin:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	near.Queue("out", amqp.Table{"x-queue-type": "quorum"}) // which the broker refuses if the link declared them otherwise
	far.Queue("in", amqp.Table{"x-max-length": int64(50)})
}
