package bridge

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// family is a link of the file that stands for a changing set of links.
type family struct {
	link     config.Link
	task     task
	members  []config.Link
	replaced []config.Link // members that links of the file stand in for
	listed   bool          // the lister has reported them
	state    engine.Condition
	since    time.Time
}

// reconcileFamilies keeps a lister running for each family, and returns the links to run.
func (s *supervisor) reconcileFamilies(ctx context.Context, links []config.Link) []config.Link {
	var plain, members []config.Link
	previous := s.families
	s.families = map[string]*family{}
	for _, link := range links {
		f := previous[link.ID]
		if f != nil && reflect.DeepEqual(f.link, link) {
			delete(previous, link.ID)
		} else if p := plan.For(link); p.Expands {
			f = &family{link: link, state: engine.Condition{State: engine.Connecting}, since: time.Now()}
			if changed := previous[link.ID]; changed != nil {
				f.members = changed.membersOf(link) // they keep running until the new lister has reported
			}
			network, host := s.network(s.config.Site), plan.Host{
				Inherited:    inheritance(link, previous, links),
				Report:       func(members []config.Link, err error) { s.listed(f, members, err) },
				Notice:       func(text string) { s.log.Warn(text, "link", link.ID) },
				Busy:         s.busy,
				DeleteQueues: s.sweep,
			}
			f.task = s.replace(ctx, task{}, func(ctx context.Context) { p.WatchMembers(ctx, network, host) })
		} else {
			plain = append(plain, link)
			continue
		}
		s.families[link.ID] = f
		members = append(members, s.membersToRun(f)...)
	}
	for _, f := range previous {
		f.task.stop()
	}
	return append(plain, members...)
}

// membersToRun names a family's members apart from the file's links, and says once which of them it leaves out.
func (s *supervisor) membersToRun(f *family) []config.Link {
	members, replaced := config.Members(f.members, s.config.Links)
	if !reflect.DeepEqual(replaced, f.replaced) {
		for _, member := range replaced {
			s.log.Warn("a link of the file has a member's name and source, and runs in its place", "link", f.link.ID, "member", member.ID, "source", member.From.Name)
		}
	}
	f.replaced = replaced
	return members
}

func (b *Bridge) listed(f *family, members []config.Link, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := engine.Condition{State: engine.Running, Reason: "nothing matches yet"}
	if err != nil {
		state = engine.Condition{State: engine.Down, Reason: err.Error(), Remedy: fault.Remedy(err)}
	} else if !reflect.DeepEqual(members, f.members) {
		f.members = members
		b.changed.Send()
	}
	if state.State != f.state.State {
		f.since = time.Now()
		if err != nil {
			b.log.Warn("link is down", "link", f.link.ID, "state", state.State, "reason", state.Reason, "remedy", state.Remedy)
		}
	}
	f.state, f.listed = state, f.listed || err == nil
}

// membersOf returns the members that a changed pattern still covers. Another link of the file may be
// about to take over the rest.
func (f *family) membersOf(changed config.Link) []config.Link {
	if changed.From.Pattern == "" {
		return f.members
	}
	matches := changed.From.Matcher()
	return slices.DeleteFunc(slices.Clone(f.members), func(l config.Link) bool { return !matches(l.From.Name) })
}

// visible reports whether the family has something to say that its members do not.
func (f *family) visible() bool { return len(f.members) == 0 || f.state.State != engine.Running }
