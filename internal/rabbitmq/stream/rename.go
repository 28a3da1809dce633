package stream

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// A renamed link must neither send the stream again nor skip a part of it. With renamed_from, resolveKey carries
// its position over. This file covers the rest: renames that the file does not declare, and names that are reused.

// formerLink is another link that has read this very stream, and is not in the file with the same ends.
type formerLink struct {
	key   positionKey
	owner string // its last name
}

// formerLinks searches a stream for the links that this one may be under a new name. The search is
// made once for each feed, since a link that is refused asks again every few seconds.
func (f *feed) formerLinks(ctx context.Context, in *endpoint) (links []formerLink, err error) {
	if f.foundKeys == nil {
		if f.foundKeys, err = in.positionKeys(ctx); err != nil {
			return nil, err
		}
		f.foundKeys = append(f.foundKeys, f.stored.key) // never nil again
	}
	for _, key := range f.foundKeys {
		if key.id == f.stored.key.id {
			continue
		}
		current, err := f.stored.offsets.isCurrent(ctx, key)
		link := formerLink{key: key}
		if err == nil && current {
			link.owner, err = f.stored.offsets.owner(ctx, key)
		}
		if err != nil {
			return nil, f.source.endpoint.explain(findLinks, err)
		}
		if current && !f.source.sharesEndsWith(link.owner) {
			links = append(links, link)
		}
	}
	return links, nil
}

// refuseToRepeat returns the error of a link that would send again what a former link sent up to an offset,
// or skip what came after. It returns nil if the file says where to begin.
func (f *feed) refuseToRepeat(ctx context.Context, former formerLink, offset uint64) error {
	link := f.source.link
	if start := link.From.Start.Offset; start > 0 && start >= offset || accepts(link, f.stored.key.id) {
		return nil
	}
	if former.owner == ownName(link) || former.owner == formerName(link) {
		return f.reclaim(ctx, former.key)
	}
	name := former.owner
	if partitionNumber.MatchString(name) {
		name += " (for a super stream, without the partition's number)"
	}
	return fault.With(fmt.Errorf("the destination already has %s up to offset %d, from a link named %q", f.source.endpoint, offset, former.owner),
		fmt.Sprintf("If this is that link, set renamed_from: %s. To begin at from.start all the same, set from.accept_recreated: %s.", name, f.stored.key.id))
}

// reclaim takes the position that the destination shows to be this link's, where the names alone did not:
// a rename had displaced it, or links have swapped names. It ends the feed, so that the next one reads from there.
func (f *feed) reclaim(ctx context.Context, key positionKey) error {
	s := f.source
	err := s.deleteOriginQueues(ctx, f.lease, s.link.Name)
	if err == nil {
		err = s.endpoint.explain(storePosition, f.stored.offsets.transferKey(ctx, key, ownName(s.link)))
	}
	if err == nil {
		err = errors.New("the link goes back to the position that it had before a rename")
		f.end(err)
	}
	return err
}

// checkPendingRename fails while another link of the file, which had this link's name before, has yet to take
// over the position that is stored under the name.
func (s *source) checkPendingRename(ctx context.Context, offsets offsetStore) error {
	if s.link.RenamedFrom != "" { // two links that swap names would wait for each other
		return nil
	}
	for _, l := range s.links() {
		other, asBefore := l.Config, l
		asBefore.Config.Name = other.RenamedFrom
		if other.RenamedFrom == "" || formerName(other) == ownName(other) || !asBefore.isCalled(s.link.Name) || !l.reads(s.link.From.Endpoint) {
			continue
		}
		newName := other.Name + strings.TrimPrefix(s.link.Name, other.RenamedFrom)
		key, done, err := offsets.keyOf(ctx, newName)
		if err == nil && done {
			_, done, err = offsets.load(ctx, positionKey{newName, key.id}.entry(entryTook+s.link.Name))
		}
		if err != nil {
			return s.endpoint.explain(readPosition, err)
		}
		if !done {
			return fault.With(fmt.Errorf("link %q has yet to take over the position that is stored under this name", newName), "Start that link; this one follows by itself.")
		}
	}
	return nil
}

// formerNameIsTaken reports whether another renamed link reads the same stream under this one's former
// name. What is stored under that name may then be either link's.
func (s *source) formerNameIsTaken() bool {
	return slices.ContainsFunc(s.links(), func(l Link) bool {
		return l.Config.RenamedFrom != "" && l.Config.Name == s.link.RenamedFrom && l.reads(s.link.From.Endpoint)
	})
}

func (s *source) inFile(name string) bool {
	return slices.ContainsFunc(s.links(), func(l Link) bool { return l.isCalled(name) })
}

// sharesEndsWith reports whether the file has another link of a name between the same two places. Such
// links share the work, as by their filters.
func (s *source) sharesEndsWith(name string) bool {
	return name != ownName(s.link) && slices.ContainsFunc(s.links(), func(l Link) bool {
		return l.isCalled(name) && l.reads(s.link.From.Endpoint) && covers(l.Config.To.Endpoint, l.Partitioned && l.Mirrored, s.link.To.Endpoint)
	})
}

var partitionNumber = regexp.MustCompile(`-\d+$`)

// isCalled reports whether a name is the link's, or that of one of its partitions.
func (l Link) isCalled(name string) bool {
	return ownName(l.Config) == name || l.Partitioned && l.Config.Name == partitionNumber.ReplaceAllString(name, "")
}

func (l Link) reads(from config.Endpoint) bool {
	return covers(l.Config.From.Endpoint, l.Partitioned, from)
}

// covers reports whether an end is the same as another or, if it is a super stream, may have it as a partition.
func covers(end config.Endpoint, superStream bool, other config.Endpoint) bool {
	return end.Cluster.Name == other.Cluster.Name && end.VHost == other.VHost && (end.Name == other.Name || superStream)
}
