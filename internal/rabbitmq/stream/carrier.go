package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
)

// carryPeriod spaces out the stores at the destination, each of which can take up an offset there. Only tests change it.
var carryPeriod = 5 * time.Second

// usualMaxHops is a stream link's default. With fewer, as in a full mesh, a link leaves out what third sites have sent.
const usualMaxHops = 8

// carrier stores, at a Mirror's destination, where the consumers in consumer_offsets have got to at the source.
// It lasts as long as one publisher, and has connections of its own, so that it never holds a message up.
type carrier struct {
	mirror *Mirror
	feed   *feed
	places offsetMap
	held   []heldConsumer // in the latest round
	stale  staleOffsets

	from        searcher
	*copyLog           // of the destination
	storedClean uint64 // entryClean
}

func newCarrier(m *Mirror, f *feed, sent *sentIDs) *carrier {
	c := &carrier{mirror: m, feed: f, stale: staleOffsets{link: m.link, reporter: m.reporter}}
	c.places = offsetMap{log: c, sent: sent, walks: map[string]walk{}}
	return c
}

func (c *carrier) run(ctx context.Context) {
	defer c.stale.clear()
	for {
		err := c.connectAndCarry(ctx)
		if !backoff.Sleep(ctx, carryPeriod) { // a failure of the whole line has ended ctx by now, and is the link's to report
			return
		}
		c.stale.onFailure(time.Now(), err)
	}
}

func (c *carrier) connectAndCarry(ctx context.Context) error {
	m := c.mirror
	from, err := m.from.open(ctx, carrying)
	if err != nil {
		return err
	}
	defer from.CloseNoWait()
	to, err := m.to.open(ctx, carrying)
	if err != nil {
		return err
	}
	defer to.CloseNoWait()
	c.from = searcher{from, m.from}
	c.copyLog = newCopyLog(searcher{to, m.to}, c.from, c.feed.stored.key)
	if c.storedClean, _, err = c.offsets().load(ctx, c.key.entry(entryClean)); err != nil {
		return m.to.explain(readOffsets, err)
	}
	c.places.markClean(0, c.storedClean)
	for {
		next := time.Now().Add(carryPeriod)
		if err := c.carry(ctx); err != nil {
			return err
		}
		c.stale.onRound(time.Now(), c.held)
		if !backoff.Sleep(ctx, time.Until(next)) {
			return ctx.Err()
		}
	}
}

// carry is one round.
func (c *carrier) carry(ctx context.Context) error {
	c.held = nil
	consumers, err := c.sourceOffsets(ctx)
	if err != nil || len(consumers) == 0 {
		return c.mirror.from.explain(readOffsets, err)
	}
	if consumers, err = c.findPlaces(ctx, consumers); err != nil || len(consumers) == 0 {
		return c.mirror.to.explain("find consumers' places in", err)
	}
	return c.mirror.to.explain("store consumers' offsets in", c.store(ctx, consumers))
}

func (c *carrier) sourceOffsets(ctx context.Context) ([]consumer, error) {
	tracked := c.feed.tracked
	if len(tracked.list.patterns) > 0 {
		if err := tracked.search(ctx, c.from); err != nil {
			return nil, err
		}
	}
	names, complete := tracked.consumerNames()
	if !complete {
		c.mirror.reporter.Notice(fmt.Sprintf("some consumers of %s may not be carried: %v. List those that matter by name in consumer_offsets", c.mirror.from, errTooManyNames))
	}
	consumers, err := consumersAt(ctx, c.source, names)
	if err != nil {
		return nil, err
	}
	if current, err := c.source.isCurrent(ctx, c.key); err != nil || !current {
		return nil, cmp.Or(err, errors.New("it was deleted and created again"))
	}
	return consumers, nil
}

