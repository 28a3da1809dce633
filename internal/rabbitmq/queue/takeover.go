package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// takeover is a succession's work for as long as one connection holds the lease.
type takeover struct {
	*Succession
	control *control.ControlQueues
	lease   *amqp091.Conn
	stage   Stage
	conn    *amqp091.Conn // for all but the leases; it never publishes

	names      []string         // of the link, oldest first, and ending with that of its home
	held       []string         // the former names whose leases it holds
	remains    []string         // those of them that have queues
	buffers    []string         // the names with a buffer to deliver, oldest first
	stored     *control.Lineage // under the name of its queues, if that is the holder
	displaced  string
	overlap    bool
	unrecorded bool
	unswitched bool // the first of the buffers is still bound
}

func (t *takeover) own() string { return t.control.Link.Name }

func (t *takeover) unfinished() bool {
	return t.stage != Stage{} || len(t.held) > 0 || t.stored != nil && len(t.stored.Names) > 1
}

func (t *takeover) connect(ctx context.Context) (err error) {
	if t.conn == nil {
		t.conn, err = t.control.Connector("takeover").Connect(ctx)
	}
	return err
}

func (t *takeover) disconnect() {
	if t.conn != nil {
		t.conn.Close()
		t.conn = nil
	}
}

// begin makes the former names the link's own, and fails unless the link is assembled for the stage that is due.
func (t *takeover) begin(ctx context.Context) error {
	if t.past.Pause || t.past.Resume {
		return t.setPause(ctx)
	}
	if plain, err := t.isPlain(ctx); plain || err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{t.checkName, t.trace, t.claimFormers, t.findBuffers, t.findLosses, t.findOverlap, t.record} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	carried, err := t.carryPause(ctx)
	if err != nil {
		return err
	}
	due, err := t.advance(ctx)
	if err == nil && (due != t.stage || carried) { // the link's last look may have been too early for the pause
		return errRestage{due}
	}
	return err
}

// isPlain spares a link with no past the rest, and a connection.
func (t *takeover) isPlain(ctx context.Context) (bool, error) {
	if len(t.past.Formers) > 0 || t.past.Leaver != nil || t.arrived || t.stage != (Stage{}) || t.known.Load() != nil {
		return false, nil
	}
	queues := []string{control.LineageQueue(t.own())}
	if t.hadBuffer() && !t.looked {
		queues = append(queues, control.BufferQueue(t.own()))
	}
	for _, queue := range queues {
		if _, err := t.lease.Queue(ctx, queue); !amqp091.IsNotFound(err) && !amqp091.IsAccessRefused(err) {
			return false, err
		}
	}
	t.looked = true
	return true, nil
}

// hadBuffer reports whether a buffer under the link's own name would be left from another kind of link.
func (t *takeover) hadBuffer() bool {
	return t.link.From.Kind != config.Exchange && t.link.From.Name != control.BufferQueue(t.own())
}

// claimFormers takes the leases of the former names, which keeps a replica with the old file on standby.
func (t *takeover) claimFormers(ctx context.Context) error {
	for _, name := range t.names {
		if name == t.own() || slices.Contains(t.held, name) {
			continue
		}
		left, err := t.leftUnder(ctx, name)
		if err != nil {
			return err
		}
		if left.vacant() && t.past.Taken(name) || !left.exists && !t.link.Ordered {
			continue
		}
		switch err := t.claim(ctx, name, left); {
		case amqp091.IsAccessRefused(err) && !left.buffer && !left.paused && (!left.hidden || t.link.From.Kind != config.Exchange):
			t.notice(t.control, "the link cannot take over from its former name, so a replica with the old file would work beside this one: %s", err)
			continue
		case err != nil:
			return fmt.Errorf("take over from the former name %q: %w", name, err)
		}
		// The former holder may have worked until now.
		if left, err = t.leftUnder(ctx, name); err != nil {
			return err
		}
		if t.held = append(t.held, name); left.exists {
			t.remains = append(t.remains, name)
		}
	}
	return nil
}

// leftUnder surveys a former name, and finds nothing of the link's if another has moved in.
func (t *takeover) leftUnder(ctx context.Context, name string) (remnant, error) {
	left, err := survey(ctx, t.conn, name)
	if err != nil || !t.past.Taken(name) {
		return left, err
	}
	found, err := control.ReadLineage(ctx, t.conn, name)
	if was := t.as(name); found.Excludes(name, was) || found != nil && found.Displaced == control.LinkSignature(t.link) {
		return remnant{}, err
	}
	return left, err
}

func (t *takeover) claim(ctx context.Context, name string, left remnant) error {
	err := control.TryLease(ctx, t.lease, t.as(name))
	if err == nil && left.buffer {
		_, err = control.Lock(ctx, t.lease, control.BindingLeaseQueue(name), engine.ErrStandby) // all that an unordered link holds
	}
	if errors.Is(err, control.ErrNameInUse) {
		return engine.ErrStandby // the file has changed the destination too, or only its cluster's name
	}
	return err
}

