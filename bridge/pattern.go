package bridge

import (
	"context"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
)

// inheritance returns the members that a changed or renamed pattern link takes over. One whose exchange
// has gone is in no listing, and may still have a buffer to deliver.
func inheritance(link config.Link, previous map[string]*family, file []config.Link) (members []config.Link) {
	if link.From.Pattern == "" {
		return nil
	}
	for id, f := range previous {
		was := f.link
		removed := !slices.ContainsFunc(file, func(l config.Link) bool { return l.ID == id })
		renamed := removed && plan.For(was).Buffered && (was.Name == link.RenamedFrom || was.To.Is(link.To.Endpoint))
		if (id == link.ID || renamed) && was.From.Kind == link.From.Kind && was.From.Beside(link.From.Endpoint) {
			members = append(members, f.membersOf(link)...)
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

// sweep deletes the queues of a pattern's former member, and reports whether there is no more to do.
func (b *Bridge) sweep(ctx context.Context, member config.Link) (done bool) {
	b.mu.Lock()
	cfg := b.config
	b.mu.Unlock()
	named, _ := config.Members([]config.Link{member}, cfg.Links)
	if len(named) == 0 || member.From.Declare == config.DeclareNothing {
		return true // the queues are another link's, or the broker's owner's
	}
	done, err := queue.Sweep(ctx, named[0], b.network(cfg.Site))
	if err != nil && done {
		b.log.Warn("the queues of a pattern's former member stay until they are pruned", "link", named[0].ID, "error", err)
	}
	return done
}
