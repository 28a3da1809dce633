package bridge

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/transport/relay"
)

// supervisor is the state of Run: it starts and stops everything that a configuration asks for.
type supervisor struct {
	*Bridge
	group sync.WaitGroup

	applied  *config.Config
	history  history
	moves    []*move
	served   config.Cluster // whose relay is running
	relaying task
	checking task              // credentials
	trials   map[string]*trial // by cluster; the checking task's
}

// task is a goroutine that can be replaced. The zero value is none.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func (t task) stop() {
	if t.cancel != nil {
		t.cancel()
	}
}

// replace stops old, and runs work once it has ended.
func (s *supervisor) replace(ctx context.Context, old task, work func(ctx context.Context)) task {
	old.stop()
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	s.group.Go(func() {
		defer close(done)
		defer cancel()
		if old.done != nil {
			<-old.done
		}
		if ctx.Err() == nil {
			work(ctx)
		}
	})
	return task{cancel, done}
}

func (s *supervisor) reconcile(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg := s.config
	if cfg != s.applied {
		s.applied = cfg
		if s.allListed() {
			s.history.forgetRemoved()
		}
		s.names.Define(cfg)
		s.reconcileRelay(ctx, cfg.Clusters[cfg.Site])
		s.checking = s.replace(ctx, s.checking, func(ctx context.Context) { s.watchCredentials(ctx, cfg, s.trials) })
	}
	wanted := s.reconcileFamilies(ctx, cfg.Runs())
	// Links of other sites count too, since an edit can rename a link and move it here at once.
	elsewhere := slices.DeleteFunc(slices.Clone(cfg.Links), func(l config.Link) bool { return cfg.Site == "" || l.Site() == cfg.Site })
	links := s.history.trace(slices.Concat(wanted, elsewhere))
	s.named = map[string][]*traced{}
	for i, link := range links {
		s.named[link.Name] = append(s.named[link.Name], &links[i])
	}
	drains := s.followMoves(cfg, links)
	s.reconcileLinks(ctx, slices.Concat(links[:len(wanted)], drains))
}

// allListed reports whether every family has had its chance to take over from a removed link.
func (s *supervisor) allListed() bool {
	for _, f := range s.families {
		if !f.listed {
			return false
		}
	}
	return true
}

// reconcileLinks makes the running links those that are wanted, and leaves alone those that are.
func (s *supervisor) reconcileLinks(ctx context.Context, wanted []traced) {
	previous := s.links
	s.links = make(map[string]*runner, len(wanted))
	for _, t := range wanted {
		link := t.Link
		if s.links[link.ID] != nil {
			continue // a pattern has made a name that the file uses too; the file's links come first
		}
		r := previous[link.ID]
		delete(previous, link.ID)
		switch {
		case r == nil:
			r = s.newRunner(link)
		case r.adopt(t):
			s.links[link.ID] = r
			continue
		default:
			s.log.Info("restarting a changed link", "link", link.ID)
		}
		if at := vhostOf(link.From.Endpoint); s.orphans[at] == nil {
			s.orphans[at] = []foundOrphan{} // from now on it is searched
		}
		s.links[link.ID] = r
		r.task = s.replace(ctx, r.task, r.prepare(t, s.Bridge))
	}
	for id, r := range previous {
		s.log.Info("stopping a removed link; its queues stay until another link takes them over or they are pruned", "link", id)
		r.task.stop()
		s.metrics.confirms.DeleteLabelValues(id)
	}
}

// relayRetry is for a port that is taken or a certificate that cannot be read. Neither stops the links.
const relayRetry = 5 * time.Second

func (s *supervisor) reconcileRelay(ctx context.Context, cluster config.Cluster) {
	if cluster = relay.Uses(cluster); reflect.DeepEqual(cluster, s.served) {
		return
	}
	s.served = cluster
	s.relaying = s.replace(ctx, s.relaying, func(ctx context.Context) {
		defer s.concerns.setRelay(nil)
		for reported := ""; cluster.Relay.Listen != ""; {
			// Run fails at once or not at all.
			serving := time.AfterFunc(time.Second, func() { s.concerns.setRelay(nil) })
			err := s.relay.Run(ctx, cluster)
			if serving.Stop(); err != nil {
				s.concerns.setRelay(&health.Concern{Cause: health.Relay, Reason: "other sites cannot get through: " + err.Error(), Remedy: fault.Remedy(err)})
			}
			if err != nil && err.Error() != reported {
				reported = err.Error()
				s.log.Error("the relay cannot start, and keeps trying", "error", err, "remedy", fault.Remedy(err))
			}
			if !backoff.Sleep(ctx, relayRetry) {
				return
			}
		}
	})
}
