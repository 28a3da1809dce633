package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	reports "github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

const spokes, linksOfASpoke = 500, 2

func hubOfSpokes() workload {
	// The label is not ours, since the release has no fleet view to run beside it.
	const hub = "the hub's sidecar"
	return workload{
		name: "fleet", title: "A hub that hears 500 spokes of two links each, and is scraped every 15 s", entries: []entry{{hub, watchSpokes}},
		targets: []target{atMost(5, "CPU, % of a core", of(hub, idleCPU))},
	}
}

// watchSpokes runs only the hub's sidecar. The spokes' reports are made here, and their brokers are never dialled.
func watchSpokes(t *trial) figures {
	hub := t.bench.us.VHost(t)
	var clusters, links strings.Builder
	for spoke := range spokes {
		fmt.Fprintf(&clusters, "  shop%d: {uri: 'amqp://127.0.0.1:1/shop%[1]d'}\n", spoke)
		for link := range linksOfASpoke {
			fmt.Fprintf(&links, "  - {name: shop%d-%d, from: {cluster: shop%[1]d, queue: out%[2]d}, to: {cluster: hub, queue: in}}\n", spoke, link)
		}
	}
	s := sidecar.Start(t, fmt.Sprintf("clusters:\n  hub: {uri: %q}\n%slinks:\n%s", hub.URI(), &clusters, &links), "--site", "hub")
	t.sidecars = append(t.sidecars, s)
	lab.Until(t, "the hub to declare the exchange", func() error {
		return hub.Do(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive(reports.Exchange, amqp.ExchangeFanout, true, false, false, false, nil)
		})
	})

	ch := hub.Channel()
	round := func() {
		began := time.Now()
		for spoke := range spokes {
			lab.Must(t, ch.Publish(reports.Exchange, fmt.Sprint("shop", spoke, " hub"), false, false, amqp.Publishing{Body: spokeReport(spoke)}))
			t.pause(time.Until(began.Add(reports.Period * time.Duration(spoke+1) / spokes)))
		}
	}
	round()
	before, began := t.usage(), time.Now()
	s.Get("/metrics")
	for range 3 {
		round()
	}
	after, span := t.usage(), time.Since(began)
	if ok := s.Metric("wanbridge_fleet_link_health", "health=ok"); ok != spokes*linksOfASpoke {
		t.Fatalf("the hub shows %v links as ok", ok)
	}
	return figures{idleCPU: 100 * float64(after.cpu-before.cpu) / float64(span), memory: after.peak / mib}
}

// spokeReport is that of a busy spoke.
func spokeReport(spoke int) []byte {
	var body bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed) // the level is valid, and a Buffer does not fail
	site, lines := fmt.Sprint("shop", spoke), json.NewEncoder(packer)
	fmt.Fprintf(packer, "{\"version\": 1, \"host\": %q}\n", site)
	for link := range linksOfASpoke {
		_ = lines.Encode(bridge.FleetLink{Site: site, LinkStatus: bridge.LinkStatus{
			Name: fmt.Sprint(site, "-", link), Kind: "queue", Health: "ok", State: "running", Since: time.Now(),
			From: bridge.Place{Cluster: site, VHost: site, Kind: "queue", Name: "out"}, To: bridge.Place{Cluster: "hub", VHost: "/", Kind: "queue", Name: "in"},
			LagSeconds: rand.Float64(), RTTSeconds: rand.Float64(), MessagesPerSecond: rand.Float64(), ForwardedMessages: rand.Int64N(1e9),
			DroppedMessages: map[string]int64{"filtered": 3},
		}})
	}
	_ = packer.Close()
	return body.Bytes()
}
