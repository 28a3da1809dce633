package address

import (
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

func TestCountIncludesWhatACleanDetachGaveBack(t *testing.T) {
	raw, err := amqp10.AppendPublishing(nil, &amqp.Publishing{Headers: amqp.Table{"x-delivery-count": int64(19)}}, false)
	if err != nil {
		t.Fatal(err)
	}
	for kind, want := range map[config.Kind]int{config.Queue: 19, config.AMQP10Address: 0} {
		var s Source
		s.link.From.Kind = kind
		if got := newFeed(&s).newDelivery(raw).Count; got != want {
			t.Errorf("from a source of the kind %s the count is %d, want %d", kind, got, want)
		}
	}
}

func TestFirstMessageComesAloneUnderADeliveryLimit(t *testing.T) {
	p := newPeer(t)
	p.run(20)
	p.feed.Want(10)
	first := p.credit()
	p.send()
	if first != 1 {
		t.Fatalf("the first credit is %d", first)
	}
	if then := p.credit(); then <= 1 {
		t.Errorf("after the first message the credit is %d", then)
	}
}

func TestOnlyAnAutoDeleteQueueKeepsAStoppedConsumer(t *testing.T) {
	for _, autoDelete := range []bool{false, true} {
		var s Source
		s.link.From.AllowAutoDelete = autoDelete
		if idle := newFeed(&s).idle(time.Now()); idle == autoDelete {
			t.Errorf("auto-delete %t, and detaches %t", autoDelete, idle)
		}
	}
}

// The link never holds more than one message here, as beside a fast destination at the end of a long line.
func TestEveryMessageWhoseAckMayBeLostComesBackFlagged(t *testing.T) {
	p := newPeer(t)
	const window = 10
	for connection, count := range []int{window, window + 1} {
		p.run(0)
		p.feed.Want(window)
		p.credit()
		for n := range count {
			p.send()
			d := await(p, p.deliveries)
			if want := connection > 0 && n < window; d.Redelivered != want {
				t.Errorf("on connection %d, message %d has Redelivered %t", connection, n, d.Redelivered)
			}
			p.feed.Settle(d.Tag, engine.AckThrough)
			p.expect(frameDisposition)
		}
		p.must(p.conn.Close())
		if await(p, p.ended) == nil {
			t.Fatal("the feed missed the end of its connection")
		}
	}
}

func TestAcksAreInDoubtOnlyForAWhileAndWithinTheWindow(t *testing.T) {
	start := time.Now()
	r := recentAcks{window: 100, span: time.Minute}
	r.add(start, 30)
	r.add(start.Add(59*time.Second), 20)
	for _, c := range []struct{ seconds, held, want int }{{59, 5, 55}, {118, 5, 55}, {118, 70, 100}, {240, 5, 5}} {
		if got := r.unconfirmed(start.Add(time.Duration(c.seconds)*time.Second), c.held); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestMessageThatCrossesADetachEndsTheFeed(t *testing.T) {
	p := newPeer(t)
	p.run(0)
	p.feed.Want(5)
	p.credit()
	p.feed.Want(0)
	await(p, p.stops) // with the drain unanswered
	p.feed.Want(5)
	p.expect(frameDetach)
	p.send()
	p.feed.Settle(await(p, p.deliveries).Tag, engine.AckThrough)
	p.frame(composite(frameDetach, zero, "\x41"))
	if err := await(p, p.ended); !errors.Is(err, errLate) || !p.source.doubt.onDelivery(0) {
		t.Errorf("the feed ended with %v, and the message's next delivery must be flagged", err)
	}
}
