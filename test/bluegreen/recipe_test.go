//go:build versions

// Package bluegreen follows the recipes of docs/moving.md under traffic, on brokers of its own.
package bluegreen

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

var (
	fileBlock    = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	stepHeading  = regexp.MustCompile(`(?m)^### \d+\. `)
	scriptBlock  = regexp.MustCompile("(?s)```sh\n(.*?)\n```")
	timerCommand = regexp.MustCompile(`(?m)^ExecStart=/usr/bin/(.*)/etc/wanbridge/(.*)$`)
)

// reader has the page's file in a directory, and types the page's commands there.
type reader struct {
	t     *testing.T
	dir   string
	steps []string // the script of each, if it has one
	timer string
}

// newReader replaces only the addresses and logins of the page.
func newReader(t *testing.T, blue, green *lab.Node) *reader {
	page, err := os.ReadFile("../../docs/moving.md")
	lab.Must(t, err)
	r := &reader{t: t, dir: t.TempDir()}
	file := strings.NewReplacer(
		"amqps://mover", "amqp://"+lab.User, "@blue.example", "@"+blue.AMQP, "@green.example", "@"+green.AMQP,
		"https://blue.example:15671", blue.ManagementURL(), "https://green.example:15671", green.ManagementURL(),
	).Replace(fileBlock.FindStringSubmatch(string(page))[1])
	if strings.Contains(file, ".example") {
		t.Fatalf("the file has an address that this test does not replace:\n%s", file)
	}
	lab.Must(t, os.WriteFile(filepath.Join(r.dir, "wanbridge.yaml"), []byte(file), 0o600))
	for _, step := range stepHeading.Split(string(page), -1)[1:] {
		step, _, _ = strings.Cut(step, "\n#")
		r.steps = append(r.steps, append(scriptBlock.FindStringSubmatch(step), "", "")[1])
	}
	if len(r.steps) != 6 {
		t.Fatalf("the recipe has %d steps, want 6", len(r.steps))
	}
	r.timer = strings.Join(timerCommand.FindStringSubmatch(string(page))[1:], "")
	t.Setenv("BLUE_PASSWORD", lab.Password)
	t.Setenv("GREEN_PASSWORD", lab.Password)
	t.Setenv("PATH", filepath.Dir(sidecar.Binary(t))+":"+os.Getenv("PATH"))
	return r
}

func (r *reader) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.Context(), "sh", "-ec", "exec "+script)
	cmd.Dir = r.dir
	return cmd
}

// run checks a script's exit status, and that its output has the parts.
func (r *reader) run(script string, code int, parts ...string) {
	r.t.Helper()
	cmd := r.command(script)
	output, err := cmd.CombinedOutput()
	if r.t.Logf("$ %s\n%s", script, output); cmd.ProcessState.ExitCode() != code {
		r.t.Fatalf("it ended with %v, want the status %d", err, code)
	}
	for _, part := range parts {
		if !strings.Contains(string(output), part) {
			r.t.Fatalf("its output lacks %q", part)
		}
	}
}

// start runs a script in the background, and logs its output at the end.
func (r *reader) start(script string) *lab.Process {
	log, err := os.CreateTemp(r.dir, "log")
	lab.Must(r.t, err)
	cmd := r.command(script)
	cmd.Stdout, cmd.Stderr = log, log
	process, err := lab.StartProcess(cmd)
	lab.Must(r.t, err)
	r.t.Cleanup(func() {
		process.Kill()
		_ = log.Close()
		output, _ := os.ReadFile(log.Name())
		r.t.Logf("$ %s\n%s", script, output)
	})
	return process
}

