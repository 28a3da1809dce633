// Package bridge runs links: it keeps the set that is running equal to the set that is configured,
// and reports on them.
package bridge

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine/inspect"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/eventexchange"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/transport/relay"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Options are what a bridge reports to, and how it runs. Each may be left out.
type Options struct {
	Log        *slog.Logger
	Registerer prometheus.Registerer
	// AuditLog gets a line of JSON for each message that is dropped or parked, and with `audit: all` for each that
	// is forwarded. One goroutine writes to it, and no link waits for it.
	AuditLog io.Writer
	// NoBalance keeps the bridge from sharing links with its replicas. It then takes only links that no
	// other replica wants, and hands none over.
	NoBalance bool
	// MaxMemory is the resident size, in bytes, that the bridge plans to stay within. 0 means 512 MiB, or less under a
	// cgroup limit or GOMEMLIMIT; a link that sets MaxInflightBytes then has that much to itself.
	MaxMemory int64
	// Heap is told what memory limit Go's runtime should have, each time that changes.
	Heap HeapLimiter
}

// HeapLimiter sets the memory limit of Go's runtime. A program that does little but run a bridge calls debug.SetMemoryLimit.
type HeapLimiter interface{ LimitHeap(bytes int64) }

// Bridge supervises a site's links and its relay. Its methods may be called from any goroutine.
type Bridge struct {
	log          *slog.Logger
	metrics      *metrics
	audit        *auditLog
	memory       *memoryPlanner
	dialer       *dial.Dialer
	relay        *relay.Server
	names        *inspect.Names
	reports      *reporting
	events       *eventexchange.Hub
	changed      wake.Signal                    // tells Run to reconcile
	linksChanged wake.Signal                    // tells watchOrphans to look
	relayConcern atomic.Pointer[health.Concern] // nil while the relay serves, or is not wanted
	noBalance    bool
	reluctant    atomic.Bool // other replicas should take a free lease first

	mu             sync.Mutex
	config         *config.Config // nil until the first Apply
	configError    error
	loadedAt       time.Time
	links          map[string]*linkRunner       // by ID
	memberSets     map[string]*memberSet        // by the ID of the pattern or super stream link
	sources        map[string][]config.Endpoint // of the links of all sites, by link name
	badCredentials map[string]health.Concern    // by cluster
	orphans        map[vhost][]foundOrphan
}

// New returns a bridge with no links.
func New(opts Options) *Bridge {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	b := &Bridge{
		log:            opts.Log,
		noBalance:      opts.NoBalance,
		memory:         newMemoryPlanner(opts),
		audit:          newAuditLog(opts.AuditLog, opts.Registerer),
		dialer:         dial.New(opts.Registerer),
		names:          inspect.NewNames(opts.Log),
		reports:        newReporting(),
		events:         eventexchange.NewHub(opts.Log),
		changed:        wake.New(),
		linksChanged:   wake.New(),
		orphans:        map[vhost][]foundOrphan{},
		links:          map[string]*linkRunner{},
		memberSets:     map[string]*memberSet{},
		badCredentials: map[string]health.Concern{},
	}
	b.dialer.SessionMemory().Resize(int(b.memory.bound.Sessions()))
	b.relay = relay.NewServer(b.dialer, opts.Log, opts.Registerer)
	b.metrics = newMetrics(b, opts.Registerer)
	return b
}

// Apply makes cfg the configuration, before or during Run. Only links that differ are restarted.
//
// A configuration that was built or changed in Go gets the checks of a file, and a link's settings
// that are zero get their defaults. One that fails is logged, and reported as by Reject.
func (b *Bridge) Apply(cfg *config.Config) {
	cfg, err := validate(cfg)
	if err != nil {
		b.log.Error("the configuration was refused; what was running keeps running", "error", err)
		b.Reject(err)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.config, b.configError, b.loadedAt = cfg, nil, time.Now()
	b.changed.Send()
}

// Reject reports a configuration that could not be loaded. Everything keeps running as it is.
func (b *Bridge) Reject(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.configError = err
}

// Run runs the links until ctx ends, and returns when all have stopped cleanly.
func (b *Bridge) Run(ctx context.Context) {
	defer b.audit.start(b.log)()
	s := supervisor{bridge: b, credentials: map[string]*credentialCheck{}, removed: map[string]task{}}
	defer b.events.Wait()
	defer s.group.Wait()
	s.group.Go(func() { b.watchOrphans(ctx) })
	for {
		var poll <-chan time.Time
		if len(s.moves) > 0 {
			poll = time.After(sourceMovePoll)
		}
		select {
		case <-b.changed:
			s.reconcile(ctx)
			b.linksChanged.Send()
		case <-poll:
			s.reconcile(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bridge) network(site string) amqp091.Network {
	return amqp091.Network{Dialer: b.dialer, Site: site, Sessions: true, Observe: b.names.Observe, AtLimit: b.yield}
}

// yield frees what no link depends on, at a cluster where a link has met a limit.
func (b *Bridge) yield(cluster string) {
	b.reports.yield(cluster)
	b.events.Yield(cluster)
}

func (b *Bridge) lastLoad() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.loadedAt
}

// hasLink reports whether a link of some site has a name, and its source in an endpoint's vhost. The lock is held.
func (b *Bridge) hasLink(name string, at config.Endpoint) bool {
	return slices.ContainsFunc(b.sources[name], at.Beside)
}

// currentConfig is for callers that do not hold the lock.
func (b *Bridge) currentConfig() *config.Config {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.config
}
