//go:build slow

package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestSlowMigrateReadsThePartsOfAnExportAndFederatesWhatTheBrokerDoes(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	m.eu.Queue("work.safe", amqp.Table{"x-queue-type": "quorum"})
	m.federate("^work", "queues")
	m.eu.Put("policies", "lazy", lab.Object{"pattern": ".*", "apply-to": "queues", "priority": 1, "definition": lab.Object{"queue-mode": "lazy"}})
	lab.Eventually(t, "the broker federates the quorum queue alone", func() bool {
		var links []struct{ Queue string }
		euNode.Get(t, "federation-links/"+m.eu.Name, &links)
		return fmt.Sprint(links) == "[{work.safe}]"
	})

	var replies, tables, lists string
	for _, path := range []string{"parameters/federation-upstream/", "policies/", "queues/", "exchanges/", "vhosts/"} {
		var reply json.RawMessage
		euNode.Get(t, path+m.eu.Name, &reply)
		replies += string(reply)
	}
	for _, list := range [][]string{{"list_parameters"}, {"list_policies"}, {"list_queues", "name", "type", "arguments"}} {
		tables += euNode.Ctl(t, append(list, "-p", m.eu.Name, "--no-quiet")...) + "\n"
		lists += euNode.Ctl(t, append(list, "-p", m.eu.Name, "--formatter", "json")...)
	}
	if !strings.Contains(tables, "Listing queues") {
		t.Errorf("no banner in:\n%s", tables)
	}
	for _, parts := range []string{replies, tables, lists} {
		if file := m.convert(saved(t, "parts", parts)); strings.Count(file, "- name: ") != 1 || !strings.Contains(file, "queue: work.safe, declare: false}") {
			t.Errorf("of:\n%s\nimport made:\n%s", parts, file)
		}
	}
}

func TestSlowMigrateFromALocalShovelStaysAtItsCluster(t *testing.T) {
	t.Parallel()
	if !euNode.Version(t).AtLeast(4, 2) {
		t.Skip("local shovels came with RabbitMQ 4.2")
	}
	m := newMigration(t)
	m.eu.Queue("out", lab.Classic)
	elsewhere := m.eu.URIAt(usNode.AMQP)
	m.eu.Put("parameters/shovel", "local", lab.Object{"value": lab.Object{
		"src-protocol": "local", "src-uri": elsewhere, "src-queue": "out", "dest-uri": "amqp:///" + m.eu.Name, "dest-queue": "work",
	}})
	m.eu.Post("", "out", amqp.Publishing{})
	m.eu.Take("work", 1)

	m.start()
	m.eu.Delete("parameters/shovel", "local")
	lab.Eventually(t, "the link alone consumes", func() bool {
		queue, err := m.eu.Inspect("out")
		return err == nil && queue.Consumers == 1
	})
	m.eu.Post("", "out", amqp.Publishing{})
	m.eu.Take("work", 1)
}

func TestSlowMigrateFromAnAMQP10ShovelLosesNothing(t *testing.T) {
	t.Parallel()
	if !euNode.Version(t).AtLeast(4) {
		t.Skip("RabbitMQ speaks AMQP 1.0 by itself from 4.0")
	}
	m := newMigration(t)
	over10 := func(v *lab.VHost) string {
		return fmt.Sprintf("amqp://%s:%s@%s?hostname=vhost:%s", lab.User, lab.Password, v.Node.AMQP, v.Name)
	}
	m.fromQueue(func() {
		m.eu.Put("parameters/shovel", "pull", lab.Object{"value": lab.Object{
			"src-protocol": "amqp10", "src-uri": over10(m.us), "src-address": "/queues/work",
			"dest-protocol": "amqp10", "dest-uri": over10(m.eu), "dest-address": "/exchanges/orders/order.new",
		}})
	}, func() { m.eu.Delete("parameters/shovel", "pull") })
}
