package stream

import (
	"context"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// ownName is the name that a link's position goes by. It leaves out what tells the queues of a
// partition from those of a link that the file gives the same name.
func ownName(link config.Link) string { return strings.TrimSuffix(link.Name, config.MemberSuffix) }

func formerName(link config.Link) string {
	return strings.TrimSuffix(link.RenamedFrom, config.MemberSuffix)
}

// identityOf returns the identity that a link has in a stream. There is none if the link has not
// seen the stream, or if its position went to another name in a rename.
func (s shelf) identityOf(ctx context.Context, link string) (id identity, found bool, err error) {
	n, found, err := s.load(ctx, markName(link))
	if err != nil || !found {
		return identity{}, false, err
	}
	id.mark = mark(n)
	if id.name, err = s.loadText(ctx, identity{link, id.mark}.entry(entryRoot), link); err != nil {
		return identity{}, false, err
	}
	owner, err := s.owner(ctx, id)
	return id, err == nil && owner == link, err
}

// owner returns the name of the link that has an identity now.
func (s shelf) owner(ctx context.Context, id identity) (string, error) {
	return s.loadText(ctx, id.entry(entryOwner), id.name)
}

// standing returns 0 for a mark that was not drawn for this incarnation of the stream. The name
// may be unknown, and is needed only for marks that no link has listed yet.
func (s shelf) standing(ctx context.Context, id identity) (uint64, error) {
	standing, found, err := s.load(ctx, standingName(id.mark))
	if err != nil || found || id.name == "" {
		return standing, err
	}
	if now, _, err := s.load(ctx, markName(id.name)); err != nil || mark(now) == id.mark {
		return inherited, err
	}
	if _, found, err := s.load(ctx, id.entry(entryScan)); err != nil || found {
		return disowned, err
	}
	return 0, nil
}

// current reports whether the offsets that were copied under a mark are still this stream's.
func (s shelf) current(ctx context.Context, id identity) (bool, error) {
	standing, err := s.standing(ctx, id)
	return standing == inherited || standing == recorded, err
}

// draw gives a link a new identity.
func (s shelf) draw(ctx context.Context, link string) (identity, error) {
	id := identity{link, newMark()}
	if err := s.send(standingName(id.mark), recorded); err != nil {
		return id, err
	}
	return id, s.store(ctx, markName(link), uint64(id.mark))
}

// list gives a standing to a mark that an earlier release drew.
func (s shelf) list(ctx context.Context, m mark) error {
	if _, found, err := s.load(ctx, standingName(m)); err != nil || found {
		return err
	}
	return s.store(ctx, standingName(m), inherited)
}

// identify returns a link's identity: the one that it had under its former name, its own, or a new one.
// It calls leaving before a rename takes effect.
func (s shelf) identify(ctx context.Context, link config.Link, leaving func() error) (identity, error) {
	name, former := ownName(link), formerName(link)
	id, found, err := s.identityOf(ctx, name)
	if err != nil {
		return id, err
	}
	// The key may stay in the file, and another link may be given the former name.
	renamed := former != "" && former != name
	if renamed && found {
		_, done, err := s.load(ctx, identity{name, id.mark}.entry(entryTook+former))
		if renamed = !done; err != nil {
			return id, err
		}
	}
	if renamed {
		earlier, due, err := s.successionDue(ctx, former, id, found)
		if err == nil && due {
			if err = leaving(); err == nil {
				err = s.handOver(ctx, earlier, name)
			}
			id, found = earlier, true
		}
		if err != nil {
			return id, err
		}
	}
	if found {
		err = s.list(ctx, id.mark)
	} else {
		id, err = s.draw(ctx, name)
	}
	if err == nil && renamed {
		err = s.store(ctx, identity{name, id.mark}.entry(entryTook+former), 1)
	}
	return id, err
}

// successionDue returns the former name's identity, and whether to take it. Where both names have a
// position, the one that is behind was left by an earlier rename.
func (s shelf) successionDue(ctx context.Context, former string, own identity, hasOwn bool) (identity, bool, error) {
	earlier, found, err := s.identityOf(ctx, former)
	if err != nil || !found || !hasOwn {
		return earlier, found, err
	}
	ours, scanned, err := s.load(ctx, own.entry(entryScan))
	if err != nil || !scanned {
		return earlier, true, err
	}
	theirs, _, err := s.load(ctx, earlier.entry(entryScan))
	return earlier, theirs > ours, err
}

// handOver gives an identity to another name. The last store decides: after a crash before it, the
// position is still the former name's. The producer stays the same, so that the destination discards
// whatever the former link still had on its way.
func (s shelf) handOver(ctx context.Context, id identity, name string) error {
	if err := s.list(ctx, id.mark); err != nil {
		return err
	}
	if err := s.storeText(ctx, identity{name, id.mark}.entry(entryRoot), id.name); err != nil {
		return err
	}
	if err := s.send(markName(name), uint64(id.mark)); err != nil {
		return err
	}
	return s.storeText(ctx, id.entry(entryOwner), name)
}
