package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// These tests follow the steps of docs/migrating.md, with the real plugins, under traffic.

// migration is a plugin at eu that pulls from us, over a line of its own.
type migration struct {
	t        *testing.T
	eu, us   *lab.VHost
	line     *wan.Line
	upstream string // the URI of us, as the plugin has it
	ledger   *lab.Ledger
}

func newMigration(t *testing.T) *migration {
	m := &migration{t: t, eu: euNode.VHost(t), us: usNode.VHost(t), line: wan.New(t, wan.Shape{RTT: 20 * time.Millisecond}), ledger: lab.NewLedger()}
	m.upstream = m.line.URI(m.us)
	for _, v := range []*lab.VHost{m.eu, m.us} {
		v.Exchange("orders", "topic")
		v.Queue("work", lab.Classic)
	}
	m.eu.Bind("work", "orders", "order.#")
	return m
}

func (m *migration) federate(pattern, applyTo string) {
	m.eu.Upstream(lab.Object{"uri": m.upstream, "reconnect-delay": 1})
	m.eu.Put("policies", "federate", lab.Object{"pattern": pattern, "apply-to": applyTo, "definition": lab.Object{"federation-upstream-set": "all"}})
}

func (m *migration) shovel(keys lab.Object) {
	keys["src-uri"], keys["dest-uri"] = m.upstream, "amqp:///"+m.eu.Name
	m.eu.Put("parameters/shovel", "pull", lab.Object{"value": keys})
}

// convert imports an export of eu, and returns the file with its passwords filled in.
func (m *migration) convert(export string) string {
	m.t.Helper()
	result := sidecar.Run(m.t, "import", "eu="+export, "--vhost", m.eu.Name,
		"--uri", "eu="+m.eu.URI(), "--management", "eu="+euNode.ManagementURL(), "--uri", "us="+m.us.URI(), "--uri", "us="+m.upstream,
		"--management", "us="+usNode.ManagementURL())
	if result.Code != 0 || strings.Contains(result.Stdout+result.Stderr, ":"+lab.Password) {
		m.t.Fatalf("import failed, or showed a password: %+v", result)
	}
	return strings.NewReplacer("${EU_PASSWORD}", lab.Password, "${US_PASSWORD}", lab.Password).Replace(result.Stdout)
}

func (m *migration) export(path string) string {
	var definitions json.RawMessage
	euNode.Get(m.t, path, &definitions)
	file := filepath.Join(m.t.TempDir(), "definitions.json")
	lab.Must(m.t, os.WriteFile(file, definitions, 0o600))
	return file
}

// start runs the link that import makes of the plugin's definitions.
func (m *migration) start() (s *sidecar.Sidecar, file string) {
	file = m.convert(m.export("definitions/" + m.eu.Name))
	s = sidecar.Start(m.t, file, "--site", "eu")
	s.WaitRunning()
	return s, file
}

// waitBound waits until the exchange at us is bound to something whose name starts with prefix, or is not.
func (m *migration) waitBound(prefix string, want bool) {
	m.t.Helper()
	type binding struct{ Destination string }
	lab.Eventually(m.t, fmt.Sprintf("bound to %s is %t", prefix, want), func() bool {
		var bindings []binding
		usNode.Get(m.t, m.us.Path("exchanges", "orders")+"/bindings/source", &bindings)
		return want == slices.ContainsFunc(bindings, func(b binding) bool { return strings.HasPrefix(b.Destination, prefix) })
	})
}

// waitDrained waits until the plugin's queue holds fewer messages than have been published since the call.
func (m *migration) waitDrained(prefix string) {
	m.t.Helper()
	before := m.ledger.Sent()
	lab.Until(m.t, "the plugin's queue has drained", func() error {
		since := m.ledger.Sent() - before
		for row := range strings.Lines(usNode.Ctl(m.t, "list_queues", "-p", m.us.Name, "name", "messages")) {
			if name, depth, _ := strings.Cut(strings.TrimSpace(row), "\t"); strings.HasPrefix(name, prefix) {
				if n, err := strconv.Atoi(depth); err != nil || n > since {
					return fmt.Errorf("it holds %s, and %d have been published", depth, since)
				}
				return nil
			}
		}
		return errors.New("there is no such queue")
	})
}

// waitCarried waits until more traffic has been published and as much as that has arrived.
func (m *migration) waitCarried() {
	m.t.Helper()
	target := m.ledger.Sent() + 100
	lab.Eventually(m.t, "traffic crosses", func() bool { return m.ledger.Sent()-m.ledger.Missing() >= target })
}

func (m *migration) waitConsumers(want int) {
	m.t.Helper()
	lab.Eventually(m.t, fmt.Sprint("the source queue has consumers: ", want), func() bool {
		queue, err := m.us.Inspect("work")
		return err == nil && queue.Consumers == want
	})
}

// flow publishes and collects until the returned function is called, which fails the test if a message is lost.
func (m *migration) flow(traffic lab.Traffic) (finish func()) {
	traffic.Count, traffic.Rate = lab.Forever, 100
	stopCollecting, stopPublishing := m.eu.Collect("work", m.ledger), m.us.Flow(m.ledger, traffic)
	return func() {
		m.t.Helper()
		stopPublishing()
		lab.Eventually(m.t, "every message arrives", func() bool { return m.ledger.Missing() == 0 })
		stopCollecting()
		m.t.Log(m.ledger.Tally())
	}
}

