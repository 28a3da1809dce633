package bridge

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/transport/relay"
)

// supervisor is the state of Run: it starts and stops everything that a configuration asks for.
// Its methods run under the bridge's lock, which reconcile takes.
type supervisor struct {
	bridge *Bridge
	group  sync.WaitGroup

	applied         *config.Config
	renames         renameTracker
	moves           []*sourceMove
	relayCluster    config.Cluster // whose relay is running
	relayTask       task
	credentials     map[string]*credentialCheck // by cluster; only credentialsTask touches it
	credentialsTask task
	replicaQueue    replicaQueue // that balanceTask consumes
	balanceTask     task
	removed         map[string]task // of removed links that may still be stopping, by ID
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

func (t task) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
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
	b := s.bridge
	b.mu.Lock()
	defer b.mu.Unlock()
	cfg := b.config
	if cfg != s.applied {
		s.applied = cfg
		if b.allMembersListed() { // until then, a member may yet continue a removed link
			s.renames.forgetRemoved()
		}
		b.names.Define(plan.Topology(cfg))
		s.reconcileRelay(ctx, cfg.Clusters[cfg.Site])
		s.reconcileBalance(ctx, cfg)
		s.reconcileReports(ctx, cfg)
		s.credentialsTask = s.replace(ctx, s.credentialsTask, func(ctx context.Context) { b.watchCredentials(ctx, cfg, s.credentials) })
	}
	wanted := s.reconcileMemberSets(ctx, cfg.Runs())
	// Links of other sites count too, since an edit can rename a link and move it here at once.
	elsewhere := slices.DeleteFunc(slices.Clone(cfg.Links), func(l config.Link) bool { return cfg.Site == "" || l.Site() == cfg.Site })
	links := s.renames.track(slices.Concat(wanted, elsewhere))
	b.sources = map[string][]config.Endpoint{}
	for _, t := range links {
		b.sources[t.link.Name] = append(b.sources[t.link.Name], t.link.ControlEnd())
	}
	s.noteSourceMoves(links)
	s.reconcileLinks(ctx, slices.Concat(links[:len(wanted)], s.drainLinks()))
}

// reconcileLinks starts, restarts and stops links until those that run are those wanted. An unchanged link is left alone.
func (s *supervisor) reconcileLinks(ctx context.Context, wanted []trackedLink) {
	b := s.bridge
	b.memory.planFor(wanted)
	previous := b.links
	maps.DeleteFunc(s.removed, func(_ string, t task) bool { return t.ended() })
	b.links = make(map[string]*linkRunner, len(wanted))
	for _, t := range wanted {
		link := t.link
		if b.links[link.ID] != nil {
			continue // a pattern has made a name that the file uses too; the file's links come first
		}
		r := previous[link.ID]
		delete(previous, link.ID)
		switch {
		case r == nil:
			r = b.newLinkRunner(link)
			r.task = s.removed[link.ID] // a link that is added again waits for its own drain
		case r.updateInPlace(t):
			b.links[link.ID] = r
			continue
		default:
			b.log.Info("restarting a changed link", "link", link.ID)
		}
		if at := vhostOf(link.ControlEnd()); b.orphans[at] == nil {
			b.orphans[at] = []foundOrphan{} // from now on this vhost is searched for orphans
		}
		b.links[link.ID] = r
		r.task = s.replace(ctx, r.task, r.prepare(t, b))
	}
	for id, r := range previous {
		b.log.Info("stopping a removed link; its queues stay until another link takes them over or they are pruned", "link", id)
		r.task.stop()
		s.removed[id] = r.task
		b.metrics.confirms.DeleteLabelValues(id)
	}
}

// relayRetry is for a port that is taken or a certificate that cannot be read. Neither stops the links.
const relayRetry = 5 * time.Second

// reconcileRelay restarts the site's relay if its settings have changed.
func (s *supervisor) reconcileRelay(ctx context.Context, cluster config.Cluster) {
	if cluster = relay.Uses(cluster); reflect.DeepEqual(cluster, s.relayCluster) {
		return
	}
	b := s.bridge
	s.relayCluster = cluster
	s.relayTask = s.replace(ctx, s.relayTask, func(ctx context.Context) {
		defer b.relayConcern.Store(nil)
		for reported := ""; cluster.Relay.Listen != ""; {
			// Run fails at once or not at all, so a relay that has run for a second is serving.
			serving := time.AfterFunc(time.Second, func() { b.relayConcern.Store(nil) })
			err := b.relay.Run(ctx, cluster)
			if serving.Stop(); err != nil {
				b.relayConcern.Store(&health.Concern{Cause: health.Relay, Reason: "other sites cannot get through: " + err.Error(), Remedy: fault.Remedy(err)})
			}
			if err != nil && err.Error() != reported {
				reported = err.Error()
				b.log.Error("the relay cannot start, and keeps trying", "error", err, "remedy", fault.Remedy(err))
			}
			if !backoff.Sleep(ctx, relayRetry) {
				return
			}
		}
	})
}
