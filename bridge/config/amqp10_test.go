package config_test

import (
	"errors"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func withBus(cluster, link string) string {
	return "clusters:\n  eu: {uri: 'amqp://eu.example/shop'}\n  bus: {protocol: amqp10, " + cluster + "}\nlinks: [{name: l, " + link + "}]\n"
}

const (
	bus     = "uri: 'amqp://bus.example'"
	toBus   = "from: {cluster: eu, queue: q}, to: {cluster: bus, address: a}"
	fromBus = "from: {cluster: bus, address: a}, to: {cluster: eu, queue: q}"
)

func TestLinkWithAnAddressRunsAndKeepsItsQueuesAtRabbitMQ(t *testing.T) {
	for _, keys := range []string{toBus, fromBus} {
		for _, defaults := range []string{"", "defaults: {run_at: source}", "defaults: {run_at: destination}"} {
			link := load(t, withBus(bus, keys)+defaults, at("eu")).Links[0]
			equal(t, keys+defaults, []string{link.Site(), link.ControlEnd().Cluster.Name, link.ControlEnd().VHost}, []string{"eu", "eu", "shop"})
			equal(t, "protocols", link.From.Protocol+link.To.Protocol, config.AMQP10)
		}
	}
	equal(t, "stated", load(t, withBus(bus, fromBus+", run_at: source"), at("bus")).Links[0].Site(), "bus")
}

func TestAMQP10ClusterWithoutAUserIsAnonymous(t *testing.T) {
	equal(t, "login", load(t, withBus(bus, toBus), at("eu")).Clusters["bus"].AMQP.Login, config.Login{})
}

func TestEachAMQP10MistakeGetsOneMessage(t *testing.T) {
	for _, c := range [][3]string{
		{"uri: 'amqp://bus.example/v'", toBus, "hostname: vhost:NAME"},
		{"uri: 'amqp://bus.example?sasl=plain'", toBus, "logs in with PLAIN"},
		{"uri: 'amqp://me@bus.example'", toBus, "has no password"},
		{bus + ", management: 'http://bus.example'", toBus, "applies only to RabbitMQ"},
		{bus, "from: {cluster: eu, queue: q}, to: {cluster: bus}", "write address: NAME"},
		{bus, "from: {cluster: bus, address: a}, to: {cluster: eu}", "has queues and exchanges"},
		{bus, "from: {cluster: bus, address: a}, to: {cluster: bus, address: b}", "one end must be RabbitMQ"},
		{bus, "from: {cluster: bus, address: a, vhost: v}, to: {cluster: eu, queue: q}", "does not apply to an address"},
		{bus, "from: {cluster: eu, queue: q, capabilities: queue}, to: {cluster: bus, address: a}", "applies only to an address"},
		{bus, "from: {cluster: eu, stream: s, protocol: amqp10}, to: {cluster: bus, address: a}", "only a queue can be read"},
		{bus, "from: {cluster: eu, super_stream: s}, to: {cluster: bus, address: a}", "link each partition"},
		{bus, "from: {cluster: bus, address: a}, to: {cluster: eu, exchange: x, protocol: amqp10}", "give exchange and routing_key"},
		{bus, "from: {cluster: eu, queue: a, protocol: amqp10}, to: {cluster: eu, queue: b}, on_demand: true", "demand is known only"},
		{bus, fromBus + ", renamed_from: k", "takes nothing over"},
		{bus, fromBus + ", filter: 'true'", "on_filtered"},
	} {
		_, err := config.Parse("w.yaml", []byte(withBus(c[0], c[1])), secretless())
		problems, _ := errors.AsType[config.Problems](err)
		wantOne(t, problems, c[2])
	}
}
