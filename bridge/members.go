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
	"github.com/wanbridge/wanbridge/internal/rabbitmq/orphan"
)

// memberSet is a pattern or super stream link of the file, and the changing set of links that it stands for.
type memberSet struct {
	link       config.Link
	watcher    task
	members    []config.Link
	running    []config.Link // the members, under the names with which they run
	overridden []config.Link // members in whose place a link of the file runs
	listed     bool          // the members have been listed at least once
	state      engine.Condition
	since      time.Time
}

// reconcileMemberSets keeps a watcher running for each link that expands. It returns the links to run:
// the file's plain links first, and then the members.
func (s *supervisor) reconcileMemberSets(ctx context.Context, links []config.Link) []config.Link {
	var plain, members []config.Link
	b := s.bridge
	previous := b.memberSets
	b.memberSets = map[string]*memberSet{}
	for _, link := range links {
		p, set := plan.For(link), previous[link.ID]
		switch {
		case !p.Expands:
			plain = append(plain, link)
			continue
		case set != nil && reflect.DeepEqual(set.link, link):
			delete(previous, link.ID)
		default:
			changed := set
			set = s.watchMembers(ctx, p, inheritedMembers(link, previous, links))
			if changed != nil {
				set.members = changed.matching(link) // they keep running until the new watcher has reported
			}
		}
		b.memberSets[link.ID] = set
		members = append(members, b.membersToRun(set)...)
	}
	for _, set := range previous {
		set.watcher.stop()
	}
	return append(plain, members...)
}

func (s *supervisor) watchMembers(ctx context.Context, p plan.Plan, inherited []config.Link) *memberSet {
	b := s.bridge
	set := &memberSet{link: p.Link, state: engine.Condition{State: engine.Connecting}, since: time.Now()}
	network, host := b.network(b.config.Site), plan.Host{
		Inherited:    inherited,
		Report:       func(members []config.Link, err error) { b.setMembers(set, members, err) },
		Notice:       func(text string) { b.log.Warn(text, "link", p.Link.ID) },
		Busy:         b.busy,
		DeleteQueues: b.deleteMemberQueues,
	}
	set.watcher = s.replace(ctx, task{}, func(ctx context.Context) { p.WatchMembers(ctx, network, host) })
	return set
}

// membersToRun gives the members names that no link of the file has, and logs once which members are overridden.
func (b *Bridge) membersToRun(set *memberSet) []config.Link {
	members, overridden := config.Members(set.members, b.config.Links)
	if !reflect.DeepEqual(overridden, set.overridden) {
		for _, member := range overridden {
			b.log.Warn("a link of the file has a member's name and source, and runs in its place", "link", set.link.ID, "member", member.ID, "source", member.From.Name)
		}
	}
	set.running, set.overridden = members, overridden
	return members
}

// setMembers takes a watcher's report. After an error, the members stay as they were.
func (b *Bridge) setMembers(set *memberSet, members []config.Link, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := engine.Condition{State: engine.Running, Reason: "nothing matches yet"}
	if err != nil {
		state = engine.Condition{State: engine.Down, Reason: err.Error(), Remedy: fault.Remedy(err)}
	} else if !reflect.DeepEqual(members, set.members) {
		set.members = members
		b.changed.Send()
	}
	if state.State != set.state.State {
		set.since = time.Now()
		if err != nil {
			b.log.Warn("link is down", "link", set.link.ID, "state", state.State, "reason", state.Reason, "remedy", state.Remedy)
		}
	}
	set.state, set.listed = state, set.listed || err == nil
}

func (b *Bridge) allMembersListed() bool {
	for _, set := range b.memberSets {
		if !set.listed {
			return false
		}
	}
	return true
}

// matching returns the members that a changed pattern still matches. Another link of the file may be
// about to take over the rest.
func (set *memberSet) matching(changed config.Link) []config.Link {
	if changed.From.Pattern == "" {
		return set.members
	}
	matches := changed.From.Matcher()
	return slices.DeleteFunc(slices.Clone(set.members), func(l config.Link) bool { return !matches(l.From.Name) })
}

// inheritedMembers returns the members that a changed or renamed pattern link takes over. One whose exchange
// has gone is in no listing, and may still have a buffer to deliver.
func inheritedMembers(link config.Link, previous map[string]*memberSet, file []config.Link) (members []config.Link) {
	if link.From.Pattern == "" {
		return nil
	}
	for id, set := range previous {
		was := set.link
		removed := !slices.ContainsFunc(file, func(l config.Link) bool { return l.ID == id })
		renamed := removed && plan.For(was).Buffered && (was.Name == link.RenamedFrom || was.To.Is(link.To.Endpoint))
		if (id == link.ID || renamed) && was.From.Kind == link.From.Kind && was.From.Beside(link.From.Endpoint) {
			members = append(members, set.matching(link)...)
		}
	}
	return members
}

// busy reports whether a link has messages that stopping it would strand or lose. Those of a deleted
// queue exist only in the link's memory, while a buffer outlives its exchange.
func (b *Bridge) busy(id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.links[id]
	if r == nil {
		return false
	}
	snap := r.snapshot()
	return snap.Held > 0 || plan.For(r.link).Buffered && snap.Backlog > 0
}

// deleteMemberQueues deletes the queues of a pattern's former member, and reports whether there is no more to do.
func (b *Bridge) deleteMemberQueues(ctx context.Context, member config.Link) (done bool) {
	cfg := b.currentConfig()
	named, _ := config.Members([]config.Link{member}, cfg.Links)
	if len(named) == 0 || member.From.Declare == config.DeclareNothing {
		return true // the queues are another link's, or the broker's owner's
	}
	done, err := orphan.DeleteIfEmpty(ctx, named[0], b.network(cfg.Site))
	if err != nil && done {
		b.log.Warn("the queues of a pattern's former member stay until they are pruned", "link", named[0].ID, "error", err)
	}
	return done
}
