package stream

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/build"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// A mirror's rules are all that decides which messages it leaves out: its settings, its version and its brokers.
// It often reads again messages that its destination is past. Under the same rules it leaves out the same ones.
// Under others it may publish one that it left out before, which the destination would confirm and discard.

// rulesDigest returns 0 for rules that can change by themselves, as a filter on the time does.
func rulesDigest(link config.Link, from, to streamwire.Broker) uint64 {
	link.From.Cluster, link.To.Cluster = config.Cluster{Name: link.From.Cluster.Name}, config.Cluster{Name: link.To.Cluster.Name}
	link.Name, link.ID, link.RenamedFrom = "", "", ""
	settings, err := json.Marshal(link)
	if err != nil || strings.Contains(link.Filter, "now") {
		return 0
	}
	return digest(string(settings), build.Version(), from.Cluster, to.Cluster, string(to.Version), strconv.Itoa(to.MaxFrame))
}

// checkRules stores the rules before anything is published under them. If they have changed, it returns
// what the destination holds of the messages that the link is about to read again; otherwise nil.
func (m *Mirror) checkRules(ctx context.Context, to streamwire.Broker, f *feed, lastID uint64) (copies *copyIndex, err error) {
	rules, scan := rulesDigest(m.link, f.stored.offsets.conn.Broker, to), f.position().scan
	if same := f.setRules(rules, lastID); !same && lastID > scan {
		if copies, err = readCopyIndex(ctx, m.to, f.stored.key, scan+1, lastID, contentFingerprint(m.link)); err != nil {
			return nil, err
		}
		if copies.seenFrom > copies.first+1 {
			m.reporter.Gap(fmt.Sprintf("%s cannot show which messages of offsets %d to %d were left out while they waited to be parked",
				m.to, scan, copies.seenFrom-1), 0)
		}
	}
	f.save()
	return copies, m.from.explain(storePosition, f.stored.sync(ctx))
}

// pendingRules apply from an offset on that the scan has yet to reach. A digest of 0 means that there are none.
type pendingRules struct{ digest, from uint64 }

// setRules notes the rules under which the link goes on after a destination's last id, and reports
// whether every message from the scan on was judged under them.
func (f *feed) setRules(rules, lastID uint64) (same bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if rules != 0 && rules == f.at.rules {
		return true
	}
	f.at.rules, f.newRules = 0, pendingRules{rules, lastID}
	f.adoptRulesLocked()
	return false
}

// adoptRulesLocked makes the pending rules the position's once the scan has passed all that was judged under others.
func (f *feed) adoptRulesLocked() {
	if f.newRules.digest != 0 && f.positionLocked().scan >= f.newRules.from {
		f.at.rules, f.newRules = f.newRules.digest, pendingRules{}
	}
}
