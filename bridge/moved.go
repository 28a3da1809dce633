package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// drainedPoll is how often a link's former source is checked for having been delivered.
const drainedPoll = 2 * time.Second

// leftBehind returns a draining link for each buffer whose link now has its source in another vhost.
// It runs beside the moved link, which must not wait for a cluster that may have failed for good.
func (s *supervisor) leftBehind(cfg *config.Config, links []config.Link) []config.Link {
	for _, r := range s.links {
		was := r.link
		moved := func(is config.Link) bool {
			return is.Name == was.Name && !is.From.Beside(was.From.Endpoint) && is.To.Is(was.To.Endpoint)
		}
		if was.From.Kind == config.Exchange && was.From.Declare != config.DeclareNothing &&
			s.history.wasRemoved(was) && slices.ContainsFunc(links, moved) {
			was.ID, was.RenamedFrom, was.Draining = fmt.Sprintf("%s@%s:%s-draining", was.Name, was.From.Cluster.Name, was.From.VHost), "", true
			if !slices.ContainsFunc(s.draining, func(l config.Link) bool { return l.ID == was.ID }) {
				s.draining = append(s.draining, was)
			}
		}
	}
	s.draining = slices.DeleteFunc(s.draining, func(l config.Link) bool {
		// A cluster that has left the file may be the new source under another name and address.
		_, defined := cfg.Clusters[l.From.Cluster.Name]
		named := func(is config.Link) bool { return is.Name == l.Name }
		returned := func(is config.Link) bool { return named(is) && is.From.Beside(l.From.Endpoint) }
		r := s.links[l.ID]
		return !defined || !slices.ContainsFunc(links, named) || slices.ContainsFunc(links, returned) || r != nil && r.snapshot().Drained()
	})
	return s.draining
}
