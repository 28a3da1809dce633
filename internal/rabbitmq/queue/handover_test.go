package queue

import (
	"context"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

// leaseBesideConsumer returns a source that has held the lease and lost it, and a connection that has consumed since.
func (h *harness) leaseBesideConsumer() (*Source, *amqp.Connection) {
	source := NewSource(control.New(h.link(""), control.Layout{}, testNetwork(), h))
	conn, err := amqp.Dial(h.broker.URI("other"))
	h.must(err)
	h.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	h.must(err)
	_, err = ch.Consume("out", "other", false, false, false, false, nil)
	h.must(err)
	h.must(lease(h.t.Context(), source)) // a first start takes the consumer for a user's
	return source, conn
}

func lease(ctx context.Context, source *Source) error {
	conn, _, _, err := source.Lease(ctx)
	if err == nil {
		conn.Close()
	}
	return err
}

func TestLeaseWaitsForAConsumerThatOutlivedTheLastOne(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	source, silent := h.leaseBesideConsumer()
	leased := make(chan error, 1)
	go func() { leased <- lease(t.Context(), source) }()
	h.await("a wait, or the lease", func() bool { return len(h.notices)+len(leased) > 0 })
	if len(leased) > 0 {
		t.Fatalf("the link may overtake what the old consumer holds: %v", <-leased)
	}
	h.must(silent.Close())
	h.must(<-leased)
}

func TestLeaseDoesNotWaitForAConsumerThatSharedTheQueue(t *testing.T) {
	h := newHarness(t, "4.2.5", nil)
	source, own := h.leaseBesideConsumer()
	h.consume("out")
	conn, err := source.control.Connector("watch").Connect(t.Context())
	h.must(err)
	defer conn.Close()
	_, err = source.sample(t.Context(), conn)
	h.must(err)
	h.must(own.Close())

	ctx, cancel := context.WithTimeout(t.Context(), testPatience)
	defer cancel()
	h.must(lease(ctx, source))
}
