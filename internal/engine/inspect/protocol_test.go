package inspect_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// letter is a message of a protocol that only this file knows. It has no AMQP 0-9-1 form.
type letter struct {
	address, text, stamps string // stamps is where the protocol keeps the hop header
}

func (l letter) Size() int                    { return len(l.text) }
func (l letter) Route() engine.Route          { return engine.Route{Key: l.address} }
func (l letter) Checksum() loopguard.Checksum { return loopguard.ChecksumOf([]byte(l.text), nil) }

func (l letter) Header(name string) any {
	if name == loopguard.Header && l.stamps != "" {
		return l.stamps
	}
	return nil
}

func (letter) Publishing() (message.Publishing, error) {
	return message.Publishing{}, errors.New("a letter cannot be converted")
}

// mailbox is an address of that protocol, as a source or as a destination.
type mailbox struct {
	site    string
	letters chan letter
	acked   uint64
	wanted  chan struct{}
}

func newMailbox(site string) *mailbox {
	return &mailbox{site: site, letters: make(chan letter, 10), wanted: make(chan struct{}, 10)}
}

func (m *mailbox) Open(context.Context) (engine.Feed, error)           { return m, nil }
func (m *mailbox) Watch(_ context.Context, report func(engine.Sample)) { report(engine.Sample{}) }
func (m *mailbox) Broker() string                                      { return m.site }
func (m *mailbox) Want(int)                                            { m.wanted <- struct{}{} }
func (m *mailbox) Settle(tag uint64, _ engine.Settlement)              { m.acked = max(m.acked, tag) }
func (*mailbox) Release(int)                                           {}
func (*mailbox) Received() int64                                       { return 0 }

func (m *mailbox) Run(ctx context.Context, inbox engine.Inbox) error {
	<-m.wanted
	for tag := uint64(1); len(m.letters) > 0; tag++ {
		inbox.Deliver(engine.Delivery{Message: <-m.letters, Tag: tag})
	}
	<-ctx.Done()
	return nil
}

type postman struct {
	to       *mailbox
	accepted chan struct{}
	closed   chan struct{}
}

func (p postman) Open(context.Context, int) (engine.Publisher, error) {
	return postman{p.to, make(chan struct{}, 10), make(chan struct{})}, nil
}

func (p postman) Broker() string { return p.to.site }
func (p postman) Close()         { close(p.closed) }
func (postman) Resume() error    { return nil }
func (postman) Blocked() string  { return "" }
func (postman) Sent() int64      { return 0 }

func (p postman) Publish(batch []engine.Outgoing) {
	for _, out := range batch {
		l := out.Message.(letter)
		l.address = out.Edit.Route.Key
		for _, header := range out.Edit.Headers {
			if header.Name == loopguard.Header {
				l.stamps = header.Value.(string)
			}
		}
		p.to.letters <- l
		p.accepted <- struct{}{}
	}
}

func (p postman) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	select {
	case <-p.accepted:
		return append(outcomes, engine.Outcome{Result: engine.Confirmed}), nil
	case <-p.closed:
		return outcomes, errors.New("closed")
	}
}

// carry runs a link until the source is empty. The link's configuration names no kind for either end.
func carry(t *testing.T, from, to, parked *mailbox) engine.Counts {
	place := func(m *mailbox) loopguard.Place {
		return loopguard.Place{Cluster: loopguard.Cluster{Name: m.site}, Kind: loopguard.Queue, Name: "box"}
	}
	link := config.NewLink("mail", config.Source{}, config.Destination{})
	logger := slog.New(slog.DiscardHandler)
	log := engine.NewLog(logger, engine.NewMeter(func(float64) {}))
	inspector, err := inspect.New(inspect.Options{
		Link: link, From: place(from), To: place(to), Route: func(engine.Route) engine.Route { return engine.Route{Key: "box"} },
	}, inspect.NewNames(logger), log)
	if err != nil {
		t.Fatal(err)
	}
	running := engine.New(engine.Spec{
		Link: link, Source: from, Destination: postman{to: to}, Parking: postman{to: parked}, Inspector: inspector, Log: log,
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	running.Run(ctx)
	return running.Snapshot().Counts
}

func TestALinkOfAnotherProtocolIsForwardedAndGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eu, us, parked := newMailbox("eu"), newMailbox("us"), newMailbox("parked")
		eu.letters <- letter{address: "box", text: "order"}
		wantEqual(t, carry(t, eu, us, parked).Forwarded, int64(1))
		wantEqual(t, eu.acked, uint64(1))

		us.letters <- letter{address: "box", text: "receipt"}
		wantEqual(t, carry(t, us, eu, parked).Parked[string(engine.ReasonCycle)], int64(1))
		wantEqual(t, us.acked, uint64(2))
		wantEqual(t, (<-parked.letters).text, "order")
		wantEqual(t, (<-eu.letters).text, "receipt")
	})
}
