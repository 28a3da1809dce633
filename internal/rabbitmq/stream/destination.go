package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Destination copies a stream into another, exactly once. Each message is published under the link's
// identity with an id made of its offset, and the destination discards the ids that it has seen.
type Destination struct {
	source   *Source
	endpoint *endpoint
}

// NewDestination returns the destination of the link that a source belongs to.
func NewDestination(source *Source) *Destination {
	e := destinationOf(source.link, source.endpoint.network)
	e.model = &model{source.link.From.Endpoint, e.network.Dialer, source.journal.Notice}
	return &Destination{source, e}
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
	p.producer, err = conn.Produce(ctx, d.endpoint.Name, p.feed.book.producer(), p.onConfirm)
	if err = d.endpoint.explain("publish to", err); err == nil {
		err = d.reconcile(ctx, shelf{conn, d.endpoint.Name}, p.feed)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return p, nil
}

func (d *Destination) reconcile(ctx context.Context, stored shelf, f *feed) error {
	h, err := d.holding(ctx, stored, f.book)
	if err != nil {
		return err
	}
	if h.last == 0 && !h.known {
		if err := d.checkFormerLinks(ctx, stored, f); err != nil {
			return err
		}
	}
	if err := d.checkRestored(ctx, f, h); err != nil {
		return err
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
	if err := d.checkRules(ctx, stored.conn.Broker, f, h); err != nil {
		return err
	}
	f.homecoming.Store(newHomecoming(d.endpoint, stored.conn.Broker.Cluster, d.source.endpoint))
	return d.record(ctx, stored, f.book, h)
}

// holding asks what the destination has from an incarnation of the source. It fails if the destination
// copies another, until the operator accepts this one.
func (d *Destination) holding(ctx context.Context, stored shelf, book *bookmark) (h holding, err error) {
	const action = "read the link's position in"
	link := d.source.link
	origin, listed, err := originOf(ctx, stored, link)
	if err != nil {
		return h, d.endpoint.explain(action, err)
	}
	if origin.mark != 0 && origin.mark != book.mark && !accepts(link, book.mark) {
		// The mark of a link that had this name before is no sign of another stream.
		if current, err := book.current(ctx, origin); err != nil {
			return h, d.source.endpoint.explain(action, err)
		} else if !current {
			return h, recreated(d.source.endpoint, book.mark, elsewhere)
		}
	}
	if h.copy, _, err = stored.load(ctx, book.entry(entryCopy)); err == nil {
		h.last, err = stored.conn.Sequence(ctx, stored.stream, book.producer())
	}
	h.known, h.listed = origin.mark == book.mark || h.copy != 0, origin.mark == book.mark && listed
	h.other = book.target != 0 && book.target != h.copy
	return h, d.endpoint.explain(action, err)
}

// originOf returns what a destination says that it copies, under the link's name or else its former one.
func originOf(ctx context.Context, stored shelf, link config.Link) (origin identity, underOwnName bool, err error) {
	name := ownName(link)
	n, found, err := stored.load(ctx, originName(name, link.From))
	if err == nil && !found && link.RenamedFrom != "" {
		name = formerName(link)
		n, _, err = stored.load(ctx, originName(name, link.From))
	}
	return identity{name, mark(n)}, found, err
}

// record ties the two streams together. The destination is written last, so that a crash before the
// source has stored its new position leaves the destination looking new.
func (d *Destination) record(ctx context.Context, stored shelf, book *bookmark, h holding) error {
	number := cmp.Or(h.copy, uint64(newMark()))
	err := book.aim(ctx, number)
	if err != nil {
		return d.source.endpoint.explain("store the link's position in", err)
	}
	if h.copy == 0 {
		err = stored.store(ctx, book.entry(entryCopy), number)
	}
	if err == nil && !h.listed {
		err = stored.store(ctx, originName(ownName(d.source.link), d.source.link.From), uint64(book.mark))
	}
	return d.endpoint.explain("store the source's mark in", err)
}

// checkFormerLinks fails if a link that is no longer in the file has copied the source to the destination.
func (d *Destination) checkFormerLinks(ctx context.Context, stored shelf, f *feed) error {
	if written, err := d.endpoint.hasMessages(ctx); err != nil || !written {
		return err
	}
	near := d.source.endpoint // either stream names the links, and the search can be long
	if d.source.link.RunAt == config.AtDestination {
		near = d.endpoint
	}
	formers, err := f.formerLinks(ctx, near)
	if err != nil {
		return err
	}
	var furthest formerLink
	var reached uint64
	for _, former := range formers {
		last, err := stored.conn.Sequence(ctx, stored.stream, former.producer())
		if err != nil {
			return d.endpoint.explain("look for other links in", err)
		}
		if last > reached {
			furthest, reached = former, last
		}
	}
	if reached == 0 {
		return nil
	}
	return f.repeats(ctx, furthest, reached)
}

// checkRules prepares for messages that the link is about to read again though the destination is past
// them. Under the same rules the same ones are left out. Under others, it has to see which were.
func (d *Destination) checkRules(ctx context.Context, to streamwire.Broker, f *feed, h holding) error {
	rules, scan := rulesOf(d.source.link, f.book.conn.Broker, to), f.current().scan
	var found *copies
	if same := f.followRules(rules, h.last); !same && h.last > scan {
		var err error
		if found, err = readCopies(ctx, d.endpoint, f.book.identity, scan+1, h.last, contentOf(d.source.link)); err != nil {
			return err
		}
		if found.seenFrom > found.first+1 {
			d.source.journal.Gap(fmt.Sprintf("%s cannot show which messages of offsets %d to %d were left out while they waited to be parked",
				d.endpoint, scan, found.seenFrom-1), 0)
		}
	}
	f.copies.Store(found)
	return d.source.endpoint.explain("store the link's position in", f.storeRules(ctx))
}
