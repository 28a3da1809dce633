// Package inspect is the stage between a link's source and its destination: it applies the loop guard,
// then the filter, holds back retries, and says how to rewrite what passes.
package inspect

import (
	"cmp"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/filter"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Inspector implements engine.Inspector for one link, or one partition of a super stream.
type Inspector struct {
	judge      func(engine.Message, engine.Brokers) engine.Verdict
	filter     *filter.Filter // may be nil
	onFiltered config.Action
	retries    *retries // may be nil
}

// New returns the inspector of a link.
func New(link config.Link, names *Names, journal engine.Journal) (*Inspector, error) {
	g := &guard{link: link, rewrite: newRewrite(link), names: names, journal: journal, explained: map[engine.Reason]bool{}}
	return newInspector(link, g.judge)
}

// NewUnguarded returns an inspector that stops no loops and removes the hop headers. It is for moving
// a fixed number of messages on an operator's word, which cannot go on for ever.
func NewUnguarded(link config.Link) (*Inspector, error) {
	r := newRewrite(link)
	var last *engine.Edit
	fresh := []engine.Header{{Name: loopguard.Header}, {Name: receivedFrom}}
	return newInspector(link, func(m engine.Message, _ engine.Brokers) engine.Verdict {
		route := r.route(m.Route())
		if m.Header(engine.UserIDHeader) != nil &&
			!(loopguard.Message{Trail: trailOf(m.Header(loopguard.Header)), Checksum: checksumOf(m)}).Carried() {
			return engine.Verdict{Edit: r.edit(route, append(fresh, engine.Header{Name: engine.UserIDHeader})...)}
		}
		if last == nil || last.Route != route {
			last = r.edit(route, fresh...)
		}
		return engine.Verdict{Edit: last}
	})
}

func newInspector(link config.Link, judge func(engine.Message, engine.Brokers) engine.Verdict) (*Inspector, error) {
	i := &Inspector{judge: judge, onFiltered: cmp.Or(link.OnFiltered, config.Drop), retries: newRetries(link)}
	if link.Filter != "" {
		var err error
		if i.filter, err = filter.Compile(link.Filter); err != nil {
			return nil, fmt.Errorf("compile the filter of link %q: %w", link.Name, err)
		}
	}
	return i, nil
}

// Inspect decides on a message. The edit that it returns is shared, and must not be changed.
func (i *Inspector) Inspect(m engine.Message, brokers engine.Brokers) engine.Verdict {
	verdict := i.judge(m, brokers)
	if verdict.Edit == nil || i.filter == nil && i.retries == nil {
		return verdict
	}
	publishing, err := m.Publishing()
	if err != nil {
		return park(engine.ReasonUndecodable, err)
	}
	route := m.Route()
	if i.filter != nil {
		switch passes, err := i.filter.Match(route.Exchange, route.Key, publishing); {
		case err != nil:
			return park(engine.ReasonFilterError, err)
		case !passes:
			return engine.Verdict{Action: i.onFiltered, Reason: engine.ReasonFiltered, Detail: "the message does not match the link's filter"}
		}
	}
	if i.retries != nil {
		return i.retries.judge(route, &publishing, verdict)
	}
	return verdict
}

// park cuts the error short, because it can quote a header of any size and goes into one.
func park(reason engine.Reason, err error) engine.Verdict {
	return engine.Verdict{Action: config.Park, Reason: reason, Detail: fmt.Sprintf("%.300s", err)}
}
