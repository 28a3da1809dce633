package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// Mirror is both ends of a link that copies a stream into another, exactly once. Each message is published
// under the link's producer name with an id made of its offset, and the destination discards the ids that
// it has seen. The two ends are one thing because what the destination holds decides where the source is read.
type Mirror struct {
	link     config.Link
	reporter engine.Reporter
	source   *source
	from, to *endpoint
}

// NewMirror returns the ends of a link from a stream to a stream.
func NewMirror(o Options) *Mirror {
	s, to := newSource(o, true), destinationEndpoint(o.Link, o.Network)
	to.template = &template{o.Link.From.Endpoint, o.Reporter.Notice}
	return &Mirror{link: o.Link, reporter: o.Reporter, source: s, from: s.endpoint, to: to}
}

// Ends returns what the engine runs.
func (m *Mirror) Ends() (engine.Source, engine.Destination) { return m.source, m }

// Open connects to the destination, and moves the source's feed to where the destination needs it.
func (m *Mirror) Open(ctx context.Context, lane int) (engine.Publisher, error) {
	if lane > 0 {
		return nil, errors.New("a stream is copied over one lane, since its ids must arrive in order")
	}
	conn, err := m.to.open(ctx, publishing)
	if err != nil {
		return nil, err
	}
	f, destination := m.source.latest.Load(), offsetStore{conn, m.to.Name}
	p := newPublisher(m.to, conn, m.link.To.FilterValue, f.confirm)
	// Declared first: from here on, the deletion of the stream ends the connection.
	p.out, err = conn.DeclarePublisher(ctx, m.to.Name, f.stored.key.producer(), p.onConfirm)
	if err = m.to.explain("publish to", err); err == nil {
		err = m.waitWhileFenced(ctx, destination, f)
	}
	if err == nil {
		p.copies, err = m.reconcile(ctx, destination, f)
	}
	if err == nil && f.tracked != nil {
		p.sent, err = m.newSentIDs(ctx, destination, f)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	p.workers.Go(func() { m.watchFence(p, f) })
	if f.tracked != nil {
		p.workers.Go(func() { newCarrier(m, f, p.sent).run(conn.Context()) })
	}
	return p, nil
}

// reconcile compares the feed's position with what the destination holds. It returns checkRules' index.
func (m *Mirror) reconcile(ctx context.Context, destination offsetStore, f *feed) (*copyIndex, error) {
	state, err := m.queryDestination(ctx, destination, f.stored)
	if err == nil && state.isNew() {
		err = m.checkFormerLinks(ctx, destination, f)
	}
	if err == nil {
		err = m.checkRollback(ctx, f, state.lastID)
	}
	if err != nil {
		return nil, err
	}
	found, err := f.resume(ctx, state)
	if err != nil {
		return nil, err
	}
	switch found {
	case emptied:
		m.reporter.Notice(fmt.Sprintf("%s has none of the messages that were copied before, so it is filled again from from.start", m.to))
	case truncated:
		m.reporter.Notice(fmt.Sprintf("%s lost messages that it had confirmed, so they are copied again from offset %d", m.to, state.lastID))
	case forgotProducer:
		m.reporter.Gap(fmt.Sprintf("%s has forgotten this link's last id, as a stream with over 255 named producers does; "+
			"the link carries on from its own position", m.to), 0)
	case intact:
	}
	copies, err := m.checkRules(ctx, destination.conn.Broker, f, state.lastID)
	if err != nil {
		return nil, err
	}
	f.echoes.Store(newEchoDetector(m.from, m.to, destination.conn.Broker.Cluster))
	return copies, m.recordPairing(ctx, destination, f.stored, state)
}

// queryDestination asks what the destination has from the source. It fails if the destination copies an
// earlier stream of the source's name, until the operator accepts the present one.
func (m *Mirror) queryDestination(ctx context.Context, destination offsetStore, stored *positionStore) (state destinationState, err error) {
	id := stored.key.id
	origin, underOwnName, err := destination.origin(ctx, m.link)
	if err != nil {
		return state, m.to.explain(readPosition, err)
	}
	if origin.id != 0 && origin.id != id && !accepts(m.link, id) {
		// An earlier link of this name may have given the same stream another id.
		if current, err := stored.offsets.isCurrent(ctx, origin); err != nil {
			return state, m.from.explain(readPosition, err)
		} else if !current {
			return state, recreatedError(m.from, id, keepApartRemedy)
		}
	}
	if state.copyID, _, err = destination.load(ctx, stored.key.entry(entryCopy)); err == nil {
		state.lastID, err = destination.conn.QuerySequence(ctx, destination.stream, stored.key.producer())
	}
	state.knowsSource, state.originStored = origin.id == id || state.copyID != 0, origin.id == id && underOwnName
	state.switched = stored.target != 0 && stored.target != state.copyID
	return state, m.to.explain(readPosition, err)
}

// origin returns which source a destination stream says that it copies, under the link's name or else its former one.
func (s offsetStore) origin(ctx context.Context, link config.Link) (origin positionKey, underOwnName bool, err error) {
	name := ownName(link)
	id, found, err := s.load(ctx, originName(name, link.From))
	if err == nil && !found && link.RenamedFrom != "" {
		name = formerName(link)
		id, _, err = s.load(ctx, originName(name, link.From))
	}
	return positionKey{name, streamID(id)}, found, err
}

// recordPairing stores in each of the two streams which the other is. The destination is written last, so
// that a crash before the source has stored its new position leaves the destination looking new.
func (m *Mirror) recordPairing(ctx context.Context, destination offsetStore, stored *positionStore, state destinationState) error {
	copyID := cmp.Or(state.copyID, uint64(newStreamID()))
	err := stored.setTarget(ctx, copyID)
	if err != nil {
		return m.from.explain(storePosition, err)
	}
	if state.copyID == 0 {
		err = destination.store(ctx, stored.key.entry(entryCopy), copyID)
	}
	if err == nil && !state.originStored {
		err = destination.store(ctx, originName(ownName(m.link), m.link.From), uint64(stored.key.id))
	}
	return m.to.explain("store the source's mark in", err)
}

// checkFormerLinks fails if a link that is no longer in the file has copied the source to the destination.
func (m *Mirror) checkFormerLinks(ctx context.Context, destination offsetStore, f *feed) error {
	if written, err := m.to.hasMessages(ctx); err != nil || !written {
		return err
	}
	near := m.from // either stream names the links, and the search can be long
	if m.link.RunAt == config.AtDestination {
		near = m.to
	}
	formers, err := f.formerLinks(ctx, near)
	if err != nil {
		return err
	}
	var furthest formerLink
	var reached uint64
	for _, former := range formers {
		last, err := destination.conn.QuerySequence(ctx, destination.stream, former.key.producer())
		if err != nil {
			return m.to.explain(findLinks, err)
		}
		if last > reached {
			furthest, reached = former, last
		}
	}
	if reached == 0 {
		return nil
	}
	return f.refuseToRepeat(ctx, furthest, reached)
}

// checkRollback fails if the source went back in time: it was restored from a backup, or lost its newest
// messages in a power cut. It then uses those offsets again, and the destination would discard the new
// messages. So the source gets a new id, which makes it a new stream to the link.
//
// The stored position went back with the source, so only a destination that is ahead of it needs a look.
func (m *Mirror) checkRollback(ctx context.Context, f *feed, lastID uint64) error {
	if lastID <= f.nextOffset() {
		return nil
	}
	offsets := f.stored.offsets
	evidence, err := m.rollbackEvidence(ctx, offsets, f.stored.key, lastID-1)
	if err != nil || evidence == "" {
		return m.from.explain("check the last message that was copied from", err)
	}
	rolledBack := fmt.Errorf("%s %s offset %d, which was copied from it, so it counts as a new stream", m.from, evidence, lastID-1)
	m.reporter.Gap(rolledBack.Error(), 0)
	defer f.end(rolledBack)
	offsets.send(idStatusName(f.stored.key.id), idRevoked)
	_, err = offsets.createKey(ctx, ownName(m.link))
	return cmp.Or(m.from.explain("store a new mark in", err), rolledBack)
}

// rollbackEvidence compares the last message that was copied with the source's message at that offset.
// It returns how the source differs, or "" if it does not or that cannot be told.
func (m *Mirror) rollbackEvidence(ctx context.Context, offsets offsetStore, key positionKey, offset uint64) (string, error) {
	end, err := offsets.locate(ctx, streamwire.Next, m.from.timeout)
	if err != nil {
		return "", err
	}
	if offset >= end {
		topology, err := offsets.conn.Topology(ctx, offsets.stream)
		if err != nil || topology.Leader != offsets.conn.Broker.Node { // a replica may just be behind
			return "", err
		}
		return "ends before", nil
	}
	var chunk streamwire.Chunk
	if err := (searcher{offsets.conn, m.from}).read(ctx, offset, offset+1, func(c streamwire.Chunk) { chunk = c }); err != nil || chunk.End == 0 {
		return "", err // retention has removed it
	}
	next, stop := iter.Pull(chunk.Records(offset, m.to.chunkLimit))
	record, _ := next()
	stop()
	if record.Err != nil {
		return "", nil // a batch that was copied under a higher chunk limit
	}
	if content, err := amqp10.Parse(record.Data); err == nil {
		copies, err := readCopyIndex(ctx, m.to, key, offset+1, offset+1, bodyFingerprint)
		if err != nil || len(copies.chunks) == 0 || !copies.lacks(offset+1, &content) {
			return "", err
		}
	}
	return "has another message at", nil
}
