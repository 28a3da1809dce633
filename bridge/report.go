package bridge

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/wanbridge/wanbridge/internal/health"
)

// A report is gzipped lines of JSON: a header, and then a line for each link. A later version may add
// fields, and changes reportVersion only if this one would misread it.
const reportVersion = 1

const (
	maxReportBytes = 256 << 10 // as sent; 1,000 idle links take a tenth of it
	maxReportText  = 4 << 20   // unpacked
	maxReportLinks = 4000
	// maxReportLine bounds what decoding can allocate at once, which for a list of empty objects is 30 times the text.
	maxReportLine = 32 << 10

	maxName, maxSentence = 320, 600 // bytes of one text
	maxListed            = 6        // of a link's causes, notices or orphans
	maxReasons           = 32       // in a link's counts
	maxSeconds           = 1e9      // fits in a time.Duration
)

// farewell says why no more reports will come from a process.
type farewell string

const (
	stopped farewell = "stopped" // with its links
	muted   farewell = "muted"   // its links run on
)

type reportHeader struct {
	Version  int       `json:"version"`
	Host     string    `json:"host"`
	Started  time.Time `json:"started"` // this and the next are by the sender's clock, and are compared only with its other times
	Time     time.Time `json:"time"`
	Omitted  int       `json:"omitted,omitempty"` // links for which there was no room
	Farewell farewell  `json:"farewell,omitempty"`
}

type reportedLink struct {
	LinkStatus
	Site     string `json:"site"`
	MemberOf string `json:"member_of,omitempty"`
}

// siteReport is what one process says of its links.
type siteReport struct {
	reportHeader
	links []reportedLink
}

// reportLine is a link as it is sent.
type reportLine struct {
	from, to string // its clusters
	text     []byte // nil if it is too long
}

// lines encodes the links, those that are worst off first.
func (r siteReport) lines() []reportLine {
	links := make([]*reportedLink, len(r.links))
	for i := range links {
		links[i] = &r.links[i]
	}
	slices.SortStableFunc(links, func(a, b *reportedLink) int { return cmp.Compare(b.Severity, a.Severity) })
	lines, bounded := make([]reportLine, len(links)), new(reportedLink)
	for i, link := range links {
		*bounded = *link
		bounded.bound()
		lines[i] = reportLine{from: link.From.Cluster, to: link.To.Cluster}
		if text, err := json.Marshal(bounded); err == nil && len(text) < maxReportLine {
			lines[i].text = text
		}
	}
	return lines
}

// pack returns a report as it is sent. Where there is no room for all lines, the last are left out.
func (h reportHeader) pack(all []reportLine) []byte {
	lines := slices.DeleteFunc(slices.Clone(all[:min(len(all), maxReportLinks)]), func(l reportLine) bool { return l.text == nil })
	packer, _ := packers.Get().(*gzip.Writer)
	defer packers.Put(packer)
	for h.Version = reportVersion; ; lines = lines[:len(lines)*3/4] {
		h.Omitted = len(all) - len(lines)
		header, _ := json.Marshal(h) // only a time outside the years 0 to 9999 could fail
		var packed bytes.Buffer
		packer.Reset(&packed)
		size, _ := packer.Write(header) // a Buffer does not fail
		for _, line := range lines {
			_, _ = packer.Write([]byte{'\n'})
			_, _ = packer.Write(line.text)
			size += 1 + len(line.text)
		}
		if _ = packer.Close(); packed.Len() <= maxReportBytes && size <= maxReportText {
			return packed.Bytes()
		}
	}
}

var packers = sync.Pool{New: func() any {
	packer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return packer
}}

// reportOutcome is what became of a report that arrived. It is a metric label.
type reportOutcome string

const (
	accepted    reportOutcome = "accepted"
	malformed   reportOutcome = "malformed"
	oversized   reportOutcome = "oversized"
	unsupported reportOutcome = "unsupported" // of another version
	excess      reportOutcome = "excess"      // one of more than the sidecar spends time or memory on
)

var reportOutcomes = []reportOutcome{accepted, malformed, oversized, unsupported, excess}

// reportParser keeps its buffers from one report to the next.
type reportParser struct {
	unpacker gzip.Reader
	line     []byte
}

// parse reads a report. It also returns how many bytes it unpacked, whatever the outcome.
func (p *reportParser) parse(body []byte) (r siteReport, unpacked int, outcome reportOutcome) {
	if len(body) > maxReportBytes {
		return siteReport{}, 0, oversized
	}
	if p.unpacker.Reset(bytes.NewReader(body)) != nil {
		return siteReport{}, 0, malformed
	}
	p.line = slices.Grow(p.line, maxReportLine)
	text := &io.LimitedReader{R: &p.unpacker, N: maxReportText + 1}
	lines := bufio.NewScanner(text)
	lines.Buffer(p.line, maxReportLine)
	r, outcome = parseLines(lines)
	switch err := lines.Err(); {
	case text.N == 0, err == bufio.ErrTooLong: //nolint:errorlint // a Scanner does not wrap it
		outcome = oversized
	case err != nil:
		outcome = malformed
	}
	return r, maxReportText + 1 - int(text.N), outcome
}

