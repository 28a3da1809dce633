package stream

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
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

// A queue or an exchange cannot keep the source's stream id, as a destination stream does. So a Forwarder keeps it in
// an argument of its origin queue, an empty queue beside the source. A broker refuses to declare a queue again with
// other arguments, and that refusal shows that the source is another stream.

// checkOriginQueue fails if the source is not the stream that the link was reading, until the operator accepts it.
func (s *source) checkOriginQueue(ctx context.Context, conn *amqp091.Conn, now streamID, at position) error {
	if s.link.From.Declare == config.DeclareNothing {
		// With no queue of its own, the link knows only what this process has seen.
		if before := s.latest.Load(); before != nil && before.stored.key.id != now && !accepts(s.link, now) {
			return recreatedError(s.endpoint, now, "")
		}
		return nil
	}
	// Taking over a position deletes the former name's origin queue. If that queue is still there and the link
	// has no position, the former name read an earlier stream.
	if former := s.link.RenamedFrom; former != "" && former != s.link.Name && !at.scanned && !s.formerNameIsTaken() && !accepts(s.link, now) {
		if _, err := conn.Queue(ctx, control.OriginQueue(former)); err == nil {
			return recreatedError(s.endpoint, now, "")
		}
	}
	name := control.OriginQueue(s.link.Name)
	expired, err := originQueueExpired(ctx, conn, name)
	if err != nil {
		return err
	}
	if expired && !at.scanned && !accepts(s.link, now) {
		s.reporter.Gap(fmt.Sprintf("queue %q was deleted, as by a policy's `expires`, and the stream holds no position of the link's: "+
			"if the stream was recreated meanwhile, what the link had not read of the old one is lost", name), 0)
	}
	if err := s.declareOriginQueue(ctx, conn, name, now); err != nil {
		return err
	}
	// A consumer keeps the queue from expiring while the link runs. The link can do without it, and without the marker.
	if err = control.SetMarker(ctx, conn, name); err == nil {
		_, err = conn.ConsumeAsMarker(ctx, name, func() {})
	}
	if amqp091.IsAccessRefused(err) {
		return nil
	}
	return err
}

func originQueueExpired(ctx context.Context, conn *amqp091.Conn, name string) (bool, error) {
	if _, err := conn.Queue(ctx, name); !amqp091.IsNotFound(err) {
		return false, nil // any other failure is the declaration's too
	}
	return control.HasMarker(ctx, conn, name)
}

func (s *source) declareOriginQueue(ctx context.Context, conn *amqp091.Conn, name string, now streamID) error {
	arguments := control.QueueArguments(s.link)
	arguments[amqp.QueueMaxLenBytesArg] = int64(now)
	err := control.Declare(ctx, conn, name, arguments)
	switch {
	case amqp091.Code(err) != amqp.PreconditionFailed:
		return err
	case !accepts(s.link, now):
		return recreatedError(s.endpoint, now, "")
	}
	if err := s.deleteOriginQueues(ctx, conn, s.link.Name); err != nil {
		return err
	}
	return control.Declare(ctx, conn, name, arguments)
}

// deleteOriginQueues deletes those of some link names, so that the next check takes the source as it finds it.
func (s *source) deleteOriginQueues(ctx context.Context, conn *amqp091.Conn, links ...string) error {
	if s.deduplicated || s.link.From.Declare == config.DeclareNothing {
		return nil
	}
	for _, link := range links {
		err := conn.DeleteExchange(ctx, control.OriginQueue(link)) // its marker
		if err == nil {
			err = conn.DeleteQueue(ctx, control.OriginQueue(link), false, false)
		}
		// The user may have lost its permissions on a former name.
		if err != nil && (link == s.link.Name || !amqp091.IsAccessRefused(err)) {
			return s.endpoint.explain("forget the earlier", err)
		}
	}
	return nil
}
