// Package inspect is the stage between a link's source and its destination: it applies the loop guard,
// then the filter, holds back retries, and says how to rewrite what passes.
package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/filter"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// Options are what a link's plan has decided about its messages. The inspector does not know what kinds of
// ends the link has.
type Options struct {
	Link     config.Link     // for the filter, the hop limit, the changes to make, and the on_… actions
	From, To loopguard.Place // with their clusters named as in the file
	// Route returns where to publish a message that came to the source by the given route.
	Route func(engine.Route) engine.Route
	// SourceKeepsNoCopy says that a dropped message exists nowhere else, so that dropping an echo is worth a notice.
	SourceKeepsNoCopy bool
	// KeepOriginalRoute puts each message's exchange and routing key into headers.
	KeepOriginalRoute bool
	// DropRetries drops a forwarded message when a dead-letter exchange brings it back to From.
	DropRetries bool
	// FederationURI, unless it is empty, adds the hop to x-received-from with this URI, as the Federation plugin would.
	FederationURI string
}

// Inspector implements engine.Inspector for one link, or one partition of a super stream.
type Inspector struct {
	judge      func(engine.Message, engine.Brokers) engine.Verdict
	filter     *filter.Filter // may be nil
	onFiltered config.Action
	retries    *retryFilter // may be nil
}

// New returns the inspector of a link.
func New(options Options, names *Names, reporter engine.Reporter) (*Inspector, error) {
	g := &guard{options: options, rewrite: newRewrite(options.Link), names: names, reporter: reporter, logged: map[engine.Reason]bool{}}
	return newInspector(options, g.judge)
}

// NewUnguarded returns an inspector that stops no loops and removes the hop headers. It is for moving
// a fixed number of messages on an operator's word, which cannot go on for ever.
func NewUnguarded(options Options) (*Inspector, error) {
	r := newRewrite(options.Link)
	var last *engine.Edit
	fresh := []engine.Header{{Name: loopguard.Header}, {Name: receivedFrom}}
	return newInspector(options, func(m engine.Message, _ engine.Brokers) engine.Verdict {
		route := options.Route(m.Route())
		if m.Header(engine.UserIDHeader) != nil &&
			!(loopguard.Message{Trail: trailOf(m.Header(loopguard.Header)), Checksum: m.Checksum()}).Carried() {
			return engine.Verdict{Edit: r.edit(route, append(fresh, engine.Header{Name: engine.UserIDHeader})...)}
		}
		if last == nil || last.Route != route {
			last = r.edit(route, fresh...)
		}
		return engine.Verdict{Edit: last}
	})
}

func newInspector(options Options, judge func(engine.Message, engine.Brokers) engine.Verdict) (*Inspector, error) {
	link := options.Link
	i := &Inspector{judge: judge, onFiltered: cmp.Or(link.OnFiltered, config.Drop)}
	if options.DropRetries {
		i.retries = newRetryFilter(options.From.Name)
	}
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

// park cuts the error short, because it can quote a header of any size and is itself stored in a header.
func park(reason engine.Reason, err error) engine.Verdict {
	return engine.Verdict{Action: config.Park, Reason: reason, Detail: fmt.Sprintf("%.300s", err)}
}

// rewrite is what a link's file says to change in every message.
type rewrite struct {
	headers    []engine.Header
	properties *config.Properties
}

func newRewrite(link config.Link) rewrite {
	var r rewrite
	if link.SetProperties != (config.Properties{}) {
		r.properties = &link.SetProperties
	}
	headers := message.TableOf(link.SetHeaders)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if name != loopguard.Header && name != receivedFrom {
			r.headers = append(r.headers, engine.Header{Name: name, Value: headers[name]})
		}
	}
	return r
}

func (r rewrite) edit(route engine.Route, hopHeaders ...engine.Header) *engine.Edit {
	return &engine.Edit{Route: route, Headers: slices.Concat(r.headers, hopHeaders), Properties: r.properties}
}
