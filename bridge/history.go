package bridge

import (
	"reflect"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// maxFormers bounds the former names that a link remembers, and so the leases that it holds.
const maxFormers = 8

// traced is a link with what is known of its past.
type traced struct {
	config.Link
	formers []config.Link // the link as it was under other names, oldest first
	leaver  *config.Link  // another link, which had this one's name
	// A link that has moved starts paused if it was, and the one that drains its former buffer lifts that pause.
	pause, resume bool
}

func (t traced) leaverName() string {
	if t.leaver == nil {
		return ""
	}
	return t.leaver.Name
}

// taken reports whether a name is that of another link in a link's vhost.
func (b *Bridge) taken(link config.Link, name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return name != link.Name && slices.ContainsFunc(b.named[name], func(t *traced) bool { return t.From.Beside(link.From.Endpoint) })
}

// history tells a renamed link from a removed one and a new one, by comparing each set of links with the last.
type history struct {
	current []traced
	removed []traced // the members of a pattern come later than the file, and may yet continue these
}

// kinships are the signs that two links are one, the surest first. Each counts only where it fits one pair.
var kinships = []func(was, is config.Link) bool{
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

// forgetRemoved makes the links that have been removed so far final.
func (h *history) forgetRemoved() { h.removed = nil }

// wasRemoved reports whether no link continues one that was there before.
func (h *history) wasRemoved(link config.Link) bool {
	return slices.ContainsFunc(h.removed, func(t traced) bool { return t.Name == link.Name && sameEnds(t.Link, link) })
}

// trace returns the links in the same order, each with its past and with RenamedFrom set to match.
func (h *history) trace(links []config.Link) []traced {
	byName := map[string][]traced{}
	for _, was := range slices.Concat(h.current, h.removed) {
		byName[was.Name] = append(byName[was.Name], was)
	}
	now := make([]traced, len(links))
	var added []*traced
	for i, link := range links {
		now[i].Link = link
		namesakes := byName[link.Name]
		if j := slices.IndexFunc(namesakes, func(was traced) bool { return sameEnds(was.Link, link) }); j >= 0 {
			now[i].continues(namesakes[j])
			byName[link.Name] = slices.Delete(namesakes, j, j+1)
		} else {
			added = append(added, &now[i])
		}
	}
	h.current, h.removed = now, nil
	for _, unmatched := range byName {
		h.removed = append(h.removed, unmatched...)
	}
	for _, kin := range kinships {
		added = h.pair(added, kin)
	}
	leavers := map[string][]*config.Link{}
	for i := range now {
		now[i].addDeclaredFormer()
		for _, former := range now[i].formers {
			leavers[former.Name] = append(leavers[former.Name], &now[i].Link)
		}
	}
	for i := range now {
		for _, leaver := range leavers[now[i].Name] {
			if leaver.From.Beside(now[i].From.Endpoint) {
				now[i].leaver = leaver
			}
		}
	}
	return now
}

// pair lets added links continue removed ones, and returns those that are left.
func (h *history) pair(added []*traced, kin func(was, is config.Link) bool) (left []*traced) {
	candidates, suitors := make([][]int, len(added)), make([]int, len(h.removed))
	for i, is := range added {
		for j := range h.removed {
			if kin(h.removed[j].Link, is.Link) {
				candidates[i] = append(candidates[i], j)
				suitors[j]++
			}
		}
	}
	var continued []int
	for i, is := range added {
		if c := candidates[i]; len(c) == 1 && suitors[c[0]] == 1 {
			is.continues(h.removed[c[0]])
			continued = append(continued, c[0])
		} else {
			left = append(left, is)
		}
	}
	slices.Sort(continued)
	for _, j := range slices.Backward(continued) {
		h.removed = slices.Delete(h.removed, j, j+1)
	}
	return left
}

func (t *traced) continues(was traced) {
	formers := append(slices.Clone(was.formers), was.Link)
	formers = slices.DeleteFunc(formers, func(l config.Link) bool { return l.Name == t.Name })
	t.formers = formers[max(0, len(formers)-maxFormers):]
}

// addDeclaredFormer adds the name that the file gives. What a reload has shown is more recent.
func (t *traced) addDeclaredFormer() {
	if name := t.RenamedFrom; name != "" && !slices.ContainsFunc(t.formers, func(l config.Link) bool { return l.Name == name }) {
		former := t.Link
		former.Name, former.RenamedFrom = name, ""
		t.formers = slices.Insert(t.formers, 0, former)
	}
	if n := len(t.formers); n > 0 {
		t.RenamedFrom = t.formers[n-1].Name
	}
}