// fromExchange cuts over and rolls back, from a plugin whose own queue starts with prefix.
func (m *migration) fromExchange(prefix string, install, remove func(), outlastsCut bool) {
	install()
	m.waitBound(prefix, true)
	finish := m.flow(lab.Traffic{Exchange: "orders", Key: "order.new"})
	m.waitCarried()
	if outlastsCut { // leave the plugin a backlog that the link will never see
		m.line.Cut()
		lab.Eventually(m.t, "a backlog builds", func() bool { return m.ledger.Missing() > 100 })
	}

	s, file := m.start()
	m.waitBound("wanbridge.", true)
	m.line.Heal()
	m.waitDrained(prefix)
	remove()
	m.waitBound(prefix, false)
	m.waitCarried()

	install()
	m.waitBound(prefix, true)
	s.Reload(file + "    draining: true\n")
	m.waitBound("wanbridge.", false)
	link := s.WaitIdle(s.Status().Links[0].Name).Name
	s.Stop()
	s.Rewrite(strings.Replace(file, "name: "+link, "name: another", 1)) // a file must have a link
	if result := s.Run("prune", link); result.Code != 0 || !strings.Contains(result.Stdout, "wanbridge."+link) {
		m.t.Errorf("prune did not delete the drained buffer: %+v", result)
	}
	m.waitCarried()
	finish()
}

func (m *migration) fromQueue(install, remove func()) {
	install()
	finish := m.flow(lab.Traffic{Key: "work"})
	m.waitCarried()

	s, _ := m.start()
	m.waitConsumers(2)
	remove()
	m.waitConsumers(1)
	m.waitCarried()

	install()
	s.Stop()
	m.waitCarried()
	finish()
}

func TestMigrateFromFederatedExchangeLosesNothing(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.fromExchange("federation: ", func() { m.federate("^orders$", "exchanges") }, func() { m.eu.Delete("policies", "federate") }, true)
}

func TestMigrateFromAPatternPolicyCoversExchangesThatAppearLater(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.federate(`^(?!amq\.)`, "exchanges")
	m.waitBound("federation: ", true)
	finish := m.flow(lab.Traffic{Exchange: "orders", Key: "order.new"})
	m.start()
	m.waitBound("wanbridge.", true)
	m.waitDrained("federation: ")
	m.eu.Delete("policies", "federate")
	m.waitBound("federation: ", false)
	m.waitCarried()
	finish()

	m.eu.Exchange("events", "topic")
	m.eu.Queue("in", lab.Classic)
	m.eu.Bind("in", "events", "late")
	m.us.Exchange("events", "topic")
	waitBound(t, m.us, "late")
	followArrives(t, m.us, m.eu, "late")
}

func TestMigrateFromExchangeShovelLosesNothing(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.fromExchange("amq.gen-", func() { m.shovel(lab.Object{"src-exchange": "orders", "src-exchange-key": "order.#"}) },
		func() { m.eu.Delete("parameters/shovel", "pull") }, false)
}

func TestMigrateFromQueueShovelLosesNothing(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.fromQueue(func() { m.shovel(lab.Object{"src-queue": "work", "dest-queue": "work"}) }, func() { m.eu.Delete("parameters/shovel", "pull") })
}

func TestMigrateFromFederatedQueueLosesNothing(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.fromQueue(func() { m.federate("^work$", "queues") }, func() { m.eu.Delete("policies", "federate") })
}

// It runs alone: RabbitMQ 3.13 cannot export a cluster while any vhost's exchange is being deleted.
func TestMigrateReadsEveryKindOfLiveExport(t *testing.T) {
	m := newMigration(t)
	m.federate("^orders$", "exchanges")
	m.shovel(lab.Object{"src-queue": "work", "dest-exchange": "orders", "dest-exchange-key": "k", "dest-publish-properties": lab.Object{"priority": 3}})
	byCtl := filepath.Join(t.TempDir(), "ctl.json")
	euNode.Ctl(t, "export_definitions", byCtl)

	for _, export := range []string{m.export("definitions/" + m.eu.Name), m.export("definitions"), byCtl} {
		file := m.convert(export)
		for _, want := range []string{
			fmt.Sprintf("from: {cluster: us, vhost: %s, exchange: orders, bindings: follow}\n    to: {cluster: eu, vhost: %s, exchange: orders}\n    run_at: destination\n", m.us.Name, m.eu.Name),
			fmt.Sprintf("to: {cluster: eu, vhost: %s, exchange: orders, routing_key: k}\n    run_at: destination\n    set_properties: {priority: 3}\n", m.eu.Name),
		} {
			if !strings.Contains(file, want) {
				t.Errorf("no %q in:\n%s", want, file)
			}
		}
		if result := sidecar.Run(t, "check", "--without-secrets", "--config", sidecar.WriteConfig(t, file)); result.Code != 0 {
			t.Errorf("check refuses the import: %s", result.Stderr)
		}
	}
}
