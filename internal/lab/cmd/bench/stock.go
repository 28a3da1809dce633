package main

import (
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	queueType = "x-queue-type"
	classic   = "classic"
	quorum    = "quorum"
	stream    = "stream"

	// customers is how many values of keyHeader the messages are spread over, for lanes to share.
	customers = 10_000
	keyHeader = "customer"
)

// A stock is the persistent messages that wait at the source when a trial begins.
type stock struct {
	kind        string // of the source; classic by default
	count, size int
	random      bool // bytes that do not compress, in place of JSON
	keep        bool // the source outlasts the trial, and is topped up for the next
}

func (s stock) arguments() amqp.Table {
	if s.kind == "" {
		return lab.Classic
	}
	return amqp.Table{queueType: s.kind}
}

// fill publishes the stock to a queue, and waits until the broker has confirmed it.
func (t *trial) fill(queue string, s stock) {
	ch := t.from.Channel()
	lab.Must(t, ch.Confirm(false))
	// Two batches in flight keep the broker busy without piling up in its memory.
	batch := max(min(4*mib/s.size, 2000), 1)
	var body []byte
	var previous *amqp.DeferredConfirmation
	for n := range s.count {
		body = s.body(body[:0])
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, message(n, body))
		lab.Must(t, err)
		if (s.count-1-n)%batch == 0 {
			t.wantConfirm(previous)
			previous = confirm
		}
	}
	t.wantConfirm(previous)
}

func (t *trial) wantConfirm(confirm *amqp.DeferredConfirmation) {
	if confirm == nil {
		return
	}
	if acked, err := confirm.WaitContext(t.Context()); !acked {
		t.Fatalf("the source did not take the backlog: %v", err)
	}
}

func message(n int, body []byte) amqp.Publishing {
	return amqp.Publishing{
		DeliveryMode: amqp.Persistent, ContentType: "application/json", Body: body,
		Headers: amqp.Table{keyHeader: strconv.Itoa(n % customers)},
	}
}

// body appends an order of exactly the stock's size, with fresh ids and numbers throughout.
func (s stock) body(b []byte) []byte {
	if s.random {
		b = append(b, make([]byte, s.size)...)
		_, _ = crand.Read(b) // never fails
		return b
	}
	pick := func(words ...string) string { return words[rand.IntN(len(words))] }
	b = fmt.Appendf(b, `{"order_id":"%016x%016x","time":%d,"customer_id":%d,"status":%q,"items":[`,
		rand.Uint64(), rand.Uint64(), time.Now().UnixMicro(), rand.IntN(1e7), pick("created", "paid", "shipped", "refunded"))
	const longestItem = 150
	for first := true; len(b)+longestItem < s.size; first = false {
		if !first {
			b = append(b, ',')
		}
		b = fmt.Appendf(b, `{"sku":"SKU-%06d","quantity":%d,"unit_price":%d.%02d,"currency":"%s","warehouse":"%s","gift_wrap":%s}`,
			rand.IntN(1e6), 1+rand.IntN(9), rand.IntN(500), rand.IntN(100), pick("EUR", "USD", "GBP"),
			pick("frankfurt", "dublin", "virginia", "oregon"), pick("true", "false"))
	}
	return fmt.Appendf(b, "]%*s", s.size-len(b)-1, "}")
}
