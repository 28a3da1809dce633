package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// movePoll is how often the links of a move are looked at.
const movePoll = 2 * time.Second

// move is a link whose source has changed to another cluster or vhost. The buffer that it leaves is
// drained by a second link, since the first must not wait for a cluster that may have failed for good.
type move struct {
	drain     config.Link
	to        string // the ID of the link that moved
	wasPaused bool
	waiting   bool // for that link to be resumed
}

// followMoves passes the pause of each link that has moved on to it, and returns the links that drain.
// It is given the links of all sites.
func (s *supervisor) followMoves(cfg *config.Config, links []traced) (drains []traced) {
	for id, r := range s.links {
		was := r.link
		if !s.history.wasRemoved(was) || slices.ContainsFunc(s.moves, func(m *move) bool { return m.drain.ID == id }) {
			continue
		}
		i := slices.IndexFunc(links, func(is traced) bool {
			return is.Name == was.Name && !is.From.Beside(was.From.Endpoint) && is.To.Is(was.To.Endpoint)
		})
		if i < 0 {
			continue
		}
		paused := r.snapshot().State == engine.Paused
		links[i].pause = paused
		if plan.For(was).Buffered && was.From.Declare != config.DeclareNothing {
			was.ID = fmt.Sprintf("%s@%s:%s-draining", was.Name, was.From.Cluster.Name, was.From.VHost)
			was.RenamedFrom, was.Draining = "", true
			s.moves = append(s.moves, &move{drain: was, to: links[i].ID, wasPaused: paused, waiting: paused})
		}
	}
	s.moves = slices.DeleteFunc(s.moves, func(m *move) bool { return s.isOver(m, cfg, links) })
	for _, m := range s.moves {
		if r := s.links[m.to]; m.waiting && r != nil && !r.link.From.Beside(m.drain.From.Endpoint) {
			state := r.snapshot().State
			m.waiting = state != engine.Running && state != engine.Throttled
		}
		if !m.waiting {
			drains = append(drains, traced{Link: m.drain, resume: m.wasPaused})
		}
	}
	return drains
}

func (s *supervisor) isOver(m *move, cfg *config.Config, links []traced) bool {
	// A cluster that has left the file may be the new source under another name and address.
	_, defined := cfg.Clusters[m.drain.From.Cluster.Name]
	named := func(is traced) bool { return is.Name == m.drain.Name }
	returned := func(is traced) bool { return named(is) && is.From.Beside(m.drain.From.Endpoint) }
	r := s.links[m.drain.ID]
	return !defined || !slices.ContainsFunc(links, named) || slices.ContainsFunc(links, returned) || r != nil && r.snapshot().Drained()
}
