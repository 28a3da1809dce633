package bridge

import (
	"reflect"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

// maxFormerNames bounds the former names that a link remembers, and so the leases that it holds.
const maxFormerNames = 8

// trackedLink is a link with what earlier configurations have shown of it.
type trackedLink struct {
	link        config.Link
	formers     []config.Link // the link as it was under other names, oldest first
	formerOwner *config.Link  // another link, which had this one's name before it was renamed
	pause       bool          // the link's source has moved while it was paused, so it starts paused
	pauseNote   health.PauseNote
	resume      bool // the link drains the buffer that such a move has left, and lifts the pause there
}

func (t trackedLink) formerOwnerName() string {
	if t.formerOwner == nil {
		return ""
	}
	return t.formerOwner.Name
}

// renameTracker tells a renamed link from a removed one and a new one, by comparing each set of links with the last.
type renameTracker struct {
	current []trackedLink
	removed []trackedLink // kept for a while: a pattern's members are listed after the reload, and may continue these
}

// renameRules each tell that an added link continues a removed one, the surest rule first.
// A rule counts only for links that it pairs with exactly one other.
var renameRules = []func(was, is config.Link) bool{
	func(was, is config.Link) bool {
		return is.RenamedFrom == was.Name && was.From.Beside(is.From.Endpoint)
	},
	func(was, is config.Link) bool {
		return sameEnds(was, is) && was.Filter == is.Filter && reflect.DeepEqual(was.From.Bindings, is.From.Bindings)
	},
	sameEnds,
	func(was, is config.Link) bool { return was.Name == is.Name && was.From.Beside(is.From.Endpoint) },
	func(was, is config.Link) bool {
		return was.From.Kind != is.From.Kind && was.From.Beside(is.From.Endpoint) && was.To.Is(is.To.Endpoint)
	},
}

func sameEnds(a, b config.Link) bool { return a.From.Is(b.From.Endpoint) && a.To.Is(b.To.Endpoint) }

// forgetRemoved makes the removals so far final: no link that is added later continues those links.
func (r *renameTracker) forgetRemoved() { r.removed = nil }

// wasRemoved reports whether a link that was there before is gone, with no link to continue it.
func (r *renameTracker) wasRemoved(link config.Link) bool {
	return slices.ContainsFunc(r.removed, func(t trackedLink) bool { return t.link.Name == link.Name && sameEnds(t.link, link) })
}

// track returns the links in the same order, each with its former names, and with RenamedFrom set to the last of them.
func (r *renameTracker) track(links []config.Link) []trackedLink {
	byName := map[string][]trackedLink{}
	for _, was := range slices.Concat(r.current, r.removed) {
		byName[was.link.Name] = append(byName[was.link.Name], was)
	}
	now := make([]trackedLink, len(links))
	var added []*trackedLink
	for i, link := range links {
		now[i].link = link
		sameName := byName[link.Name]
		if j := slices.IndexFunc(sameName, func(was trackedLink) bool { return sameEnds(was.link, link) }); j >= 0 {
			now[i].continues(sameName[j])
			byName[link.Name] = slices.Delete(sameName, j, j+1)
		} else {
			added = append(added, &now[i])
		}
	}
	r.current, r.removed = now, nil
	for _, unmatched := range byName {
		r.removed = append(r.removed, unmatched...)
	}
	for _, rule := range renameRules {
		added = r.pair(added, rule)
	}
	formerOwners := map[string][]*config.Link{}
	for i := range now {
		now[i].addDeclaredFormer()
		for _, former := range now[i].formers {
			formerOwners[former.Name] = append(formerOwners[former.Name], &now[i].link)
		}
	}
	for i := range now {
		for _, owner := range formerOwners[now[i].link.Name] {
			if owner.From.Beside(now[i].link.From.Endpoint) {
				now[i].formerOwner = owner
			}
		}
	}
	return now
}

// pair lets added links continue removed ones by one rule, and returns the added links that are still unpaired.
func (r *renameTracker) pair(added []*trackedLink, rule func(was, is config.Link) bool) (left []*trackedLink) {
	candidates, claims := make([][]int, len(added)), make([]int, len(r.removed))
	for i, is := range added {
		for j := range r.removed {
			if rule(r.removed[j].link, is.link) {
				candidates[i] = append(candidates[i], j)
				claims[j]++
			}
		}
	}
	var continued []int
	for i, is := range added {
		if c := candidates[i]; len(c) == 1 && claims[c[0]] == 1 {
			is.continues(r.removed[c[0]])
			continued = append(continued, c[0])
		} else {
			left = append(left, is)
		}
	}
	slices.Sort(continued)
	for _, j := range slices.Backward(continued) {
		r.removed = slices.Delete(r.removed, j, j+1)
	}
	return left
}

// continues makes a link the same as an earlier one, whose names become its former names.
func (t *trackedLink) continues(was trackedLink) {
	formers := append(slices.Clone(was.formers), was.link)
	formers = slices.DeleteFunc(formers, func(l config.Link) bool { return l.Name == t.link.Name })
	t.formers = formers[max(0, len(formers)-maxFormerNames):]
}

// addDeclaredFormer adds the file's renamed_from as the oldest name, since renames seen in a reload came after it.
func (t *trackedLink) addDeclaredFormer() {
	if name := t.link.RenamedFrom; name != "" && !slices.ContainsFunc(t.formers, func(l config.Link) bool { return l.Name == name }) {
		former := t.link
		former.Name, former.RenamedFrom = name, ""
		t.formers = slices.Insert(t.formers, 0, former)
	}
	if n := len(t.formers); n > 0 {
		t.link.RenamedFrom = t.formers[n-1].Name
	}
}
