// Package cutover finds out whether a cluster can be switched off with nothing lost. It changes nothing.
//
// A false yes is the worst answer, so whatever cannot be read is a finding, and a yes takes two clean surveys.
package cutover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// FigureAge is more than the age of any figure that a survey relies on. A quorum queue's totals are renewed every 5 s,
	// and statistics pass two collectors with that period each.
	FigureAge = 11 * time.Second
	// waitPeriod is the least rest that Wait gives the broker between two surveys.
	waitPeriod = 2 * time.Second
)

// Check is the question about one cluster.
type Check struct {
	file    *config.Config
	network amqp091.Network
	cluster config.Cluster
	vhost   string

	// FigureAge separates the two surveys, and bounds the wait for a new connection's name.
	FigureAge time.Duration
	// Confirming, if set, is called when a first survey has found nothing.
	Confirming func()
}

// New returns a check of one of the file's clusters: of one vhost, or of all if that is empty.
func New(file *config.Config, network amqp091.Network, cluster, vhost string) (*Check, error) {
	found, defined := file.Clusters[cluster]
	if !defined {
		return nil, fmt.Errorf("no cluster %q (defined: %.400s)", cluster, strings.Join(slices.Sorted(maps.Keys(file.Clusters)), ", "))
	}
	return &Check{file: file, network: network, cluster: found, vhost: vhost, FigureAge: FigureAge}, nil
}

// Run answers once.
func (c *Check) Run(ctx context.Context) Report {
	last := c.survey(ctx, nil)
	if len(last.findings) == 0 {
		if c.Confirming != nil {
			c.Confirming()
		}
		// Every figure of the second survey is from after the first one, when no application was connected.
		if backoff.Sleep(ctx, c.FigureAge) {
			last = c.survey(ctx, last)
		}
	}
	if ctx.Err() != nil {
		last.findings = []Finding{{Kind: Unseen, Text: "the check was interrupted", Remedy: "Run it again."}}
	}
	slices.SortStableFunc(last.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)), strings.Compare(a.Remedy, b.Remedy))
	})
	return Report{Cluster: c.cluster.Name, VHost: c.vhost, Safe: len(last.findings) == 0, Findings: append([]Finding{}, last.findings...)}
}

// Wait runs the check until it is safe or ctx ends, and shows each answer before that.
func (c *Check) Wait(ctx context.Context, show func(Report)) Report {
	for {
		began := time.Now()
		report := c.Run(ctx)
		if report.Safe || ctx.Err() != nil {
			return report
		}
		// A large cluster gets as long a rest as it took to answer.
		if show(report); !backoff.Sleep(ctx, max(waitPeriod, min(time.Since(began), c.FigureAge))) {
			return report
		}
	}
}

// survey is one look at everything.
type survey struct {
	*Check
	api      *management.Client
	earlier  *survey // the clean one that this is to confirm, if any
	findings []Finding

	overview      management.Overview
	user          management.User
	hasStatistics bool
	published     map[queueID]int64 // for the queues that hold applications' messages
}

type queueID struct{ vhost, name string }

func (c *Check) survey(ctx context.Context, earlier *survey) *survey {
	s := &survey{Check: c, api: management.New(c.network.Dialer, c.cluster), earlier: earlier, published: map[queueID]int64{}}
	defer s.api.Close()
	vhosts, reached := s.checkCluster(ctx)
	if !reached {
		return s
	}
	// What can add messages comes before the messages, so that one that leaves in between is not missed by both.
	s.checkInboundLinks()
	s.checkConnections(ctx)
	for _, vhost := range vhosts {
		at := config.Endpoint{Cluster: c.cluster, VHost: vhost}
		if s.checkQueues(ctx, at) {
			s.checkExchanges(ctx, at)
			s.checkDefinitions(ctx, at)
		}
	}
	return s
}

// covers reports whether a vhost of the cluster is to be switched off.
func (c *Check) covers(vhost string) bool { return c.vhost == "" || c.vhost == vhost }

// contains is covers for an end of a link, which may have another name for the cluster.
func (c *Check) contains(e config.Endpoint) bool {
	return c.covers(e.VHost) && e.Beside(config.Endpoint{Cluster: c.cluster, VHost: e.VHost})
}
