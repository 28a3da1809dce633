package stream

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// Onward is a queue or an exchange as the destination of a stream. It cannot say what it has, so the
// source keeps the record of where the stream was sent, and each feed checks that before it reads.
type Onward struct {
	source *Source
	inner  engine.Destination

	mu       sync.Mutex // lanes open at the same time
	admitted *feed
}

// NewOnward wraps the destination of the link that a source belongs to.
func NewOnward(source *Source, inner engine.Destination) *Onward {
	return &Onward{source: source, inner: inner}
}

// Open connects. It fails if an edit of the file would make the link repeat or skip messages.
func (o *Onward) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	publisher, err := o.inner.Open(ctx, lane)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if f := o.source.latest.Load(); f != o.admitted {
		if err := o.admit(ctx, f, publisher.Broker()); err != nil {
			publisher.Close()
			return nil, err
		}
		o.admitted = f
	}
	return publisher, nil
}

// admit runs before the feed begins to read, and so may move it.
func (o *Onward) admit(ctx context.Context, f *feed, broker string) error {
	to := o.source.link.To
	// The target leaves out the cluster, whose names can change; the place tells it from namesakes elsewhere.
	target := digest(to.VHost, string(to.Kind), to.Name)
	place := strconv.FormatUint(digest(broker, to.VHost, string(to.Kind), to.Name), 16)
	var err error
	switch at := f.current(); {
	case !at.scanned:
		err = o.checkFormerLinks(ctx, f, place)
	case f.book.target != 0 && f.book.target != target:
		if o.source.link.RenamedFrom != "" {
			err = o.checkFormerLinks(ctx, f, place)
		}
		if err == nil {
			err = o.turn(ctx, f, at)
		}
	}
	if err != nil {
		return err
	}
	_, found, err := f.book.load(ctx, f.book.entry(entrySent+place))
	for _, name := range []string{storedName("@sent", place), f.book.entry(entrySent + place)} {
		if err == nil && !found {
			err = f.book.store(ctx, name, 1)
		}
	}
	if err == nil {
		err = f.book.aim(ctx, target)
	}
	return o.source.endpoint.explain("store the link's position in", err)
}

// turn handles a changed destination. Only the operator knows whether the new one needs what the old one
// got, and says so with a new from.start.
func (o *Onward) turn(ctx context.Context, f *feed, at position) error {
	if at.start != at.scan && f.book.started == startDigest(o.source.link) {
		return fault.With(fmt.Errorf("%s was sent to another destination up to offset %d", o.source.endpoint, at.scan),
			fmt.Sprintf("Change from.start to say where this one begins: %d to carry on, or an earlier offset or time, such as 1970-01-01T00:00:00Z for all.", at.scan))
	}
	f.change(func() { f.at.scan, f.next = at.start, at.start })
	return o.source.endpoint.explain("store the link's position in", f.book.rewind(ctx, f.current()))
}

// checkFormerLinks fails if a link that is no longer in the file sent the stream to the same place.
func (o *Onward) checkFormerLinks(ctx context.Context, f *feed, place string) error {
	const action = "look for other links in"
	source := o.source.endpoint
	// Where the search would cross the WAN, it takes a sign that there is something to find.
	if _, sent, err := f.book.load(ctx, storedName("@sent", place)); err != nil || !sent && o.source.link.RunAt == config.AtDestination {
		return source.explain(action, err)
	}
	formers, err := f.formerLinks(ctx, source)
	if err != nil {
		return err
	}
	for _, former := range formers {
		past, err := f.book.pastOf(ctx, former.identity, place)
		switch {
		case err != nil:
			return source.explain(action, err)
		case past.reach == 0:
		case past.sentThere:
			if err := f.repeats(ctx, former, past.scan); err != nil {
				return err
			}
			f.reach = max(f.reach, past.reach)
		case !past.aimed && !o.source.inFile(former.owner) && past.reach > f.current().start:
			f.reach = max(f.reach, past.reach)
			o.source.journal.Notice(fmt.Sprintf("a link named %q sent %s up to offset %d to a queue or an exchange of which there is no record. "+
				"It may be this one, so those messages are marked as resent; renamed_from avoids sending them", former.owner, source, past.reach))
		}
	}
	return nil
}

// past is what another link has stored about sending to a queue or an exchange.
type past struct {
	scan, reach uint64
	aimed       bool // it has recorded its destinations, which the first release did not
	sentThere   bool
}

func (b *bookmark) pastOf(ctx context.Context, id identity, place string) (p past, err error) {
	if p.reach, err = b.reach(ctx, id); err != nil {
		return p, err
	}
	if p.scan, _, err = b.load(ctx, id.entry(entryScan)); err != nil {
		return p, err
	}
	if _, p.aimed, err = b.load(ctx, id.entry(entryTarget)); err != nil {
		return p, err
	}
	_, p.sentThere, err = b.load(ctx, id.entry(entrySent+place))
	return p, err
}
