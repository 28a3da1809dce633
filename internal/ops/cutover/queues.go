package cutover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// maxConnections hide the round trips of asking thousands of quorum queues across a WAN.
	maxConnections      = 8
	queuesPerConnection = 100
)

// answering are the states of a queue whose totals can be believed.
var answering = []string{"running", "idle", "flow", "live"}

// content says what a queue holds, and for a buffer or a parked queue whose it is. A name that is not
// known to be one of wanbridge's own records counts as an application's queue.
func content(q management.Queue) (kind Kind, link string, isData bool) {
	rest, ours := strings.CutPrefix(q.Name, control.Prefix)
	link, _, _ = strings.Cut(rest, ".")
	name := q.Name
	if interim, is := strings.CutPrefix(name, control.BufferQueue(control.InterimName(link))); is {
		name = control.BufferQueue(link) + interim
	}
	switch own, known := control.ParseQueueName(name); {
	case q.Type == amqp091.StreamQueue:
		return Stream, "", true
	case known && name == control.BufferQueue(link):
		return Buffer, link, true
	case known:
		return Parked, link, own.Content == control.Messages
	case ours && (q.Exclusive || strings.HasPrefix(rest, "@") || name == control.WitnessQueue(link) || name == control.NoteQueue(link)):
		return "", "", false
	}
	return Queue, "", true
}

// checkQueues reports whether the vhost could be read.
func (s *survey) checkQueues(ctx context.Context, at config.Endpoint) bool {
	// The totals leave out a queue that does not answer, so the list comes from the broker's metadata.
	declared, err := s.api.DeclaredQueues(ctx, at.VHost)
	if s.unseen(at.VHost, err) {
		return false
	}
	listed, err := s.api.QueueTotals(ctx, at.VHost)
	if s.unseen(at.VHost, err) {
		return false
	}
	totals := map[string]management.QueueTotals{}
	for _, t := range listed {
		totals[t.Name] = t
	}
	if s.earlier != nil {
		s.unseen(at.VHost, s.confirmDepths(ctx, at, declared, totals))
	}
	links := s.linksFrom(ctx, at, declared)
	for _, q := range declared {
		kind, link, isData := content(q)
		switch t := totals[q.Name]; {
		case !isData:
		case kind == Stream:
			s.checkStream(ctx, at.VHost, q.Name, links.streams[q.Name])
		case t.Messages == nil || !slices.Contains(answering, t.State):
			s.unseen(at.VHost, fault.With(fmt.Errorf("queue %q does not say what it holds; its state is %s", q.Name, cmp.Or(t.State, "unknown")),
				"Start the nodes that the queue is on, and check again."))
		case max(*t.Messages, t.Ready+t.Unacked) > 0:
			f := Finding{Kind: kind, VHost: at.VHost, Name: q.Name, Messages: int64(max(*t.Messages, t.Ready+t.Unacked)), Unacked: int64(t.Unacked)}
			f.Text = fmt.Sprintf("queue %q holds %s", q.Name, count(f.Messages, "message"))
			if f.Unacked > 0 {
				f.Text += fmt.Sprintf(" (%d unacked)", f.Unacked)
			}
			fate, remedy := links.fate(ctx, q, kind, link)
			f.Text, f.Remedy = f.Text+"; "+fate, remedy
			s.add(f)
		}
	}
	if len(s.findings) == 0 {
		s.checkPublishing(ctx, at.VHost, declared)
	}
	return true
}

// confirmDepths asks over AMQP as well, which is current and shows that the file's two addresses lead to one cluster. It asks only
// quorum queues. A classic queue's totals are current already, and a look would restart its expiry.
func (s *survey) confirmDepths(ctx context.Context, at config.Endpoint, declared []management.Queue, totals map[string]management.QueueTotals) error {
	if len(declared) == 0 && s.user.May(management.Administrator) {
		return nil // who is shown every vhost, and may have no permission to enter this one
	}
	quorum := slices.DeleteFunc(slices.Clone(declared), func(q management.Queue) bool {
		_, _, isData := content(q)
		return !isData || q.Type != amqp091.QuorumQueue
	})
	ready, connections := make([]int, len(quorum)), min(maxConnections, 1+len(quorum)/queuesPerConnection)
	var group errgroup.Group
	for first := range connections {
		group.Go(func() error {
			conn, err := s.network.Connector(at.Cluster, at.VHost, "", "cutover").Connect(ctx)
			if err != nil {
				return err
			}
			defer conn.Close()
			if conn.Name() != s.overview.Name {
				return fault.With(fmt.Errorf("the uri of %s leads to the cluster %q, and its management to %q", at.Cluster.Name, conn.Name(), s.overview.Name),
					"Correct one of the two in the file.")
			}
			for i := first; i < len(quorum); i += connections {
				// From RabbitMQ 4.2.6 a look takes a permission. Without it the totals stand, which are from after the first survey.
				state, err := conn.Queue(ctx, quorum[i].Name)
				if ready[i] = state.Messages; err != nil && !amqp091.IsAccessRefused(err) {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	for i, q := range quorum {
		t := totals[q.Name]
		t.Ready = max(t.Ready, ready[i])
		totals[q.Name] = t
	}
	return err
}

// checkPublishing finds the publishers that connect only for a moment, or use HTTP, and whose messages a link has taken already.
func (s *survey) checkPublishing(ctx context.Context, vhost string, declared []management.Queue) {
	published, err := s.api.Published(ctx, vhost)
	if s.unseen(vhost, err) {
		return
	}
	for _, q := range declared {
		id := queueID{vhost, q.Name}
		if _, _, isData := content(q); !isData {
			continue
		}
		if s.published[id] = published[q.Name]; s.earlier != nil && s.published[id] > s.earlier.published[id] {
			s.add(Finding{
				Kind: Application, VHost: vhost, Name: q.Name, Text: fmt.Sprintf("something has published to %q in the last seconds", q.Name),
				Remedy: "Check again. If this stays, look for a publisher that connects only briefly, or that uses HTTP.",
			})
		}
	}
}

// checkExchanges reports the one type of exchange that stores messages.
func (s *survey) checkExchanges(ctx context.Context, at config.Endpoint) {
	exchanges, err := s.api.Exchanges(ctx, at.VHost)
	s.unseen(at.VHost, err)
	for _, x := range exchanges {
		if x.Type == "x-delayed-message" {
			s.unseen(at.VHost, fault.With(fmt.Errorf("exchange %q may hold delayed messages, which are in no queue", x.Name),
				"Once its publishers have moved, wait for the longest delay that they use, and then delete the exchange."))
		}
	}
}
