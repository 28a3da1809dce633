package queue

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

func TestDemandMarkerOutlastsTheConsumerOfAnOnDemandLink(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Send("out", 2)
	h.run("on_demand: true")
	h.feed.Want(2)
	h.wantFirstDeliveries(2)
	consumes := h.broker.Calls("basic.consume")
	if got := consumes[len(consumes)-1].Arguments["x-priority"]; got != int64(-1) {
		t.Errorf("the consumer's priority is %v, want -1", got)
	}
	h.feed.Want(0)
	h.wantCalls("consume "+control.DemandMarkerQueue("out"), "consume 2", "cancel", "close")
}

func TestRefusedDemandMarkerDoesNotStopTheLink(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	h.broker.Grant("app", scripted.Permissions{Configure: `^wanbridge\.l`, Write: ".*", Read: ".*"})
	h.broker.Send("out", 2)
	h.run("on_demand: true")
	h.feed.Want(2)
	h.wantFirstDeliveries(2)
	h.awaitNotice("may take this link for demand")
}

func TestDemandIsAnIdleConsumerThatIsNoLink(t *testing.T) {
	for name, c := range map[string]struct {
		consumers, links, waiting int
		want                      bool
	}{
		"no consumer":                {},
		"an application":             {consumers: 1, want: true},
		"only a link":                {consumers: 1, links: 1},
		"an application and a link":  {consumers: 2, links: 1, want: true},
		"an application that's busy": {consumers: 1, waiting: 1},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, "4.2.5", nil)
			h.broker.Queue("in", nil)
			h.broker.Queue(control.DemandMarkerQueue("in"), nil)
			for range c.consumers {
				h.consume("in")
			}
			for range c.links {
				h.consume(control.DemandMarkerQueue("in"))
			}
			if c.waiting > 0 {
				h.broker.On("queue.declare-passive", func(call scripted.Call) scripted.Answer {
					if call.Name != "in" {
						return nil
					}
					return counts(1, 1)
				})
			}
			demand := NewDemand(h.link("on_demand: true"), testNetwork(), h)
			defer demand.Close()
			if got, err := demand.Poll(t.Context()); got != c.want || err != nil {
				t.Errorf("got %t, %v", got, err)
			}
		})
	}
}
