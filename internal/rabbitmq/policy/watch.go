package policy

import (
	"context"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	pollPeriod = 2 * time.Second
	// A list of queues can be long. It is read for their types, which hardly change, and for the operator
	// policies where those cannot be listed.
	typesPeriod, hiddenPeriod = time.Minute, 10 * time.Second
	linkQueuePrefix           = "wanbridge."
)

// Reading is the result of a look at a vhost's policies.
type Reading struct {
	Set *Set  // as last read; nil if it never was
	Err error // why it is out of date
	// Hidden is why the operator policies cannot be listed. Set then has those that existing queues show.
	Hidden error
	// Outdated is closed once a Watcher has a reading with another Set.
	Outdated <-chan struct{}
}

// Read looks at a vhost's policies once.
func Read(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) Reading {
	r := reader{api: management.New(dialer, at.Cluster), vhost: at.VHost}
	defer r.api.Close()
	return r.read(ctx)
}

// reader returns the same Set for as long as nothing changes.
type reader struct {
	api   *management.Client
	vhost string

	set                *Set
	ordinary, operator []management.Policy
	inferred           []management.Policy // operator policies as existing queues show them, where they cannot be listed
	types              map[string]string
	listedAt           time.Time
}

func (r *reader) read(ctx context.Context) Reading {
	ordinary, err := r.api.Policies(ctx, r.vhost)
	if err != nil {
		return Reading{Set: r.set, Err: err}
	}
	operator, hidden := r.api.OperatorPolicies(ctx, r.vhost)
	if hidden != nil {
		operator = r.operator // one failure must not clear a threat
	}
	changed := r.set == nil || !reflect.DeepEqual(ordinary, r.ordinary) || !reflect.DeepEqual(operator, r.operator)
	r.ordinary, r.operator = ordinary, operator
	switch age := time.Since(r.listedAt); {
	case hidden != nil && (changed || age > hiddenPeriod):
		changed = r.listQueues(ctx, r.api.Queues) || changed
	case hidden == nil && (r.inferred != nil || len(ordinary)+len(operator) > 0 && (changed || age > typesPeriod)):
		changed = r.listQueues(ctx, r.api.DeclaredQueues) || changed
	}
	if hidden == nil {
		changed, r.inferred = changed || r.inferred != nil, nil
	}
	if changed {
		r.set = NewSet(ordinary, slices.Concat(operator, r.inferred), r.types)
	}
	return Reading{Set: r.set, Hidden: hidden}
}

// listQueues notes the types and operator policies of wanbridge's queues, and reports whether that has changed.
func (r *reader) listQueues(ctx context.Context, queues func(context.Context, string) ([]management.Queue, error)) (changed bool) {
	listed, err := queues(ctx, r.vhost)
	if r.listedAt = time.Now(); err != nil {
		return false
	}
	types, inferred := map[string]string{}, []management.Policy(nil)
	for _, q := range listed {
		if !strings.HasPrefix(q.Name, linkQueuePrefix) {
			continue
		}
		if types[q.Name] = q.Type; q.OperatorPolicy != "" {
			// The pattern does not spell the whole prefix, or isOwnPolicy would take its limits for intended.
			inferred = append(inferred, management.Policy{
				Name: q.OperatorPolicy, Pattern: "^." + regexp.QuoteMeta(q.Name[1:]) + "$", Definition: r.operatorSettings(q),
			})
		}
	}
	changed = !maps.Equal(types, r.types) || !reflect.DeepEqual(inferred, r.inferred)
	r.types, r.inferred = types, inferred
	return changed
}

// operatorSettings returns the settings of a queue that its ordinary policy does not explain.
func (r *reader) operatorSettings(q management.Queue) management.Table {
	settings := maps.Clone(q.EffectivePolicy)
	for _, p := range r.ordinary {
		if p.Name == q.Policy {
			maps.DeleteFunc(settings, func(key string, value any) bool { return reflect.DeepEqual(p.Definition[key], value) })
		}
	}
	return settings
}

// Watcher keeps reading a vhost's policies. All the links in a vhost share one, so they cost the broker what one does.
type Watcher struct {
	dialer *dial.Dialer
	at     config.Endpoint
	users  int // under the lock of watchers
	stop   context.CancelFunc
	done   chan struct{}

	first  chan struct{} // closed once there is a reading
	latest atomic.Pointer[Reading]
}

var watchers struct {
	sync.Mutex
	running []*Watcher
}

// Watch returns the watcher of an endpoint's vhost, which runs until each of its users has closed it.
func Watch(dialer *dial.Dialer, at config.Endpoint) *Watcher {
	watchers.Lock()
	defer watchers.Unlock()
	for _, w := range watchers.running {
		if w.dialer == dialer && w.at.VHost == at.VHost && reflect.DeepEqual(w.at.Cluster, at.Cluster) {
			w.users++
			return w
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &Watcher{dialer: dialer, at: at, users: 1, stop: stop, done: make(chan struct{}), first: make(chan struct{})}
	watchers.running = append(watchers.running, w)
	go w.run(ctx)
	return w
}

func (w *Watcher) run(ctx context.Context) {
	defer close(w.done)
	r, outdated := reader{vhost: w.at.VHost}, make(chan struct{})
	management.New(w.dialer, w.at.Cluster).Poll(ctx, pollPeriod, func(round management.Round) {
		r.api = round.Client
		before := r.set
		reading := r.read(ctx)
		if reading.Set != before {
			defer close(outdated)
			outdated = make(chan struct{})
		}
		if reading.Outdated = outdated; w.latest.Swap(&reading) == nil {
			close(w.first)
		}
	})
}

// Latest returns the last reading. It waits for the first until ctx ends.
func (w *Watcher) Latest(ctx context.Context) Reading {
	select {
	case <-w.first:
	case <-ctx.Done():
	}
	if reading := w.latest.Load(); reading != nil {
		return *reading
	}
	return Reading{}
}

// Close ends one use of the watcher.
func (w *Watcher) Close() {
	watchers.Lock()
	w.users--
	last := w.users == 0
	watchers.running = slices.DeleteFunc(watchers.running, func(other *Watcher) bool { return other.users == 0 })
	watchers.Unlock()
	if last {
		w.stop()
		<-w.done
	}
}
