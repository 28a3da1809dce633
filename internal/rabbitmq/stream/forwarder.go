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

// Forwarder is both ends of a link from a stream to a queue or an exchange. Such a destination cannot say what it
// has, so the source stream keeps the record of where it was sent, and each feed checks that record before it reads.
type Forwarder struct {
	source      *source
	destination engine.Destination

	mu      sync.Mutex // lanes open at the same time
	checked *feed
}

// NewForwarder returns the ends of a link that sends a stream to a destination.
func NewForwarder(o Options, destination engine.Destination) *Forwarder {
	return &Forwarder{source: newSource(o, false), destination: destination}
}

// Ends returns what the engine runs.
func (w *Forwarder) Ends() (engine.Source, engine.Destination) { return w.source, w }

// Open connects to the destination. It fails if an edit of the file would make the link repeat or skip messages.
func (w *Forwarder) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	publisher, err := w.destination.Open(ctx, lane)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if f := w.source.latest.Load(); f != w.checked {
		if err := w.reconcile(ctx, f, publisher.Broker()); err != nil {
			publisher.Close()
			return nil, err
		}
		w.checked = f
	}
	return publisher, nil
}

// reconcile checks the destination against the record, and records it. The feed has not begun to read, and may be moved.
func (w *Forwarder) reconcile(ctx context.Context, f *feed, cluster string) (err error) {
	to, stored := w.source.link.To, f.stored
	// The target leaves out the cluster, whose names can change. The place has it, to tell namesakes apart.
	target := digest(to.VHost, string(to.Kind), to.Name)
	place := strconv.FormatUint(digest(cluster, to.VHost, string(to.Kind), to.Name), 16)
	switch at := f.position(); {
	case !at.scanned:
		err = w.checkFormerLinks(ctx, f, place)
	case stored.target != 0 && stored.target != target:
		if w.source.link.RenamedFrom != "" {
			err = w.checkFormerLinks(ctx, f, place)
		}
		if err == nil {
			err = w.switchDestination(ctx, f, at)
		}
	}
	if err != nil {
		return err
	}
	_, found, err := stored.load(ctx, entrySent+place)
	for _, name := range []string{sentName(place), stored.key.entry(entrySent + place)} {
		if err == nil && !found {
			err = stored.offsets.store(ctx, name, 1)
		}
	}
	if err == nil {
		err = stored.setTarget(ctx, target)
	}
	return w.source.endpoint.explain(storePosition, err)
}

// switchDestination fails until from.start changes too. Only the operator knows whether the new destination needs
// what the old one got.
func (w *Forwarder) switchDestination(ctx context.Context, f *feed, at position) error {
	if at.start != at.scan && f.stored.started == startDigest(w.source.link) {
		return fault.With(fmt.Errorf("%s was sent to another destination up to offset %d", w.source.endpoint, at.scan),
			fmt.Sprintf("Change from.start to say where this one begins: %d to carry on, or an earlier offset or time, such as 1970-01-01T00:00:00Z for all.", at.scan))
	}
	return f.restart(ctx)
}

// checkFormerLinks fails if a link that is no longer in the file sent the stream to the same place.
func (w *Forwarder) checkFormerLinks(ctx context.Context, f *feed, place string) error {
	s := w.source
	// A search that would cross the WAN is made only if some link is known to have sent the stream there.
	if _, sent, err := f.stored.offsets.load(ctx, sentName(place)); err != nil || !sent && s.link.RunAt == config.AtDestination {
		return s.endpoint.explain(findLinks, err)
	}
	formers, err := f.formerLinks(ctx, s.endpoint)
	if err != nil {
		return err
	}
	for _, former := range formers {
		record, err := f.stored.forwardingRecord(ctx, former.key, place)
		switch {
		case err != nil:
			return s.endpoint.explain(findLinks, err)
		case record.sentBelow == 0:
		case record.sentThere:
			if err := f.refuseToRepeat(ctx, former, record.scan); err != nil {
				return err
			}
			f.sentBelow = max(f.sentBelow, record.sentBelow)
		case !record.hasTarget && !s.inFile(former.owner) && record.sentBelow > f.position().start:
			f.sentBelow = max(f.sentBelow, record.sentBelow)
			s.reporter.Notice(fmt.Sprintf("a link named %q sent %s up to offset %d to a queue or an exchange of which there is no record. "+
				"It may be this one, so those messages are marked as resent; renamed_from avoids sending them", former.owner, s.endpoint, record.sentBelow))
		}
	}
	return nil
}

// forwardingRecord is what another link has stored about sending the stream to a queue or an exchange.
type forwardingRecord struct {
	scan, sentBelow uint64
	hasTarget       bool // it has recorded its destinations, which the first release did not
	sentThere       bool // to the place that was asked about
}

func (p *positionStore) forwardingRecord(ctx context.Context, other positionKey, place string) (r forwardingRecord, err error) {
	if r.sentBelow, err = p.sentBelow(ctx, other); err != nil {
		return r, err
	}
	if r.scan, _, err = p.offsets.load(ctx, other.entry(entryScan)); err != nil {
		return r, err
	}
	if _, r.hasTarget, err = p.offsets.load(ctx, other.entry(entryTarget)); err != nil {
		return r, err
	}
	_, r.sentThere, err = p.offsets.load(ctx, other.entry(entrySent+place))
	return r, err
}