// findLosses reports the buffers of former names that went before they could be taken over.
func (t *takeover) findLosses(ctx context.Context) error {
	for _, name := range t.names {
		if name == t.own() || t.past.Taken(name) || slices.Contains(t.buffers, name) {
			continue
		}
		buffer := control.BufferQueue(name)
		if marked, err := control.HasMarker(ctx, t.conn, buffer); err != nil {
			return err
		} else if !marked {
			continue
		}
		if _, err := t.conn.Queue(ctx, buffer); amqp091.IsQueueAbsent(err) {
			t.control.Journal.Gap(fmt.Sprintf("the former buffer %q was deleted before the link had delivered it", buffer), 0)
			if err := control.ClearMarkers(ctx, t.conn, buffer); amqp091.IgnoreChannelError(err) != nil {
				return err
			}
		}
	}
	return nil
}

// findBuffers lists the buffers to deliver. The link's own is among them if it holds messages older
// than a former one's, or if the link has changed its kind.
func (t *takeover) findBuffers(ctx context.Context) error {
	for i, name := range t.names {
		last := i == len(t.names)-1
		if last && !t.hadBuffer() || name != t.own() && !slices.Contains(t.remains, name) ||
			control.BufferQueue(name) == t.link.From.Name || slices.Contains(t.buffers, name) {
			continue
		}
		if _, err := t.conn.Queue(ctx, control.BufferQueue(name)); err == nil {
			t.buffers = append(t.buffers, name)
		} else if !amqp091.IsNotFound(err) {
			return amqp091.WithPermissionRemedy(err, "read")
		}
	}
	if n := len(t.buffers); n > 0 && t.buffers[n-1] == t.own() && !t.hadBuffer() {
		t.buffers = t.buffers[:n-1]
	}
	if slices.Contains(t.buffers, t.own()) && !t.control.TakesLease() {
		return t.claim(ctx, t.own(), remnant{buffer: true})
	}
	return nil
}

// findOverlap notes a buffer of the link's own that is older than the takeover. The link then ran for a
// while with no word of its former name, or beside a replica that knew of no other.
func (t *takeover) findOverlap(ctx context.Context) error {
	switch {
	case len(t.buffers) == 0 || slices.Contains(t.buffers, t.own()):
	case t.stored != nil && slices.Contains(t.stored.Names, t.buffers[len(t.buffers)-1]):
		t.overlap = t.stored.Overlap
	default:
		_, err := t.conn.Queue(ctx, control.BufferQueue(t.own()))
		if t.overlap = err == nil; amqp091.Code(err) == 0 {
			return err
		}
	}
	return nil
}

// record stores the lineage, unless there is nothing to take over. It fails only where the name was
// another link's, which would otherwise take this link's messages for its own.
func (t *takeover) record(ctx context.Context) error {
	names := slices.DeleteFunc(slices.Clone(t.names[:len(t.names)-1]), func(name string) bool {
		return !slices.Contains(t.remains, name) && !slices.Contains(t.buffers, name)
	})
	l := control.Lineage{Names: slices.Compact(append(names, t.own())), Ends: control.EndsHash(t.link), Written: time.Now().UnixNano(), Displaced: t.displaced, Overlap: t.overlap}
	if t.stored != nil {
		if t.displaced == "" && slices.Equal(t.stored.Names, l.Names) {
			return nil
		}
		l.Displaced = cmp.Or(l.Displaced, t.stored.Displaced)
	} else if len(l.Names) == 1 && t.displaced == "" {
		return nil
	}
	if known := t.known.Load(); known != nil {
		l.Written = max(l.Written, known.Written+1) // whatever the clock of its writer said
	}
	t.known.Store(&l)
	err := t.write(ctx, l)
	if t.unrecorded = err != nil; err == nil || t.displaced != "" || ctx.Err() != nil {
		return err
	}
	t.notice(t.control, "the rename cannot be recorded, so keep renamed_from in the file until the former queues are gone: %s", err)
	return nil
}

// write stores the link's own lineage last, since the others are not written again once that is there.
func (t *takeover) write(ctx context.Context, l control.Lineage) error {
	for _, name := range t.remains {
		forwarding := control.Lineage{Names: l.Names, Ends: control.EndsHash(t.as(name)), Written: l.Written - 1}
		if err := t.control.WriteLineage(ctx, t.conn, name, forwarding); err != nil {
			return err
		}
	}
	if err := t.control.WriteLineage(ctx, t.conn, t.own(), l); err != nil {
		return err
	}
	t.stored, t.displaced = &l, ""
	return nil
}
