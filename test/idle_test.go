package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestIdleLinkKeepsItsConnectionsAndPausesAndDelivers(t *testing.T) {
	t.Parallel()
	d, ledger := newDesk(t), lab.NewLedger()
	d.eu.Exchange("orders", "topic")
	running := sidecar.Start(t, d.file("name: orders, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}"))
	running.WaitRunning()
	// Longer than it takes to count as idle, and than a broker waits for a heartbeat.
	lab.Throughout(t, 15*time.Second, func() error {
		if link := running.Link("orders"); link.State != "running" || link.Health != "ok" {
			return fmt.Errorf("while idle: %+v", link)
		}
		return nil
	})
	running.WaitMetric(0, "wanbridge_reconnects_total", "link=orders")

	wantSuccess(t, running.Run("pause", "orders"), "orders paused")
	running.WaitState("orders", "paused")
	stop := d.eu.Flow(ledger, lab.Traffic{Exchange: "orders", Key: "a", Rate: 100})
	running.WaitLink("orders", "lag while paused", func(l bridge.LinkStatus) bool { return l.LagKnown && l.LagSeconds > 0 && l.BacklogMessages > 0 })
	stop()
	wantSuccess(t, running.Run("resume", "orders"), "orders resumed")
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}
