package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// sharedLinks are links of each kind with light traffic, which replicas share.
type sharedLinks struct {
	*streamSites
	yaml    string
	traffic map[string]lab.Traffic // by the name of the link, which is that of its destination too
}

func newSharedLinks(t *testing.T, count int) *sharedLinks {
	s := &sharedLinks{streamSites: newStreamSites(t), traffic: map[string]lab.Traffic{}}
	var links []string
	for i := range count {
		name := fmt.Sprint("l", i)
		from, traffic := "queue: "+name, lab.Traffic{Key: name, Rate: 10}
		switch i % 3 {
		case 0:
			s.eu.Queue(name, lab.Quorum)
		case 1:
			s.eu.Exchange(name, "topic")
			from, traffic.Exchange = "exchange: "+name+", bindings: ['#']", name
		case 2:
			s.eu.Queue(name, lab.Stream)
			from = "stream: " + name
		}
		s.us.Queue(name, lab.Classic)
		s.traffic[name] = traffic
		links = append(links, fmt.Sprintf("name: %s, from: {cluster: eu, %s}, to: {cluster: us, queue: %[1]s}", name, from))
	}
	s.yaml = s.file(links...)
	return s
}

// flow publishes to every link until the returned function is called, which wants all of it once and in order.
func (s *sharedLinks) flow(t *testing.T) (wantExactlyOnce func()) {
	ledgers, stops := map[string]*lab.Ledger{}, []func(){}
	for name, traffic := range s.traffic {
		ledgers[name] = lab.NewLedger()
		stops = append(stops, s.eu.Flow(ledgers[name], traffic))
	}
	return func() {
		t.Helper()
		for _, stop := range stops {
			stop()
		}
		for name, ledger := range ledgers {
			s.us.Receive(name, ledger)
			ledger.WantExactlyOnce(t)
		}
	}
}

func TestTwoReplicasShareTheLinksAndThenLeaveThemBe(t *testing.T) {
	t.Parallel()
	s := newSharedLinks(t, 6)
	// The count's queue is not the link's to shield, and must do under a catch-all policy.
	s.eu.Put("policies", "all", lab.Object{"pattern": "@replicas", "definition": lab.Object{"expires": 2000}})
	first := sidecar.Start(t, s.yaml)
	first.WaitRunning()
	wantExactlyOnce := s.flow(t)
	replicas := sidecar.Replicas{first, sidecar.Start(t, s.yaml)}

	replicas.WaitSplit(3, 3)
	first.WaitMetric(2, "wanbridge_replicas")
	lab.Throughout(t, 4*time.Second, func() error {
		if moves := first.Metric("wanbridge_handovers_total") + replicas[1].Metric("wanbridge_handovers_total"); moves != 3 {
			return fmt.Errorf("%v hand-overs, to a split of %v", moves, replicas.Split())
		}
		return nil
	})
	wantExactlyOnce()
	for _, replica := range replicas {
		for _, link := range replica.Status().Links {
			if link.Health != "ok" || link.Reconnects+link.Gaps > 0 {
				t.Errorf("a hand-over has left a mark: %+v", link)
			}
		}
	}
	if _, after, _ := strings.Cut(first.Log(), "handing a link over"); strings.Contains(after, "link is connecting") {
		t.Errorf("a link was failing during its hand-over:%s", after)
	}
}

func TestRollingRestartRepeatsAndReordersNothingAndEndsBalanced(t *testing.T) {
	t.Parallel()
	s := newSharedLinks(t, 3)
	replicas := sidecar.Replicas{sidecar.Start(t, s.yaml)}
	replicas[0].WaitRunning()
	wantExactlyOnce := s.flow(t)
	replicas = append(replicas, sidecar.Start(t, s.yaml), sidecar.Start(t, s.yaml))

	for _, replica := range replicas {
		replica.Stop()
		replica.Restart()
		lab.Eventually(t, "the restarted replica to get a link", func() bool { return sidecar.Replicas{replica}.Split()[0] > 0 })
	}
	replicas.WaitSplit(1, 1, 1)
	wantExactlyOnce()
}
