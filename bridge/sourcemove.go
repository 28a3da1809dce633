package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// sourceMovePoll is how often the supervisor looks whether a moved link has been resumed, or its old buffer drained.
const sourceMovePoll = 2 * time.Second

// sourceMove is a link whose source has changed to another cluster or vhost. The buffer that it leaves is
// drained by a second link, since the first must not wait for a cluster that may have failed for good.
type sourceMove struct {
	drain          config.Link
	movedID        string
	wasPaused      bool
	awaitingResume bool // the drain starts only once the moved link has been resumed
}

// noteSourceMoves finds the running links whose source has moved, among the links of all sites.
// It marks those that were paused to start paused.
func (s *supervisor) noteSourceMoves(links []trackedLink) {
	for id, r := range s.bridge.links {
		was := r.link
		if !s.renames.wasRemoved(was) || slices.ContainsFunc(s.moves, func(m *sourceMove) bool { return m.drain.ID == id }) {
			continue
		}
		i := slices.IndexFunc(links, func(is trackedLink) bool {
			return is.link.Name == was.Name && !is.link.From.Beside(was.From.Endpoint) && is.link.To.Is(was.To.Endpoint)
		})
		if i < 0 {
			continue
		}
		snap := r.snapshot()
		paused := snap.State == engine.Paused
		links[i].pause, links[i].pauseNote = paused, snap.PauseNote
		if plan.For(was).Buffered && was.From.Declare != config.DeclareNothing {
			was.ID = fmt.Sprintf("%s@%s:%s-draining", was.Name, was.From.Cluster.Name, was.From.VHost)
			was.RenamedFrom, was.Draining = "", true
			s.moves = append(s.moves, &sourceMove{drain: was, movedID: links[i].link.ID, wasPaused: paused, awaitingResume: paused})
		}
	}
}

// drainLinks forgets the moves that are over, and returns the links that drain the old buffers of the others.
func (s *supervisor) drainLinks() (drains []trackedLink) {
	s.moves = slices.DeleteFunc(s.moves, s.moveIsOver)
	for _, m := range s.moves {
		if r := s.bridge.links[m.movedID]; m.awaitingResume && r != nil && !r.link.From.Beside(m.drain.From.Endpoint) {
			state := r.snapshot().State
			m.awaitingResume = state != engine.Running && state != engine.Throttled
		}
		if !m.awaitingResume {
			drains = append(drains, trackedLink{link: m.drain, resume: m.wasPaused})
		}
	}
	return drains
}

// moveIsOver reports whether the old buffer is drained, or the link has been removed or has moved back.
func (s *supervisor) moveIsOver(m *sourceMove) bool {
	b := s.bridge
	// A cluster that has left the file is not drained: it may be the new source under another name and address.
	_, defined := b.config.Clusters[m.drain.From.Cluster.Name]
	r := b.links[m.drain.ID]
	return !defined || len(b.sources[m.drain.Name]) == 0 || b.hasLink(m.drain.Name, m.drain.From.Endpoint) || r != nil && r.snapshot().Drained()
}
