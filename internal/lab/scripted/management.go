package scripted

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// OnHTTP answers the requests that match a pattern of http.ServeMux, in place of the management API.
func (b *Broker) OnHTTP(pattern string, handler http.HandlerFunc) { b.routes.Handle(pattern, handler) }

// DisableStats follows rabbit_mgmt_wm_queue.erl under disable_stats: a queue is shown with
// no counts and no consumers, and up to v4.2.4 with no policy.
func (b *Broker) DisableStats() { b.locked(func() { b.statsOff = true }) }

func (b *Broker) management() http.Handler {
	api := http.NewServeMux()
	serve := func(path string, find func(name string, stats bool) (reply any, found bool)) {
		api.HandleFunc("GET /api/"+path, func(w http.ResponseWriter, r *http.Request) {
			b.mu.Lock()
			defer b.mu.Unlock()
			reply, found := find(r.PathValue("name"), !b.statsOff && r.FormValue("disable_stats") != "true")
			if !found {
				w.WriteHeader(http.StatusNotFound)
				reply = Table{"error": "Object Not Found", "reason": "Not Found"}
			}
			_ = json.NewEncoder(w).Encode(reply)
		})
	}
	serve("cluster-name", func(string, bool) (any, bool) { return Table{"name": b.name}, true })
	serve("policies/{vhost}", func(string, bool) (any, bool) { return []Table{}, true })
	serve("queues/{vhost}", func(_ string, stats bool) (any, bool) {
		return listed(b.queues, func(_ string, q *queue) Table { return q.show(stats) }), true
	})
	serve("queues/{vhost}/{name}", func(name string, stats bool) (any, bool) {
		if q := b.queues[name]; q != nil {
			return q.show(stats), true
		}
		return nil, false
	})
	serve("exchanges/{vhost}", func(string, bool) (any, bool) { return listed(b.exchanges, showExchange), true })
	serve("exchanges/{vhost}/{name}", func(name string, _ bool) (any, bool) {
		if x := b.exchanges[name]; x != nil {
			return showExchange(name, x), true
		}
		return nil, false
	})
	serve("exchanges/{vhost}/{name}/bindings/source", func(name string, _ bool) (any, bool) { return b.showBindings("source", name), true })
	serve("queues/{vhost}/{name}/bindings", func(name string, _ bool) (any, bool) { return b.showBindings("destination", name), true })
	serve("bindings/{vhost}", func(string, bool) (any, bool) { return b.showBindings("", ""), true })
	serve("overview", func(string, bool) (any, bool) {
		return Table{"object_totals": Table{"queues": len(b.queues), "exchanges": len(b.exchanges)}}, true
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := b.routes.Handler(r); pattern != "" {
			b.routes.ServeHTTP(w, r)
			return
		}
		// The mux would take the vhost "/", written %2F, for a trailing slash.
		r.URL.Path, r.URL.RawPath = withoutSlashVHost(r.URL.EscapedPath())
		api.ServeHTTP(w, r)
	})
}

func withoutSlashVHost(escaped string) (path, raw string) {
	raw = strings.Replace(escaped, "/%2F", "/default", 1)
	path, _ = url.PathUnescape(raw)
	return path, raw
}

func listed[T any](objects map[string]T, show func(name string, object T) Table) []Table {
	list := []Table{}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		list = append(list, show(name, objects[name]))
	}
	return list
}

func showExchange(name string, x *exchange) Table {
	return Table{"name": name, "type": x.kind, "durable": true}
}

// showBindings lists those that have the name at that end, or all if no end is given.
func (b *Broker) showBindings(end, name string) []Table {
	list := []Table{}
	for source, x := range b.exchanges {
		for _, to := range x.bindings {
			shown := Table{"source": source, "destination": to.queue, "destination_type": "queue", "routing_key": to.key}
			if to.exchange != "" {
				shown["destination"], shown["destination_type"] = to.exchange, "exchange"
			}
			if end == "" || shown[end] == name {
				list = append(list, shown)
			}
		}
	}
	return list
}

func (q *queue) show(stats bool) Table {
	shown := Table{"name": q.name, "type": q.kind, "durable": q.owner == nil, "exclusive": q.owner != nil, "arguments": q.arguments}
	if stats || q.broker.atLeast(4, 2, 5) {
		shown["effective_policy_definition"] = Table{}
		if q.policy != nil {
			shown["policy"], shown["effective_policy_definition"] = "scripted", q.policy
		}
	}
	if stats {
		shown["messages_delayed"] = len(q.hidden)
		details := []Table{}
		for _, c := range q.consumers {
			details = append(details, Table{"consumer_tag": c.tag, "arguments": c.arguments, "prefetch_count": c.prefetch})
		}
		shown["messages"], shown["consumers"], shown["consumer_details"] = len(q.ready)+q.unacked+len(q.hidden), len(details), details
	}
	return shown
}
