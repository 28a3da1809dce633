package scripts

import (
	"slices"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

const buffer = "wanbridge.l"

// idleLink runs an exchange link until it has gone without counting its buffer for longer than a sample lasts.
func idleLink(t *testing.T) (s sidecar, eu, us *scripted.Broker) {
	t.Helper()
	t.Parallel()
	eu, us = exchangeSites(t)
	s = run(t, eu.Cluster("app"), us.Cluster("app"), exchangeLink("l", `["#"]`))
	s.await("it runs", func(l bridge.LinkStatus) bool { return l.State == "running" })
	looks, lookedAt := 0, time.Now()
	eventually(t, "the link is idle", func() bool {
		others := func(c scripted.Call) bool { return c.Name != buffer }
		if now := len(slices.DeleteFunc(eu.Calls("queue.declare-passive"), others)); now != looks {
			looks, lookedAt = now, time.Now()
		}
		return time.Since(lookedAt) > 4*time.Second
	})
	return s, eu, us
}

func TestIdleLinkKnowsItsLagAndDeliversAndOpensNoChannels(t *testing.T) {
	s, eu, us := idleLink(t)
	s.await("its lag is 0", func(l bridge.LinkStatus) bool { return l.State == "running" && l.LagKnown && l.LagSeconds == 0 })
	channels, binds := len(eu.Calls("channel.open")), len(eu.Calls("queue.bind"))
	wantBodies(t, us, "in", eu.Send(buffer, 3))
	eventually(t, "it binds again", func() bool { return len(eu.Calls("queue.bind")) > binds })
	if now := len(eu.Calls("channel.open")); channels == 0 || now != channels {
		t.Errorf("it had opened %d channels, and now %d", channels, now)
	}
	if link := s.Status().Links[0]; link.Health != "ok" {
		t.Errorf("after the delivery: %+v", link)
	}
}

func TestIdleLinkRepairsItsDeletedBuffer(t *testing.T) {
	s, eu, _ := idleLink(t)
	eu.Delete(buffer)
	s.says("was deleted")
	wantBound(t, eu, "l", "#")
}
