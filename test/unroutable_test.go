package test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const eventsLink = `name: a, from: {cluster: eu, exchange: x, bindings: ["#"]}, to: {cluster: us}`

// runEvents runs a link between two topic exchanges "x". The queue "in" at us is not bound yet.
func (d *desk) runEvents(keys string) *sidecar.Sidecar {
	d.eu.Exchange("x", "topic")
	d.us.Exchange("x", "topic")
	d.us.Queue("in", nil)
	running := sidecar.Start(d.t, d.file(eventsLink+keys))
	running.WaitRunning()
	return running
}

func TestBacklogWaitsForADestinationThatBindsLate(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	running := d.runEvents(", stall_timeout: 5m")
	bindLate := func() {
		ledger := lab.NewLedger()
		d.eu.Publish(ledger, lab.Traffic{Exchange: "x", Key: "k", Count: 2000})
		waitReason(t, running, "a", "blocked", "wait for a binding")
		d.us.Bind("in", "x", "#")
		d.us.Receive("in", ledger)
		wantNothingSetAside(t, running.WaitIdle("a"))
		ledger.WantExactlyOnce(t)
	}
	bindLate()

	// The link's connection shows nothing of this.
	d.us.Delete("exchanges", "x")
	d.us.Exchange("x", "topic")
	bindLate()
}

func TestLostBindingIsNoticedAlthoughNoKeyRepeats(t *testing.T) {
	t.Parallel()
	const orders = 20
	d := newDesk(t)
	running := d.runEvents(", stall_timeout: 5m")
	publish := func(from int) {
		for n := range orders {
			d.eu.Post("x", fmt.Sprint("order.", from+n), amqp.Publishing{})
		}
	}
	d.us.Bind("in", "x", "#")
	publish(0)
	waitForwarded(running, "a", orders)

	d.us.Delete("exchanges", "x")
	d.us.Exchange("x", "topic")
	publish(orders)
	wantNothingSetAside(t, running.WaitLink("a", "to wait or to drop", func(l bridge.LinkStatus) bool {
		return l.State == "blocked" || l.DroppedMessages["unroutable"] > 0
	}))
	d.us.Bind("in", "x", "#")
	d.us.WaitDepth("in", 2*orders)
}

func TestRoutableMessageEndsTheWaitForABinding(t *testing.T) {
	t.Parallel()
	d, wanted := newDesk(t), lab.NewLedger()
	running := d.runEvents(", stall_timeout: 5m")
	d.us.Bind("in", "x", "wanted")
	d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "x", Key: "other", Count: 1000})
	d.eu.Publish(wanted, lab.Traffic{Exchange: "x", Key: "wanted", Count: 10})
	d.us.Receive("in", wanted)
	wanted.WantExactlyOnce(t)
	running.WaitMetric(1000, "wanbridge_dropped_messages_total", "reason=unroutable")
	running.WaitLog("dropping a message")
}

func TestMessagesThatNoBindingComesForAreParkedUnlessThatIsNormal(t *testing.T) {
	t.Parallel()
	for keys, metric := range map[string]string{
		", stall_timeout: 2s":   "wanbridge_parked_messages_total",
		", on_unroutable: drop": "wanbridge_dropped_messages_total",
	} {
		t.Run(metric, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			running := d.runEvents(keys)
			d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "x", Key: "k", Count: 300})
			running.WaitMetric(300, metric, "reason=unroutable")
			running.WaitIdle("a")
		})
	}
}

func TestWhatAnAlternateExchangeWouldHaveHadIsParked(t *testing.T) {
	t.Parallel()
	for _, setBy := range []string{"argument", "argument, without management", "policy"} {
		t.Run(setBy, func(t *testing.T) {
			t.Parallel()
			d, wanted, stray := newDesk(t), lab.NewLedger(), lab.NewLedger()
			arguments := amqp.Table{"alternate-exchange": "strays"}
			switch setBy {
			case "policy":
				arguments = nil
				d.eu.Put("policies", "ae", lab.Object{"pattern": "^x$", "definition": lab.Object{"alternate-exchange": "strays"}})
			case "argument, without management":
				d.euAccess = fmt.Sprintf("uri: %q", d.eu.URI())
			}
			lab.Must(t, d.eu.Do(func(ch *amqp.Channel) error {
				return ch.ExchangeDeclare("x", "fanout", true, true, false, false, arguments)
			}))
			d.us.Exchange("x", "topic")
			d.us.Queue("in", nil)
			d.us.Bind("in", "x", "wanted")
			wantSuccess(t, d.checkOnline(eventsLink), `has the alternate exchange "strays"`)

			running := sidecar.Start(t, d.file(eventsLink))
			running.WaitRunning()
			d.eu.Publish(wanted, lab.Traffic{Exchange: "x", Key: "wanted", Count: 1})
			d.eu.Publish(stray, lab.Traffic{Exchange: "x", Key: "other", Count: 100})
			d.eu.TakeParked("a", stray, 100)
			stray.WantAll(t)
			running.WaitLink("a", "to forward one and drop none", func(l bridge.LinkStatus) bool {
				return l.ForwardedMessages == 1 && l.DroppedMessages["unroutable"] == 0
			})
		})
	}
}

func TestAlternateExchangeIsSeenWhileTheLinkRuns(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	running := d.runEvents(", stall_timeout: 2s")
	d.us.Bind("in", "x", "wanted")
	d.eu.Put("policies", "ae", lab.Object{"pattern": "^x$", "definition": lab.Object{"alternate-exchange": "strays"}})
	lab.Eventually(t, "a stray to be parked while others are routed", func() bool {
		before := running.WaitIdle("a")
		d.eu.Post("x", "wanted", amqp.Publishing{})
		waitForwarded(running, "a", before.ForwardedMessages+1)
		d.eu.Post("x", "other", amqp.Publishing{})
		after := running.WaitLink("a", "to settle the stray", func(l bridge.LinkStatus) bool {
			return l.DroppedMessages["unroutable"]+parkedCount(l) > before.ForwardedMessages
		})
		return parkedCount(after) > 0
	})
}