func parseLines(lines *bufio.Scanner) (r siteReport, _ reportOutcome) {
	switch {
	case !lines.Scan(), json.Unmarshal(lines.Bytes(), &r.reportHeader) != nil, r.Version <= 0:
		return r, malformed
	case r.Version != reportVersion:
		return r, unsupported
	}
	r.Host, r.Farewell = clip(r.Host, maxName), farewell(clip(string(r.Farewell), maxName))
	for lines.Scan() {
		if len(r.links) == maxReportLinks {
			return r, oversized
		}
		r.links = append(r.links, reportedLink{})
		link := &r.links[len(r.links)-1]
		if json.Unmarshal(lines.Bytes(), link) != nil || link.Name == "" || !slices.Contains(health.Healths, health.Health(link.Health)) {
			return r, malformed
		}
		link.bound()
	}
	return r, accepted
}

// bound makes a link small, and fit to be shown and encoded again whatever it said. It changes nothing that a copy shares.
func (l *reportedLink) bound() {
	for _, name := range []*string{
		&l.Name, &l.Kind, &l.State, &l.Site, &l.MemberOf,
		&l.From.Cluster, &l.From.VHost, &l.From.Kind, &l.From.Name, &l.To.Cluster, &l.To.VHost, &l.To.Kind, &l.To.Name,
	} {
		*name = clip(*name, maxName)
	}
	l.Since, l.Reason, l.Remedy = plausible(l.Since), clip(l.Reason, maxSentence), clip(l.Remedy, maxSentence)
	l.LimitedBy = Limit{clip(l.LimitedBy.Cause, maxName), clip(l.LimitedBy.Reason, maxSentence), clip(l.LimitedBy.Remedy, maxSentence)}
	l.LagSeconds, l.RTTSeconds = min(max(l.LagSeconds, 0), maxSeconds), min(max(l.RTTSeconds, 0), maxSeconds)
	l.Attention = firstFew(l.Attention, func(a Attention) Attention {
		a.Cause, a.Reason, a.Remedy, a.Time = clip(a.Cause, maxName), clip(a.Reason, maxSentence), clip(a.Remedy, maxSentence), plausible(a.Time)
		return a
	})
	l.Notices = firstFew(l.Notices[max(0, len(l.Notices)-maxListed):], func(n Notice) Notice { return Notice{plausible(n.Time), clip(n.Text, maxSentence)} })
	l.Orphans = firstFew(l.Orphans, func(o Orphan) Orphan {
		return Orphan{clip(o.Cluster, maxName), clip(o.VHost, maxName), clip(o.Queue, maxName), o.Messages, plausible(o.Since)}
	})
	l.DroppedMessages, l.ParkedMessages = nonZero(l.DroppedMessages), nonZero(l.ParkedMessages)
	if l.ParkedReasons != nil {
		l.ParkedReasons = nonZero(l.ParkedReasons)
	}
	if l.Replies != nil {
		l.Replies = nonZero(l.Replies)
	}
	if p := l.Pause; p != nil {
		l.Pause = &Pause{By: clip(p.By, maxName), Reason: clip(p.Reason, maxSentence), Time: plausible(p.Time)}
	}
	l.setHealth(health.Health(l.Health)) // the sender's release may number severities in another way
}

// setHealth also sets the severity that follows from it.
func (l *LinkStatus) setHealth(h health.Health) {
	verdict, state := health.Verdict{Health: h}, health.State(l.State)
	if len(l.Attention) > 0 {
		verdict.Attention = []health.Event{{Concern: health.Concern{Cause: health.Cause(l.Attention[0].Cause)}}}
	}
	if h == health.Unknown {
		state = health.Unheard
	}
	l.Health, l.Severity = string(h), verdict.Severity(state)
}

func clip(text string, most int) string {
	const ellipsis = "…"
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most-len(ellipsis)], "") + ellipsis
}

// plausible replaces a time that JSON can be decoded into and not encoded from, such as one in the zone +24:00.
func plausible(t time.Time) time.Time {
	if t = t.UTC(); t.Year() < 1970 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func firstFew[T any](items []T, bound func(T) T) []T {
	few := make([]T, min(len(items), maxListed))
	for i := range few {
		few[i] = bound(items[i])
	}
	return few
}

func nonZero(counts map[string]int64) map[string]int64 {
	kept := map[string]int64{}
	for reason, count := range counts {
		if count > 0 && len(kept) < maxReasons {
			kept[clip(reason, maxName)] = count
		}
	}
	return kept
}