// findPlaces returns the consumers for which there is something to store, with the new values in carrying and read.
func (c *carrier) findPlaces(ctx context.Context, consumers []consumer) (changed []consumer, err error) {
	scan := c.feed.position().scan // before the tail, so that all below it is within the walks
	tail, err := c.messagesEnd(ctx)
	if err == nil {
		err = forEach(consumers, func(each *consumer) error { return c.offsets().loadConsumer(ctx, c.key, each) })
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(consumers, func(a, b consumer) int { return cmp.Compare(a.source, b.source) }) // each walk goes on from the last
	for _, each := range consumers {
		if each.moved() {
			continue
		}
		w, err := c.places.find(ctx, each.name, each.source, each.destination, tail)
		if err != nil {
			return nil, err
		}
		if w.obstacle == foreignWrite {
			c.held = append(c.held, heldConsumer{name: each.name, at: w.next, source: each.source})
		}
		read := each.read
		if w.obstacle == unreadCopy || w.next >= tail && w.obstacle == noObstacle && scan >= each.source {
			read = each.source
		}
		if w.resume > each.destination || read != each.read {
			each.carrying, each.read = max(w.resume, each.destination), read
			changed = append(changed, each)
		}
	}
	return changed, nil
}

// store writes only forward, and looks again just before it does, since finding the places may have taken long.
func (c *carrier) store(ctx context.Context, consumers []consumer) error {
	destination := c.offsets()
	if fence, _, err := destination.load(ctx, fenceName(c.mirror.link.From)); err != nil || fence != 0 {
		return err
	}
	if clean := c.places.cleanUntil(0); clean > c.storedClean {
		c.storedClean = clean
		destination.send(c.key.entry(entryClean), clean)
	}
	return forEach(consumers, func(each *consumer) error {
		if now, err := destination.position(ctx, each.name); err != nil || now != each.destination {
			return err
		}
		if each.carrying > each.destination {
			destination.send(c.key.entry(entryCarrying+each.name), each.carrying)
			destination.conn.StoreOffset(destination.stream, each.name, each.carrying-1)
			destination.send(c.key.entry(entryCarried+each.name), each.carrying)
		}
		return destination.store(ctx, c.key.entry(entryRead+each.name), each.read)
	})
}

// readBelow implements destinationLog. All that lies before a message in the destination was in the source before that
// message's copy was: the opposite link had copied it, or it had come from there.
func (c *carrier) readBelow(ctx context.Context, limit, held uint64) (below uint64, err error) {
	if err := c.feed.tracked.search(ctx, c.from); err != nil {
		return 0, err
	}
	for _, key := range c.feed.tracked.writerKeys() {
		last, err := c.from.conn.QuerySequence(ctx, c.source.stream, key.producer())
		if err != nil {
			return 0, err
		}
		if last <= held {
			continue
		}
		var id uint64
		whole, err := c.copiesAllBack(ctx, key, held)
		if whole {
			id, err = newCopyLog(c.from, c.searcher, key).idBelow(ctx, limit)
		}
		if below = max(below, id); err != nil {
			return 0, err
		}
	}
	return below, nil
}

// copiesAllBack reports whether a writer of the source is a link from the destination as it is now, and one that
// the file lets copy every message from an offset on.
func (c *carrier) copiesAllBack(ctx context.Context, key positionKey, from uint64) (bool, error) {
	if current, err := c.offsets().isCurrent(ctx, key); err != nil || !current {
		return false, err
	}
	owner, err := c.offsets().owner(ctx, key)
	if err != nil {
		return false, err
	}
	for _, l := range c.mirror.source.links() {
		switch link := l.Config; {
		case !l.isCalled(owner) || !l.reads(c.mirror.link.To.Endpoint):
		case link.Filter != "" || link.From.End != config.End{} || link.MaxHops < usualMaxHops:
			return false, nil
		case link.From.Start != config.Start{}:
			stored := positionStore{offsets: c.offsets(), key: key, link: link}
			if start, known, err := stored.knownStart(ctx); err != nil || !known || start > from {
				return false, err
			}
		}
	}
	return true, nil
}
