package control

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

// ReportMissingLease asks for attention if the link wants a lease and may not declare one. A source with a
// single active consumer does the lease's work, and `ordered: false` says that none is wanted.
func (c *ControlQueues) ReportMissingLease(singleActiveConsumer bool) {
	const topic = "lease"
	if !c.Link.Ordered || c.MayDeclare() || singleActiveConsumer {
		c.Journal.Clear(topic)
		return
	}
	concern := health.Concern{
		Cause:  health.Unprotected,
		Reason: "with `declare: false` the link takes no lease, so a second replica would consume too, and break the order",
		Remedy: "Set `ordered: false` if only one replica runs, or the queue has a single active consumer. " +
			"Otherwise remove `declare: false` under `from`, and have the user allowed to declare the link's own queues.",
	}
	if c.Link.From.Kind == config.Stream {
		concern.Reason = "with `declare: false` the link takes no lease, so a second replica would read the whole stream too"
		concern.Remedy = "Remove `declare: false` under `from`, and have the user allowed to declare the link's own queues."
	}
	c.Journal.Raise(topic, concern)
}
