package dashboard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	historyStep    = 3 * time.Second // about a point a pixel in a chart
	historySamples = int(15 * time.Minute / historyStep)
)

// history keeps the last 15 minutes of every link of the fleet, so that the charts are full when the page opens.
// The oldest sample makes way for the newest, and a link that is removed is forgotten.
type history struct {
	mu   sync.Mutex
	kept timeline
}

// timeline is the body of /api/history. The last value of each column belongs to the last of Times;
// the columns of a link that started later are shorter.
type timeline struct {
	Times []int64  `json:"times"` // Unix milliseconds
	Links []series `json:"links"`
}

// linkID tells links apart. Two sites can each run a link of the same name.
type linkID struct {
	Site string `json:"site"`
	Name string `json:"name"`
}

// series is one link's columns. They are only ever appended to, so a slice of one stays valid outside the lock.
type series struct {
	linkID
	State   []string  `json:"state"`
	Health  []string  `json:"health"`
	Lag     []float32 `json:"lag"`
	Backlog []float32 `json:"backlog"`
	Rate    []float32 `json:"rate"`
	Window  []float32 `json:"window"`
	RTT     []float32 `json:"rtt"`
	Parked  []float32 `json:"parked"`
}

// run records a sample at every step, until ctx ends.
func (h *history) run(ctx context.Context, fleet func() bridge.Fleet) {
	for {
		h.record(fleet())
		select {
		case <-wake.After(historyStep):
		case <-ctx.Done():
			return
		}
	}
}

func (h *history) record(fleet bridge.Fleet) {
	h.mu.Lock()
	defer h.mu.Unlock()
	known := make(map[linkID]series, len(h.kept.Links))
	for _, s := range h.kept.Links {
		known[s.linkID] = s
	}
	links := make([]series, len(fleet.Links))
	for i, link := range fleet.Links {
		links[i] = known[linkID{link.Site, link.Name}].with(link).last(historySamples)
	}
	h.kept = timeline{last(append(h.kept.Times, fleet.Time.UnixMilli()), historySamples), links}
}

// since returns the samples that follow the one taken at the given time. If there is no such sample
// (the page is new, the sidecar has restarted, the clock was set) it returns them all.
func (h *history) since(milli int64) timeline {
	h.mu.Lock()
	defer h.mu.Unlock()
	times := h.kept.Times[slices.Index(h.kept.Times, milli)+1:]
	links := make([]series, len(h.kept.Links))
	for i, s := range h.kept.Links {
		links[i] = s.last(len(times))
	}
	return timeline{times, links}
}

func (s series) with(link bridge.FleetLink) series {
	return series{
		linkID:  linkID{link.Site, link.Name},
		State:   append(s.State, link.State),
		Health:  append(s.Health, link.Health),
		Lag:     append(s.Lag, float32(link.LagSeconds)),
		Backlog: append(s.Backlog, float32(link.BacklogMessages)),
		Rate:    append(s.Rate, float32(link.MessagesPerSecond)),
		Window:  append(s.Window, float32(link.WindowMessages)),
		RTT:     append(s.RTT, float32(link.RTTSeconds)),
		Parked:  append(s.Parked, float32(link.ParkedDepth)),
	}
}

func (s series) last(n int) series {
	return series{
		s.linkID, last(s.State, n), last(s.Health, n), last(s.Lag, n), last(s.Backlog, n), last(s.Rate, n),
		last(s.Window, n), last(s.RTT, n), last(s.Parked, n),
	}
}

func last[T any](column []T, n int) []T { return column[max(0, len(column)-n):] }
