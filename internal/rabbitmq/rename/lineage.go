package rename

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// findNames works out all the names that the link has had, from the file and from the latest stored lineage.
func (a *attempt) findNames(ctx context.Context) error {
	var declared []string
	for _, former := range a.options.FormerLinks {
		declared = append(declared, former.Name)
	}
	if !a.phase.interim && (a.takeover.wasInterim || a.displaced != "") {
		declared = append(declared, control.InterimName(a.own))
	}
	latest := a.takeover.lineage.Load()
	// A lineage under one name leads to its holder, under whose name there may be a later one.
	for toRead, i := append([]string{a.own}, declared...), 0; i < len(toRead); i++ {
		name := toRead[i]
		found, err := control.ReadLineage(ctx, a.conn, name)
		if err != nil {
			return err
		}
		if found == nil || !a.isOwnLineage(name, found, declared) {
			continue
		}
		if name == a.own && found.Holder() == a.own {
			a.stored = found
		}
		if latest == nil || found.Written > latest.Written {
			latest = found
		}
		if !slices.Contains(toRead, found.Holder()) {
			toRead = append(toRead, found.Holder())
		}
	}
	if latest != nil {
		a.takeover.lineage.Store(latest)
		a.names = latest.Names
	}
	older := slices.DeleteFunc(declared, func(name string) bool { return slices.Contains(a.names, name) })
	a.names = slices.Compact(slices.Concat(older, a.names, []string{a.own}))
	return nil
}

// isOwnLineage reports whether the lineage found under a name is this link's, and not that of another with the name.
func (a *attempt) isOwnLineage(name string, found *control.Lineage, declared []string) bool {
	switch holder := found.Holder(); {
	case holder == a.own && name == holder:
		return a.displaced == ""
	case a.options.NameInUse(holder) && (!slices.Contains(declared, holder) || found.Excludes(holder, a.linkNamed(holder))):
		return false
	case holder == name:
		return true
	}
	return found.Matches(a.link) || found.Matches(a.linkNamed(name))
}

// recordLineage stores the link's names, unless there is nothing to take over. A failure to do so stops the link
// only where its name was another link's, which would otherwise take this link's messages for its own.
func (a *attempt) recordLineage(ctx context.Context) error {
	names := slices.DeleteFunc(slices.Clone(a.names[:len(a.names)-1]), func(name string) bool {
		return !slices.Contains(a.withQueues, name) && !slices.Contains(a.buffers, name)
	})
	l := control.Lineage{
		Names: slices.Compact(append(names, a.own)), Ends: control.EndsHash(a.link),
		Written: time.Now().UnixNano(), Displaced: a.displaced, Overlap: a.overlap,
	}
	was := cmp.Or(a.stored, &control.Lineage{Names: []string{a.own}})
	if a.displaced == "" && slices.Equal(was.Names, l.Names) {
		return nil
	}
	l.Displaced = cmp.Or(l.Displaced, was.Displaced)
	if latest := a.takeover.lineage.Load(); latest != nil {
		l.Written = max(l.Written, latest.Written+1) // whatever the clock of its writer said
	}
	a.takeover.lineage.Store(&l)
	err := a.writeLineage(ctx, l)
	if a.unrecorded = err != nil; err == nil || a.displaced != "" || ctx.Err() != nil {
		return err
	}
	a.notice("the rename cannot be recorded, so keep renamed_from in the file until the former queues are gone", err)
	return nil
}

// writeLineage writes under the former names first, since those are not written again once the link's own lineage is there.
func (a *attempt) writeLineage(ctx context.Context, l control.Lineage) error {
	for _, name := range a.withQueues {
		forwarding := control.Lineage{Names: l.Names, Ends: control.EndsHash(a.linkNamed(name)), Written: l.Written - 1}
		if err := a.control.WriteLineage(ctx, a.conn, name, forwarding); err != nil {
			return err
		}
	}
	if err := a.control.WriteLineage(ctx, a.conn, a.own, l); err != nil {
		return err
	}
	a.stored, a.displaced = &l, ""
	return nil
}

// repairLineage writes a lineage that the broker refused earlier, or that a policy has discarded.
func (a *attempt) repairLineage(ctx context.Context) {
	latest := a.takeover.lineage.Load()
	if latest == nil {
		return // the former names are cleaned up, so there is nothing left to record
	}
	if a.stored != nil && !a.unrecorded {
		state, err := a.conn.Queue(ctx, control.LineageQueue(a.own))
		a.unrecorded = amqp091.IsNotFound(err) || err == nil && state.Messages == 0
	}
	if a.unrecorded {
		a.unrecorded = a.writeLineage(ctx, *latest) != nil
	}
}

// endLineage deletes the link's lineage once the takeover is complete. Where the name was another link's, a lineage
// with this name alone stays for good, to say so.
func (a *attempt) endLineage(ctx context.Context) error {
	a.takeover.lineage.Store(nil)
	switch {
	case a.stored == nil:
		return nil
	case a.stored.Displaced == "":
		return control.DeleteQueues(ctx, a.conn, control.LineageQueue(a.own))
	case len(a.stored.Names) == 1:
		return nil
	}
	kept := *a.stored
	kept.Names, kept.Written = []string{a.own}, kept.Written+1
	return a.control.WriteLineage(ctx, a.conn, a.own, kept)
}
