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
