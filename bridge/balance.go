package bridge

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/balance"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	countPeriod    = time.Second
	handOverPeriod = 200 * time.Millisecond // between counts while a hand-over is under way
	// joinDelay keeps a replica out of the count until its links stand by, and one that crashes at once for good.
	// It also lets the others see that a restarted replica has been away.
	joinDelay = 3 * time.Second
	// rejoinDelay follows a lost connection, and refusedDelay a broker's refusal, which is an error in its log.
	rejoinDelay  = 5 * time.Second
	refusedDelay = 5 * time.Minute
)

// replicaQueue is the queue by which a replica counts the others. It is zero if there is nothing to share.
type replicaQueue struct {
	site, vhost, name string
	cluster           config.Cluster
}

// reconcileBalance joins the replicas that have the configuration's links, and leaves those that had the former.
func (s *supervisor) reconcileBalance(ctx context.Context, cfg *config.Config) {
	b := s.bridge
	var queue replicaQueue
	group, shares := plan.Replicas(cfg.Site, cfg.Runs())
	if shares {
		queue = replicaQueue{cfg.Site, group.At().VHost, group.Queue, group.At().Cluster}
	}
	switch {
	case b.noBalance:
		b.reluctant.Store(shares) // what other replicas hand over is meant for each other
	case !reflect.DeepEqual(queue, s.replicaQueue):
		s.replicaQueue = queue
		s.balanceTask = s.replace(ctx, s.balanceTask, func(ctx context.Context) {
			if shares {
				b.shareLinks(ctx, queue)
			}
		})
	}
}

// shareLinks keeps this replica in the count, and its links within its share, until ctx ends.
func (b *Bridge) shareLinks(ctx context.Context, queue replicaQueue) {
	connector := b.network(queue.site).Connector(queue.cluster, queue.vhost, "", "replicas")
	for delay, told := joinDelay, false; backoff.Sleep(ctx, delay); {
		delay = rejoinDelay
		conn, err := connector.Connect(ctx)
		if err != nil {
			continue // the links report a broker that is unreachable
		}
		replicas, err := control.JoinReplicas(ctx, conn, queue.name)
		if err == nil {
			told = false
			b.balanceLinks(ctx, replicas)
		}
		if conn.Close(); amqp091.Code(err) == 0 || ctx.Err() != nil {
			continue
		}
		remedy := "Check that the queue's node is up, and that the vhost has room for one more queue."
		if delay = control.MissingQueuePeriod; amqp091.IsAccessRefused(err) {
			delay, remedy = refusedDelay, "Apply the permissions that `wanbridge setup` prints, or run with --no-balance."
		}
		if !told {
			told = true
			b.log.Warn("the replicas cannot count each other, so they do not share the links; failover works as usual",
				"cluster", queue.cluster.Name, "vhost", queue.vhost, "error", err, "remedy", remedy)
		}
	}
}

// balanceLinks hands links over for as long as the replicas can be counted.
func (b *Bridge) balanceLinks(ctx context.Context, replicas *control.Replicas) {
	defer b.reluctant.Store(false)
	defer b.metrics.replicas.Set(0)
	var balancer balance.Balancer
	for period := time.Duration(0); backoff.Sleep(ctx, period); {
		count, err := replicas.Count(ctx)
		if err != nil {
			return
		}
		b.metrics.replicas.Set(float64(count))
		b.stepBalance(&balancer, count)
		b.reluctant.Store(balancer.Reluctant())
		if period = countPeriod; balancer.Busy() {
			period = handOverPeriod
		}
	}
}

func (b *Bridge) stepBalance(balancer *balance.Balancer, replicas int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var links []balance.Link
	for id, r := range b.links {
		if replicas > 1 && plan.Shared(r.link) {
			links = append(links, balance.Link{ID: id, Route: r.link.From.Cluster.Name + " " + r.link.To.Cluster.Name, Standing: r.standing()})
		}
	}
	slices.SortFunc(links, func(x, y balance.Link) int { return cmp.Compare(x.ID, y.ID) })
	for _, id := range balancer.Step(time.Now(), replicas, links) {
		b.log.Info("handing a link over to another replica", "link", id, "replicas", replicas)
		b.links[id].running.Load().HandOver()
	}
}

// standing is the engine's, except that a link stays where it is while it restarts or takes over from a former name.
func (r *linkRunner) standing() balance.Standing {
	link := r.running.Load()
	if link == nil {
		return balance.Elsewhere
	}
	standing := link.Standing()
	if (standing == balance.Movable || standing == balance.Stranded) && (link != r.next || r.takeover.Busy()) {
		return balance.Fixed
	}
	return standing
}