// newShop sets up a vhost as applications have long done on RabbitMQ 3.
func newShop(t *testing.T, node *lab.Node) *lab.VHost {
	node.Put(t, "vhosts/shop", lab.Object{})
	shop := node.Open(t, "shop")
	mirrored := lab.Object{"ha-mode": "all", "ha-sync-mode": "automatic"}
	shop.Put("policies", "ha", lab.Object{"pattern": ".*", "definition": mirrored})
	mirrored["message-ttl"], mirrored["dead-letter-exchange"] = 3_600_000, "dead"
	shop.Put("policies", "orders", lab.Object{"pattern": "^orders$", "priority": 1, "apply-to": "queues", "definition": mirrored})
	shop.Exchange("events", "topic")
	shop.Exchange("dead", "fanout")
	shop.Queue("orders", amqp.Table{"x-max-priority": 5})
	shop.Queue("invoices", amqp.Table{"x-queue-mode": "lazy"})
	shop.Queue("dead", nil)
	shop.Queue("retry", amqp.Table{"x-message-ttl": 3_600_000, "x-dead-letter-exchange": "events"})
	shop.Bind("orders", "events", "order.#")
	shop.Bind("invoices", "events", "#")
	shop.Bind("dead", "dead", "")
	lab.Eventually(t, "the queues to be mirrored", func() bool {
		var queue struct {
			Mirrors []string `json:"synchronised_slave_nodes"`
		}
		node.Get(t, shop.Path("queues", "orders"), &queue)
		return len(queue.Mirrors) == 1
	})
	return shop
}

// hangUp ends the connections that the lab keeps for its own calls.
func hangUp(t *testing.T, node *lab.Node) {
	var connections []struct {
		Name string
		As   string `json:"user_provided_name"`
	}
	node.Get(t, "connections", &connections)
	for _, c := range connections {
		if c.As == "lab" {
			_ = node.Call(http.MethodDelete, "connections/"+url.PathEscape(c.Name), nil, nil) // it may have closed by itself
		}
	}
}

func TestBlueGreenLosesNothing(t *testing.T) {
	nodes := lab.Start(t, lab.Spec{Name: "blue", Version: "3.13.7", Size: 2}, lab.Spec{Name: "green", Version: "4.2.5"})
	r, blue, green := newReader(t, nodes[0], nodes[2]), newShop(t, nodes[0]), nodes[2].Open(t, "shop")
	orders, dead, delayed := lab.NewLedger(), lab.NewLedger(), lab.NewLedger()
	invoices := orders.Copy()
	blue.Send(dead, "dead", 350)
	blue.Send(delayed, "retry", 20)
	traffic := lab.Traffic{Exchange: "events", Key: "order.new", Rate: 200}
	stopOrders, stopInvoices, stopPublisher := blue.Collect("orders", orders), blue.Collect("invoices", invoices), blue.Flow(orders, traffic)
	keepsFlowing := func() {
		t.Helper()
		want := orders.Sent() + 200
		lab.Eventually(t, "both consumers to get more orders", func() bool { return min(orders.Sent()-orders.Missing(), invoices.Sent()-invoices.Missing()) > want })
	}

	r.run(r.steps[0], 0, "1 vhost, 1 policy, 2 exchanges, 4 queues and 3 bindings created; 1 policy held back", "without x-max-priority", "without ha-mode")
	r.run(r.timer, 0, "nothing to change")
	blue.Queue("added", nil)
	r.run(r.timer, 0, ": 1 queue created")

	running := r.start(r.steps[1] + " --listen " + lab.FreeAddress())
	keepsFlowing()

	stopOrders()
	stopOrders = green.Collect("orders", orders)
	keepsFlowing()
	stopInvoices()
	stopInvoices = green.Collect("invoices", invoices)
	keepsFlowing()
	r.run(r.steps[2], 0, ": 1 policy updated\n")

	stopPublisher()
	stopPublisher = green.Flow(orders, traffic)
	keepsFlowing()
	r.run("wanbridge cutover blue", 1, `"lab" has`, `queue "dead" holds 350 messages`, `queue "retry" holds 20 messages`, "will not take them, since it is on demand")
	hangUp(t, blue.Node)

	r.run(r.steps[4], 0)
	waiting := r.start(r.steps[5])
	lab.Eventually(t, "cutover to say yes", func() bool { return !waiting.Running() })
	lab.Must(t, waiting.Wait())
	running.Kill()
	nodes[0].Kill(t)
	nodes[1].Kill(t)

	keepsFlowing()
	stopPublisher()
	stopOrders()
	stopInvoices()
	for queue, ledger := range map[string]*lab.Ledger{"orders": orders, "invoices": invoices, "dead": dead, "retry": delayed} {
		green.Receive(queue, ledger)
		ledger.WantExactlyOnce(t)
		var declared struct{ Type string }
		if green.Node.Get(t, green.Path("queues", queue), &declared); declared.Type != "quorum" {
			t.Errorf("%s is a %s queue", queue, declared.Type)
		}
		t.Logf("%s: %v", queue, ledger)
	}
}
