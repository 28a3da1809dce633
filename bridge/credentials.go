package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const (
	credentialPoll = time.Second
	trialRetry     = 5 * time.Second
)

// trial is what is known of one cluster's secret and certificate files. Open connections do not
// notice a bad rotation, so a changed file is tried at once on a connection of its own.
type trial struct {
	files   [sha256.Size]byte
	due     time.Time // of the next trial; zero if none is needed
	failing bool
}

// watchCredentials follows the files of every cluster that the site dials, until ctx ends. What it
// knows is kept in trials, so that a reload does not hide a failure.
func (b *Bridge) watchCredentials(ctx context.Context, cfg *config.Config, trials map[string]*trial) {
	vhosts := map[string]string{} // of each cluster, one that a link uses
	for _, link := range cfg.Runs() {
		vhosts[link.From.Cluster.Name], vhosts[link.To.Cluster.Name] = link.From.VHost, link.To.VHost
	}
	maps.DeleteFunc(trials, func(name string, _ *trial) bool {
		_, dialled := vhosts[name]
		if !dialled {
			b.concerns.setCredentials(name, nil)
			b.metrics.credentials.DeleteLabelValues(name)
		}
		return !dialled
	})
	b.metrics.expiry.Reset()

	var group sync.WaitGroup
	defer group.Wait()
	for name, cluster := range cfg.Clusters {
		vhost, dialled := vhosts[name]
		if !dialled && cluster.Relay.Listen == "" {
			continue
		}
		if dialled && trials[name] == nil {
			trials[name] = &trial{files: fingerprint(cluster)}
			b.metrics.credentials.WithLabelValues(name).Set(1)
		}
		t := trials[name]
		group.Go(func() {
			for running := true; running; running = backoff.Sleep(ctx, credentialPoll) {
				b.exportExpiry(cluster)
				if dialled {
					b.tryCredentials(ctx, cfg.Site, cluster, vhost, t)
				}
			}
		})
	}
}

func (b *Bridge) tryCredentials(ctx context.Context, site string, cluster config.Cluster, vhost string, t *trial) {
	if files := fingerprint(cluster); files != t.files {
		t.files, t.due = files, time.Now()
	}
	if t.due.IsZero() || time.Now().Before(t.due) {
		return
	}
	conn, err := b.network(site).Connector(cluster, vhost, "", "trial").Connect(ctx)
	t.due = time.Now().Add(trialRetry)
	switch {
	case err == nil:
		conn.Close()
		t.due, t.failing = time.Time{}, false
		b.concerns.setCredentials(cluster.Name, nil)
		b.log.Info("changed credentials work", "cluster", cluster.Name)
	case ctx.Err() != nil || isAway(err) || t.failing:
	default:
		t.failing = true
		b.concerns.setCredentials(cluster.Name, &health.Concern{
			Cause:  health.Credentials,
			Reason: fmt.Sprintf("the changed credentials for %s do not work, so the next reconnect will fail: %v", cluster.Name, err),
			Remedy: "Restore the file, or finish the change at the broker. Do not restart the sidecar before that.",
		})
		b.log.Error("changed credentials do not work: the next reconnect will fail",
			"cluster", cluster.Name, "error", err, "remedy", fault.Remedy(err))
	}
	b.metrics.credentials.WithLabelValues(cluster.Name).Set(oneIf(!t.failing))
}

// isAway reports whether a dial failed before it could tell anything about credentials.
func isAway(err error) bool {
	failure, ok := errors.AsType[*dial.Error](err)
	if !ok {
		return false
	}
	cause := failure.Cause
	return cause == dial.Refused || cause == dial.Timeout || cause == dial.UnknownHost || cause == dial.Unreachable
}

func fingerprint(cluster config.Cluster) (sum [sha256.Size]byte) {
	login, own, relay := cluster.AMQP.Login, cluster.AMQP.TLS, cluster.Relay.TLS
	for _, path := range []string{
		login.UsernameFile, login.PasswordFile, login.TokenFile,
		own.CAFile, own.CertFile, own.KeyFile, relay.CAFile, relay.CertFile, relay.KeyFile,
	} {
		if path != "" {
			content, _ := os.ReadFile(path) // an unreadable file is a change too, and its trial says why
			sum = sha256.Sum256(append(content, sum[:]...))
		}
	}
	return sum
}

func (b *Bridge) exportExpiry(cluster config.Cluster) {
	for _, files := range []config.TLS{cluster.AMQP.TLS, cluster.Stream.TLS, cluster.Management.TLS, cluster.Relay.TLS} {
		expiries, _ := dial.Expiry(files) // a file that cannot be read fails its trial
		for file, at := range expiries {
			if gauge, err := b.metrics.expiry.GetMetricWith(prometheus.Labels{"cluster": cluster.Name, "file": file}); err == nil {
				gauge.Set(float64(at.Unix()))
			}
		}
	}
}
