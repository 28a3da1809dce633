package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/limit"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

const (
	credentialPoll  = time.Second
	credentialRetry = 5 * time.Second
)

// credentialCheck is what is known of one cluster's secret and certificate files. Open connections do not
// notice a bad rotation, so a changed file is tried at once, on a trial connection.
type credentialCheck struct {
	files   [sha256.Size]byte // a hash of their contents
	due     time.Time         // of the next trial; zero if none is needed
	failing bool
}

// watchCredentials follows the files of every cluster that the site dials, until ctx ends. What it
// knows is kept in checks, so that a reload does not hide a failure.
func (b *Bridge) watchCredentials(ctx context.Context, cfg *config.Config, checks map[string]*credentialCheck) {
	vhosts := map[string]string{} // of each cluster, one that a link uses
	for _, link := range cfg.Runs() {
		vhosts[link.From.Cluster.Name], vhosts[link.To.Cluster.Name] = link.From.VHost, link.To.VHost
	}
	maps.DeleteFunc(checks, func(name string, _ *credentialCheck) bool {
		_, dialled := vhosts[name]
		if !dialled {
			b.setCredentialConcern(name, nil)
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
		if dialled && checks[name] == nil {
			checks[name] = &credentialCheck{files: hashCredentialFiles(cluster)}
			b.metrics.credentials.WithLabelValues(name).Set(1)
		}
		check := checks[name]
		group.Go(func() {
			for running := true; running; running = backoff.Sleep(ctx, credentialPoll) {
				b.exportCertificateExpiry(cluster)
				if dialled {
					b.tryCredentials(ctx, cfg.Site, cluster, vhost, check)
				}
			}
		})
	}
}

func (b *Bridge) tryCredentials(ctx context.Context, site string, cluster config.Cluster, vhost string, check *credentialCheck) {
	if files := hashCredentialFiles(cluster); files != check.files {
		check.files, check.due = files, time.Now()
	}
	if check.due.IsZero() || time.Now().Before(check.due) {
		return
	}
	err := plan.TryLogin(ctx, b.network(site), cluster, vhost, "trial")
	check.due = time.Now().Add(credentialRetry)
	switch {
	case err == nil:
		check.due, check.failing = time.Time{}, false
		b.setCredentialConcern(cluster.Name, nil)
		b.log.Info("changed credentials work", "cluster", cluster.Name)
	case ctx.Err() != nil || isUnreachable(err) || check.failing:
	default:
		check.failing = true
		b.setCredentialConcern(cluster.Name, &health.Concern{
			Cause:  health.Credentials,
			Reason: fmt.Sprintf("the changed credentials for %s do not work, so the next reconnect will fail: %v", cluster.Name, err),
			Remedy: "Restore the file, or finish the change at the broker. Do not restart the sidecar before that.",
		})
		b.log.Error("changed credentials do not work: the next reconnect will fail",
			"cluster", cluster.Name, "error", err, "remedy", fault.Remedy(err))
	}
	b.metrics.credentials.WithLabelValues(cluster.Name).Set(oneIf(!check.failing))
}

// setCredentialConcern takes nil for credentials that work.
func (b *Bridge) setCredentialConcern(cluster string, concern *health.Concern) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.badCredentials, cluster); concern != nil {
		b.badCredentials[cluster] = *concern
	}
}

// isUnreachable reports whether a dial failed before it could tell anything about credentials.
func isUnreachable(err error) bool {
	failure, ok := errors.AsType[*dial.Error](err)
	return ok && slices.Contains([]dial.Cause{dial.Refused, dial.Timeout, dial.UnknownHost, dial.Unreachable}, failure.Cause)
}

func hashCredentialFiles(cluster config.Cluster) (sum [sha256.Size]byte) {
	login, own, relay := cluster.AMQP.Login, cluster.AMQP.TLS, cluster.Relay.TLS
	for _, path := range []string{
		login.UsernameFile, login.PasswordFile, login.TokenFile,
		own.CAFile, own.CertFile, own.KeyFile, relay.CAFile, relay.CertFile, relay.KeyFile,
		cluster.Proxy.Login.UsernameFile, cluster.Proxy.Login.PasswordFile,
	} {
		if path != "" {
			content, _ := limit.ReadFile(path, limit.CredentialFile) // an unreadable file is a change too, and its trial says why
			sum = sha256.Sum256(append(content, sum[:]...))
		}
	}
	return sum
}

func (b *Bridge) exportCertificateExpiry(cluster config.Cluster) {
	for _, files := range []config.TLS{cluster.AMQP.TLS, cluster.Stream.TLS, cluster.Management.TLS, cluster.Relay.TLS, cluster.Proxy.TLS} {
		expiries, _ := dial.Expiry(files) // a file that cannot be read fails its trial
		for file, at := range expiries {
			if gauge, err := b.metrics.expiry.GetMetricWith(prometheus.Labels{"cluster": cluster.Name, "file": file}); err == nil {
				gauge.Set(float64(at.Unix()))
			}
		}
	}
}
