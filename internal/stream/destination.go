package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/streamwire"
)

// Destination copies a stream into another, exactly once. Each message is published under the link's
// name with an id made of its offset, and the destination discards the ids that it has seen.
type Destination struct {
	source   *Source
	endpoint *endpoint
}

// NewDestination returns the destination of the link that a source belongs to.
func NewDestination(source *Source) *Destination {
	return &Destination{source, destinationOf(source.link, source.endpoint.network)}
}

// Open connects, and moves the source's feed to where the destination needs it.
func (d *Destination) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if lane > 0 {
		return nil, errors.New("a stream is copied over one lane, since its ids must arrive in order")
	}
	conn, err := d.endpoint.open(ctx, publishing)
	if err != nil {
		return nil, err
	}
	p := newPublisher(d, d.source.latest.Load(), conn)
	// Declared first: from here on, the deletion of the stream ends the connection.
	p.producer, err = conn.Produce(ctx, d.endpoint.Name, producerName(d.source.link, p.feed.book.mark), p.onConfirm)
	if err = d.endpoint.explain("publish to", err); err == nil {
		err = d.reconcile(ctx, conn, p.feed)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return p, nil
}

func (d *Destination) reconcile(ctx context.Context, conn *streamwire.Conn, f *feed) error {
	h, err := d.holding(ctx, conn, f.book.mark)
	if err != nil {
		return err
	}
	if outrun, err := f.outrun(ctx, h); err != nil {
		return d.source.endpoint.explain("find the end of", err)
	} else if outrun {
		return d.disown(ctx, f, h)
	}
	found, err := f.align(ctx, h)
	if err != nil {
		return err
	}
	switch journal := d.source.journal; found {
	case emptied:
		journal.Notice(fmt.Sprintf("%s has none of the messages that were copied before, so it is filled again from from.start", d.endpoint))
	case truncated:
		journal.Notice(fmt.Sprintf("%s lost messages that it had confirmed, so they are copied again from offset %d", d.endpoint, h.last))
	case forgetful:
		journal.Gap(fmt.Sprintf("%s has forgotten this link's last id, as a stream with over 255 named producers does; "+
			"the link carries on from its own position", d.endpoint), 0)
	case intact:
	}
	if h.known {
		return nil
	}
	// Last, so that a crash before the source has stored its new position leaves the destination looking new.
	err = shelf{conn, d.endpoint.Name}.store(ctx, originName(d.source.link), uint64(f.book.mark))
	return d.endpoint.explain("store the source's mark in", err)
}

// disown gives a source that went back in time a new mark, which makes it a new stream to the link.
func (d *Destination) disown(ctx context.Context, f *feed, h holding) error {
	source := d.source.endpoint
	err := fmt.Errorf("%s ends before offset %d, which was copied from it, so it counts as a new stream", source, h.last-1)
	d.source.journal.Gap(err.Error(), 0)
	defer f.end(err)
	return cmp.Or(source.explain("store a new mark in", f.book.store(ctx, markName(d.source.link), uint64(newMark()))), err)
}

// holding asks what the destination has from an incarnation of the source. It fails if the destination
// copies another, until the operator accepts this one.
func (d *Destination) holding(ctx context.Context, conn *streamwire.Conn, now mark) (holding, error) {
	const action = "read the link's position in"
	origin, found, err := shelf{conn, d.endpoint.Name}.load(ctx, originName(d.source.link))
	if err != nil {
		return holding{}, d.endpoint.explain(action, err)
	}
	if found && mark(origin) != now && !accepts(d.source.link, now) {
		return holding{}, recreated(d.source.endpoint, now, afresh(d.endpoint))
	}
	last, err := conn.Sequence(ctx, d.endpoint.Name, producerName(d.source.link, now))
	return holding{known: mark(origin) == now, last: last}, d.endpoint.explain(action, err)
}
