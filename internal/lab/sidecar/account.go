package sidecar

import (
	"encoding/json"
	"strings"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// readStatus decodes /api/links, and fails the T unless every link accounts for each message that it has taken.
// So every test that waits for a status also checks the account, in whatever state it has put the link.
func (s *Sidecar) readStatus(body string) (status bridge.Status) {
	s.t.Helper()
	lab.Must(s.t, json.Unmarshal([]byte(body), &status))
	if !strings.Contains(body, `"taken_messages"`) {
		return status // the release keeps no account
	}
	for _, l := range status.Links {
		accounted := l.ForwardedMessages + l.ReturnedMessages + int64(l.InflightMessages)
		for _, byReason := range []map[string]int64{l.DroppedMessages, l.ParkedMessages} {
			for _, n := range byReason {
				accounted += n
			}
		}
		if accounted != l.TakenMessages {
			s.t.Fatalf("link %s has taken %d messages, and accounts for %d: %+v", l.Name, l.TakenMessages, accounted, l)
		}
	}
	return status
}

// CheckAccounts fails the T unless the counts of every link add up, in the status and within one scrape.
func (s *Sidecar) CheckAccounts() {
	s.t.Helper()
	s.Status()
	families, balances := s.scrape(), map[string]float64{}
	for name, sign := range map[string]float64{
		"taken_messages_total": -1, "forwarded_messages_total": 1, "dropped_messages_total": 1,
		"parked_messages_total": 1, "returned_messages_total": 1, "inflight_messages": 1,
	} {
		for _, m := range families["wanbridge_"+name].GetMetric() {
			link := m.GetLabel()[0].GetValue() // labels are sorted, and `link` comes before `reason`
			balances[link] += sign * (m.GetCounter().GetValue() + m.GetGauge().GetValue())
		}
	}
	for link, balance := range balances {
		if balance != 0 && families["wanbridge_taken_messages_total"] != nil {
			s.t.Fatalf("the metrics of link %s account for %+v messages more than it has taken", link, balance)
		}
	}
}
