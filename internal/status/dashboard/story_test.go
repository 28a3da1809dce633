//go:build browser

package dashboard

import (
	"fmt"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/health"
)

// A story gives a link's status at a time before now.
type story func(ago time.Duration) bridge.FleetLink

// steady is a healthy link that the sidecar runs, at eu.
func steady(name, to string, rate float64) story { return between(name, "eu", to, rate) }

// between is a healthy link that runs at its source.
func between(name, from, to string, rate float64) story {
	return func(ago time.Duration) bridge.FleetLink {
		rate := rate * (1 + math.Sin(ago.Seconds()/40)/8 + math.Sin(ago.Seconds()/4)/40)
		replica := bridge.Replica{Host: "bridge-" + from + "-0", Own: from == "eu", Active: true, ReportedAt: time.Now()}
		return bridge.FleetLink{Site: from, Replica: replica, Others: []bridge.Replica{{Host: "bridge-" + from + "-1"}}, LinkStatus: bridge.LinkStatus{
			Name: name, Kind: "queue", State: "running", Since: time.Now().Add(-time.Hour),
			From:       bridge.Place{Cluster: from, VHost: "/", Kind: "queue", Name: name + ".out"},
			To:         bridge.Place{Cluster: to, VHost: "shop", Kind: "queue", Name: name + ".in"},
			LagSeconds: 0.1, LagKnown: true, BacklogMessages: int(rate / 10), BacklogKnown: true, InflightMessages: int(rate / 10),
			WindowMessages: 16 + int(rate/5), RTTSeconds: 0.1, MessagesPerSecond: rate, BytesPerSecond: 1024 * rate,
			ForwardedMessages: 1_234_567, ForwardedBytes: 1_234_567 << 10,
		}}
	}
}

// with changes the last stretch of a story. The change is told how long it has lasted.
func (s story) with(last time.Duration, change func(link *bridge.FleetLink, seconds float64)) story {
	return func(ago time.Duration) bridge.FleetLink {
		link := s(ago)
		if ago <= last {
			link.Since = time.Now().Add(-last)
			change(&link, (last - ago).Seconds())
		}
		return link
	}
}

func stuck(state, reason, remedy string) func(*bridge.FleetLink, float64) {
	return func(link *bridge.FleetLink, seconds float64) {
		link.State, link.Reason, link.Remedy = state, reason, remedy
		link.LagSeconds, link.BacklogMessages = seconds, int(100*seconds)
		link.MessagesPerSecond, link.BytesPerSecond = 0, 0
	}
}

// assess gives the links their health and their account, as a sidecar does. A story may state events of its own.
func assess(status *bridge.Fleet) {
	for i := range status.Links {
		link := &status.Links[i]
		link.TakenMessages = link.ForwardedMessages + link.ReturnedMessages + int64(link.InflightMessages)
		for _, byReason := range []map[string]int64{link.DroppedMessages, link.ParkedMessages} {
			for _, n := range byReason {
				link.TakenMessages += n
			}
		}
		known := health.Link{Name: link.Name, State: health.State(link.State), Lag: time.Duration(link.LagSeconds) * time.Second, Parked: link.ParkedDepth}
		for _, a := range link.Attention {
			if !a.Time.IsZero() {
				known.Events = append(known.Events, health.Event{Concern: health.Concern{Cause: health.Cause(a.Cause), Reason: a.Reason, Remedy: a.Remedy}, Time: a.Time})
			}
		}
		verdict := health.Assess(status.Time, known)
		if known.State == health.Unheard {
			verdict.Health = health.Unknown
		}
		link.Health, link.Severity, link.Attention = string(verdict.Health), verdict.Severity(known.State), nil
		for _, found := range verdict.Attention {
			link.Attention = append(link.Attention, bridge.Attention{Cause: string(found.Cause), Reason: found.Reason, Remedy: found.Remedy, Time: found.Time})
		}
	}
}

// silent is a link whose sidecar has stopped reporting.
func silent(link *bridge.FleetLink, seconds float64) {
	link.State, link.Active, link.ReportAgeSeconds = "down", false, seconds
	link.Reason = fmt.Sprintf("no report from its sidecar on %s since 2026-01-02T03:04:%02dZ", link.Host, len(link.Name))
	link.Remedy = "Check that the sidecar runs, and the network path from it to eu."
	link.LagKnown, link.BacklogKnown, link.MessagesPerSecond, link.BytesPerSecond = false, false, 0, 0
}

// neverHeard is a link of the file that no sidecar has reported.
func neverHeard(link *bridge.FleetLink, _ float64) {
	*link = bridge.FleetLink{Site: link.Site, LinkStatus: bridge.LinkStatus{
		Name: link.Name, From: link.From, To: link.To, Since: link.Since,
		State: "unknown", Reason: "no sidecar has reported this link", Remedy: "Check that its sidecar runs.",
	}}
}

func mixedEstate() []story {
	return []story{
		steady("audit", "us", 40),
		steady("events", "us", 2000).with(4*time.Minute, func(link *bridge.FleetLink, seconds float64) {
			link.BacklogMessages, link.LagSeconds = int(36_000-100*seconds), 36-seconds/10
			link.DroppedMessages = map[string]int64{"cycle": 5100, "unroutable": 2, "filtered": 0}
		}),
		steady("invoices", "us", 5).with(time.Minute, func(link *bridge.FleetLink, _ float64) {
			link.ParkedDepth, link.ParkedMessages, link.ParkedReasons = 3, map[string]int64{"refused": 3}, map[string]int64{"refused": 3}
		}),
		steady("payments", "ap", 100).with(95*time.Second,
			stuck("down", "connect to ap: nothing is listening there", "Check that the broker is running.")),
		between("reports", "us", "eu", 0),
	}
}

// mesh has a link from each of twelve sites to each other. Those into sao-paulo are down.
func mesh() (stories []story) {
	sites := []string{"eu", "cape-town", "dubai", "frankfurt", "london", "mumbai", "ohio", "oregon", "sao-paulo", "singapore", "sydney", "tokyo"}
	for _, from := range sites {
		for _, to := range sites {
			link := between("events_"+from+"_"+to, from, to, 10)
			if to == "sao-paulo" {
				link = link.with(time.Minute, stuck("down", "connect to sao-paulo: no answer", "Check the line."))
			}
			if from != to {
				stories = append(stories, link)
			}
		}
	}
	return stories
}

// hub has a link to and from each of 500 shops. The sidecar of shop-77 is silent, and that of shop-300 was never heard.
func hub() (stories []story) {
	for i := 1; i <= 500; i++ {
		shop := fmt.Sprint("shop-", i)
		sales := between(fmt.Sprint("sales-", i), shop, "eu", 1)
		switch i {
		case 77:
			sales = sales.with(time.Minute, silent)
		case 300:
			sales = sales.with(time.Hour, neverHeard)
		}
		stories = append(stories, sales, steady(fmt.Sprint("prices-", i), shop, 1))
	}
	return stories
}
