package bridge

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

// The bounds on what reports may cost. A report's weight stands both for the memory that it is kept in and
// for the time that it takes to read. Unknown senders get only half of each bound, so that a flood under
// ever new names cannot crowd out the sidecars that are already heard.
const (
	reportWeight = 2 << 10 // beside its text
	linkWeight   = 1 << 10 // beside its text
	maxKept      = 48 << 20
	maxPerPeriod = 48 << 20
	// maxFromOne is the reports read from one sender in a period. It allows for a reconnect and a farewell.
	maxFromOne = 4
)

// reportKey is the routing key of a process's reports to a cluster. Each cluster gets a report of its own,
// and two clusters of a file may be one vhost.
func reportKey(process, cluster string) string { return process + " " + cluster }

// sender is a process's last report.
type sender struct {
	siteReport
	process string
	via     string // the cluster at which it was heard
	heardAt time.Time
	weight  int
}

// reportStore keeps the last report of each sender. It does no I/O, and takes the time as an argument.
type reportStore struct {
	senders map[string]*sender // by routing key
	kept    int                // their weight
	parser  reportParser

	periodStart time.Time
	spent       int            // the weight read since then
	read        map[string]int // the reports read since then, by routing key
}

// hear takes a report that arrived at a cluster.
func (s *reportStore) hear(now time.Time, via, key string, body []byte) reportOutcome {
	if now.Sub(s.periodStart) >= report.Period {
		s.periodStart, s.spent, s.read = now, 0, map[string]int{}
	}
	last, known := s.senders[key]
	share := 1
	if !known {
		last, share = &sender{}, 2
	}
	if s.read[key] >= maxFromOne || s.spent >= maxPerPeriod/share {
		return excess
	}
	r, unpacked, outcome := s.parser.parse(body)
	weight := reportWeight + unpacked + linkWeight*len(r.links)
	s.read[key]++
	s.spent += weight
	switch {
	case outcome != accepted:
		return outcome
	case r.Farewell == stopped:
		last.Farewell, last.heardAt = stopped, now
	case r.Farewell != "":
		s.remove(key)
	case s.kept-last.weight+weight > maxKept/share:
		return excess
	default:
		process, _, _ := strings.Cut(key, " ")
		s.senders[key] = &sender{r, process, via, now, weight}
		s.kept += weight - last.weight
	}
	return accepted
}

func (s *reportStore) remove(key string) {
	if gone := s.senders[key]; gone != nil {
		s.kept -= gone.weight
		delete(s.senders, key)
	}
}

// forget drops what senders that have fallen silent said, unless it is the last word on a link of the file.
// It acts a period before their silence would count as a failure.
func (s *reportStore) forget(now time.Time, own siteReport, inFile func(reportedLink) bool) {
	quiet := func(from *sender) bool { return now.Sub(from.heardAt) > silenceLimit-report.Period }
	keys := slices.Collect(maps.Keys(s.senders))
	if !slices.ContainsFunc(keys, func(key string) bool { return quiet(s.senders[key]) }) {
		return
	}
	slices.SortFunc(keys, func(a, b string) int {
		return cmp.Or(s.senders[b].heardAt.Compare(s.senders[a].heardAt), strings.Compare(a, b))
	})

	// What later reports have said: the links of the file that they cover, and whether each link had more than standbys.
	covered, active := map[linkKey]bool{}, map[linkKey]bool{}
	note := func(links []reportedLink) {
		for _, link := range links {
			covered[link.fileKey()], active[link.key()] = true, active[link.key()] || !link.standsBy()
		}
	}
	note(own.links)
	for _, key := range keys {
		from := s.senders[key]
		if quiet(from) {
			from.links = slices.DeleteFunc(from.links, func(link reportedLink) bool {
				taken, listed := active[link.key()]
				abandoned := listed && !taken && !link.standsBy() && from.Farewell == ""
				return !inFile(link) || covered[link.fileKey()] && !abandoned
			})
			if len(from.links) == 0 {
				s.remove(key)
			}
		}
		note(from.links)
	}
}
