package bridge

import (
	"log/slog"
	"math"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/memory"
)

var (
	memoryBound  = newSeries("memory_limit_bytes", "The resident size that the process plans to stay within.")
	memoryBudget = newSeries("memory_budget_bytes", "The part of that limit which the links share for messages.")
	memoryDrawn  = newSeries("memory_budget_used_bytes", "How much of the budget the links have drawn.")
)

// memoryPlanner divides the process's bound anew whenever its links change.
type memoryPlanner struct {
	bound  memory.Bound
	asked  bool // the bound was given, and so goes before any link's max_inflight_bytes
	budget *memory.Budget
	heap   HeapLimiter // may be nil
	log    *slog.Logger
	plan   atomic.Pointer[memory.Plan] // nil before the first configuration
}

func newMemoryPlanner(opts Options) *memoryPlanner {
	return &memoryPlanner{
		bound: memory.FindBound(opts.MaxMemory), asked: opts.MaxMemory > 0,
		budget: memory.NewBudget(0), heap: opts.Heap, log: opts.Log,
	}
}

// budgetOf returns what a link draws on, or nil if it has its max_inflight_bytes to itself.
func (m *memoryPlanner) budgetOf(link config.Link) *memory.Budget {
	if link.SetsMaxInflightBytes() && !m.asked {
		return nil
	}
	return m.budget
}

func (m *memoryPlanner) planFor(links []trackedLink) {
	load := memory.Load{Links: len(links)}
	for _, t := range links {
		load.Lanes += t.link.Lanes
		if m.budgetOf(t.link) != nil {
			load.Sharing = true
		} else {
			load.Own += min(t.link.MaxInflightBytes, math.MaxInt64-load.Own)
		}
	}
	plan := m.bound.Divide(load)
	before := m.plan.Swap(&plan)
	if before != nil && *before == plan {
		return
	}
	m.budget.Resize(plan.Messages)
	if m.heap != nil {
		m.heap.LimitHeap(plan.GoLimit())
	}
	limit, needed := humanize.IBytes(uint64(m.bound.Bytes)), humanize.IBytes(uint64(plan.Bound))
	switch {
	case plan.Bound == m.bound.Bytes:
	case m.bound.Firm:
		m.log.Warn("the links may need more memory than the process is allowed", "limit", limit, "needed", needed,
			"remedy", "Raise --max-memory and any limit on the container, or run fewer links here. With the flag, links that set max_inflight_bytes share the memory too.")
	default:
		m.log.Info("the links need more than the default memory limit, so it is raised", "limit", needed)
	}
}

func (m *memoryPlanner) collect(out chan<- prometheus.Metric) {
	if plan := m.plan.Load(); plan != nil {
		memoryBound.emit(out, float64(plan.Bound))
		memoryBudget.emit(out, float64(plan.Messages))
		memoryDrawn.emit(out, float64(m.budget.Granted()))
	}
}
