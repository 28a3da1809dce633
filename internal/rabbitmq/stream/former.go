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

// formerLink is another link that has read this incarnation of the source, and is not in the file.
type formerLink struct {
	identity
	owner string // its last name
}

// formerLinks searches a stream for the links that this one may be under a new name. The search is
// made once for each feed, as a link that it refuses asks again every few seconds.
func (f *feed) formerLinks(ctx context.Context, in *endpoint) (links []formerLink, err error) {
	if f.others == nil {
		if f.others, err = in.identities(ctx); err != nil {
			return nil, err
		}
		f.others = append(f.others, f.book.identity)
	}
	for _, id := range f.others {
		if id.mark == f.book.mark {
			continue
		}
		current, err := f.book.current(ctx, id)
		link := formerLink{identity: id}
		if err == nil && current {
			link.owner, err = f.book.owner(ctx, id)
		}
		if err != nil {
			return nil, f.source.endpoint.explain("look for other links in", err)
		}
		if current && !f.source.runsBeside(link.owner) {
			links = append(links, link)
		}
	}
	return links, nil
}

var partitionNumber = regexp.MustCompile(`-\d+$`)

// isCalled reports whether a name is that of a link of the file, or of one of its partitions.
func isCalled(l config.Link, name string) bool {
	return ownName(l) == name || l.From.Kind == config.SuperStream && l.Name == partitionNumber.ReplaceAllString(name, "")
}

// within reports whether an end of a link is that of a link of the file, or may be a partition of it.
func within(whole, part config.Endpoint) bool {
	return whole.Cluster.Name == part.Cluster.Name && whole.VHost == part.VHost && (whole.Name == part.Name || whole.Kind == config.SuperStream)
}

func (s *Source) inFile(name string) bool {
	return slices.ContainsFunc(s.file(), func(l config.Link) bool { return isCalled(l, name) })
}

// runsBeside reports whether the file has another link of a name between the same two places. Such
// links share the work, as by their filters.
func (s *Source) runsBeside(name string) bool {
	return name != ownName(s.link) && slices.ContainsFunc(s.file(), func(l config.Link) bool {
		return isCalled(l, name) && within(l.From.Endpoint, s.link.From.Endpoint) && within(l.To.Endpoint, s.link.To.Endpoint)
	})
}

// awaitHeir fails while the position under this link's name is still to be taken over by another link
// of the file, which had the name before.
func (s *Source) awaitHeir(ctx context.Context, stored shelf) error {
	if s.link.RenamedFrom != "" { // two links that swap names would wait for each other
		return nil
	}
	from := s.link.From.Endpoint
	for _, l := range s.file() {
		former := l
		former.Name = l.RenamedFrom
		if l.RenamedFrom == "" || formerName(l) == ownName(l) || !isCalled(former, s.link.Name) || !within(l.From.Endpoint, from) {
			continue
		}
		heir := l.Name + strings.TrimPrefix(s.link.Name, l.RenamedFrom)
		id, done, err := stored.identityOf(ctx, heir)
		if err == nil && done {
			_, done, err = stored.load(ctx, identity{heir, id.mark}.entry(entryTook+s.link.Name))
		}
		if err != nil {
			return s.endpoint.explain("read the link's position in", err)
		}
		if !done {
			return fault.With(fmt.Errorf("link %q has yet to take over the position that is stored under this name", heir), "Start that link; this one follows by itself.")
		}
	}
	return nil
}

// formerNameIsTaken reports whether another renamed link reads the same stream under this one's former
// name. What is stored under that name may then be either link's.
func (s *Source) formerNameIsTaken() bool {
	return slices.ContainsFunc(s.file(), func(l config.Link) bool {
		return l.RenamedFrom != "" && l.Name == s.link.RenamedFrom && within(l.From.Endpoint, s.link.From.Endpoint)
	})
}

// repeats is the error of a link that would send again what a former one sent up to an offset, or skip
// what came after. It is nil if the file says where to begin.
func (f *feed) repeats(ctx context.Context, former formerLink, offset uint64) error {
	link := f.source.link
	if start := link.From.Start.Offset; start > 0 && start >= offset || accepts(link, f.book.mark) {
		return nil
	}
	if former.owner == ownName(link) || former.owner == formerName(link) {
		return f.reclaim(ctx, former.identity)
	}
	key := former.owner
	if partitionNumber.MatchString(key) {
		key += " (for a super stream, without the partition's number)"
	}
	return fault.With(fmt.Errorf("the destination already has %s up to offset %d, from a link named %q", f.source.endpoint, offset, former.owner),
		fmt.Sprintf("If this is that link, set renamed_from: %s. To begin at from.start all the same, set from.accept_recreated: %s.", key, f.book.mark))
}

// reclaim takes the position that the destination shows to be this link's, where the names alone did not:
// a rename had displaced it, or links have swapped names. It ends the feed, so that the next reads from there.
func (f *feed) reclaim(ctx context.Context, id identity) error {
	link := f.source.link
	err := f.source.forgetOrigins(ctx, f.lease, link.Name)
	if err == nil {
		err = f.source.endpoint.explain("store the link's position in", f.book.handOver(ctx, id, ownName(link)))
	}
	if err == nil {
		err = errors.New("the link goes back to the position that it had before a rename")
		f.end(err)
	}
	return err
}
