package bridge

import (
	"slices"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

// siteConcerns are those that no one link finds. The zero value has none.
type siteConcerns struct {
	mu          sync.Mutex
	credentials map[string]health.Concern // by cluster
	relay       *health.Concern
}

// setCredentials takes nil for credentials that work.
func (s *siteConcerns) setCredentials(cluster string, concern *health.Concern) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.credentials == nil {
		s.credentials = map[string]health.Concern{}
	}
	if delete(s.credentials, cluster); concern != nil {
		s.credentials[cluster] = *concern
	}
}

// setRelay takes nil for a relay that serves, or is not wanted.
func (s *siteConcerns) setRelay(concern *health.Concern) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relay = concern
}

// of returns those that a link shows. The links that need the relay run elsewhere, so all that run here show it.
func (s *siteConcerns) of(link config.Link) (concerns []health.Concern) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cluster := range slices.Compact([]string{link.From.Cluster.Name, link.To.Cluster.Name}) {
		if concern, ok := s.credentials[cluster]; ok {
			concerns = append(concerns, concern)
		}
	}
	if s.relay != nil {
		concerns = append(concerns, *s.relay)
	}
	return concerns
}
