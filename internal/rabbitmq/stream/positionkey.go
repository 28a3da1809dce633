package stream

import (
	"context"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// ownName is the name that a link's position goes by. It leaves out the suffix that tells the queues of a
// partition from those of a link that the file gives the same name.
func ownName(link config.Link) string { return strings.TrimSuffix(link.Name, config.MemberSuffix) }

func formerName(link config.Link) string {
	return strings.TrimSuffix(link.RenamedFrom, config.MemberSuffix)
}

// streamID returns the id that a link gave the stream, or 0.
func (s offsetStore) streamID(ctx context.Context, link string) (id streamID, found bool, err error) {
	n, found, err := s.load(ctx, streamIDName(link))
	return streamID(n), found, err
}

// keyOf returns the key of a link's position. There is none if the link has not seen the stream, or if
// its position went to another name in a rename.
func (s offsetStore) keyOf(ctx context.Context, link string) (key positionKey, found bool, err error) {
	if key.id, found, err = s.streamID(ctx, link); err != nil || !found {
		return positionKey{}, false, err
	}
	if key.name, err = s.loadText(ctx, positionKey{link, key.id}.entry(entryRoot), link); err != nil {
		return positionKey{}, false, err
	}
	owner, err := s.owner(ctx, key)
	return key, err == nil && owner == link, err
}

// owner returns the name of the link that has a key now.
func (s offsetStore) owner(ctx context.Context, key positionKey) (string, error) {
	return s.loadText(ctx, key.entry(entryOwner), key.name)
}

// idStatus returns the status of a key's id. The key's name may be empty: it is needed only for an id that the
// first release gave, and that no link has listed yet.
func (s offsetStore) idStatus(ctx context.Context, key positionKey) (uint64, error) {
	status, found, err := s.load(ctx, idStatusName(key.id))
	if err != nil || found || key.name == "" {
		return status, err
	}
	if now, _, err := s.streamID(ctx, key.name); err != nil || now == key.id {
		return idLegacy, err
	}
	if _, found, err := s.load(ctx, key.entry(entryScan)); err != nil || found {
		return idRevoked, err
	}
	return idUnknown, nil
}

// isCurrent reports whether the offsets that were copied under a key are still this stream's.
func (s offsetStore) isCurrent(ctx context.Context, key positionKey) (bool, error) {
	status, err := s.idStatus(ctx, key)
	return status == idLegacy || status == idInHops, err
}

// createKey gives the stream a new id, and so a link a new key.
func (s offsetStore) createKey(ctx context.Context, link string) (positionKey, error) {
	key := positionKey{link, newStreamID()}
	s.send(idStatusName(key.id), idInHops)
	return key, s.store(ctx, streamIDName(link), uint64(key.id))
}

// listLegacyID stores the status of an id that has none, as the first release left it.
func (s offsetStore) listLegacyID(ctx context.Context, id streamID) error {
	if _, found, err := s.load(ctx, idStatusName(id)); err != nil || found {
		return err
	}
	return s.store(ctx, idStatusName(id), idLegacy)
}

// resolveKey returns a link's key: the one that it had under its former name, if any, its own, or a new one.
func (s offsetStore) resolveKey(ctx context.Context, name, former string, beforeRename func() error) (positionKey, error) {
	key, found, err := s.keyOf(ctx, name)
	if err != nil {
		return key, err
	}
	// A rename is carried out once: renamed_from may stay in the file, and another link may be given the former name.
	renamed := former != "" && former != name
	if renamed && found {
		_, done, err := s.load(ctx, positionKey{name, key.id}.entry(entryTook+former))
		if renamed = !done; err != nil {
			return key, err
		}
	}
	if renamed {
		earlier, take, err := s.formerKey(ctx, former, key, found)
		if err == nil && take {
			if err = beforeRename(); err == nil {
				err = s.transferKey(ctx, earlier, name)
			}
			key, found = earlier, true
		}
		if err != nil {
			return key, err
		}
	}
	if found {
		err = s.listLegacyID(ctx, key.id)
	} else {
		key, err = s.createKey(ctx, name)
	}
	if err == nil && renamed {
		err = s.store(ctx, positionKey{name, key.id}.entry(entryTook+former), 1)
	}
	return key, err
}

// formerKey returns the former name's key, and whether to take it. Where both names have a
// position, the one that is behind was left by an earlier rename.
func (s offsetStore) formerKey(ctx context.Context, former string, own positionKey, hasOwn bool) (key positionKey, take bool, err error) {
	key, found, err := s.keyOf(ctx, former)
	if err != nil || !found || !hasOwn {
		return key, found, err
	}
	ours, scanned, err := s.load(ctx, own.entry(entryScan))
	if err != nil || !scanned {
		return key, true, err
	}
	theirs, _, err := s.load(ctx, key.entry(entryScan))
	return key, theirs > ours, err
}

// transferKey gives a key to another name. The last store decides: after a crash before it, the
// position is still the former name's. The producer stays the same, so that the destination discards
// whatever the former link still had on its way.
func (s offsetStore) transferKey(ctx context.Context, key positionKey, name string) error {
	if err := s.listLegacyID(ctx, key.id); err != nil {
		return err
	}
	if err := s.storeText(ctx, positionKey{name, key.id}.entry(entryRoot), key.name); err != nil {
		return err
	}
	s.send(streamIDName(name), uint64(key.id))
	return s.storeText(ctx, key.entry(entryOwner), name)
}
