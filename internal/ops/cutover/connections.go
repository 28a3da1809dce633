package cutover

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const inboundRemedy = "Remove the link from the file, or give it another destination."

// checkInboundLinks reports the file's links that would bring more messages, whether or not they run now.
func (s *survey) checkInboundLinks() {
	for _, l := range s.file.Links {
		if s.contains(l.To.Endpoint) {
			s.add(Finding{Kind: Link, VHost: l.To.VHost, Name: l.ID, Text: fmt.Sprintf("link %q delivers into this cluster", l.ID), Remedy: inboundRemedy})
		}
	}
}

func (s *survey) checkConnections(ctx context.Context) {
	connections, err := s.connections(ctx)
	s.unseen("", err)
	var clients []Finding
	alike := map[Finding]int64{}
	for _, c := range connections {
		if client, inTheWay := classify(c); inTheWay && s.covers(c.VHost) {
			if alike[client]++; alike[client] == 1 {
				clients = append(clients, client)
			}
		}
	}
	for _, f := range clients {
		f.Text = fmt.Sprintf("%q has %s as the user %q from %s", f.Name, count(alike[f], "connection"), f.User, f.Host)
		s.add(f)
	}
}

// connections returns those in either of the broker's lists. One list is current but cannot tell a sidecar from an application,
// and the other is some seconds late. So this waits until each new connection is in the second list, or has gone.
func (s *survey) connections(ctx context.Context) ([]management.Connection, error) {
	const polls = 10
	unnamed, err := s.api.TrackedConnections(ctx)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(s.FigureAge); ; {
		named, err := s.api.Connections(ctx)
		known := byName(named)
		unnamed = slices.DeleteFunc(slices.Clone(unnamed), func(c management.Connection) bool { return known[c.Name] || !s.covers(c.VHost) })
		if err != nil || len(unnamed) == 0 || !s.hasStatistics || time.Now().After(deadline) || !backoff.Sleep(ctx, s.FigureAge/polls) {
			return slices.Concat(named, unnamed), err
		}
		tracked, err := s.api.TrackedConnections(ctx)
		if err != nil {
			return slices.Concat(named, unnamed), err
		}
		open := byName(tracked)
		unnamed = slices.DeleteFunc(unnamed, func(c management.Connection) bool { return !open[c.Name] })
	}
}

func byName(connections []management.Connection) map[string]bool {
	names := map[string]bool{}
	for _, c := range connections {
		names[c.Name] = true
	}
	return names
}

// classify says who has a connection. Those of wanbridge are in the way only if they bring messages.
func classify(c management.Connection) (f Finding, inTheWay bool) {
	property := func(key string) string {
		text, _ := c.Client[key].(string)
		return text
	}
	peer, _, _ := strings.Cut(c.Name, " -> ")
	host, _, _ := net.SplitHostPort(peer) // a connection within the broker has no address
	f = Finding{
		Kind: Application, VHost: c.VHost, User: c.User, Host: cmp.Or(strings.TrimPrefix(c.Host, "unknown"), host, "within the broker"),
		Name:   cmp.Or(property("connection_name"), property("client_id"), property("product"), "a client with no name"),
		Remedy: "Point it at the new cluster, or stop it.",
	}
	switch {
	case property("product") == "wanbridge":
		role := f.Name[strings.LastIndex(f.Name, " ")+1:]
		f.Kind, f.Remedy = Link, inboundRemedy
		return f, strings.HasPrefix(role, "publish") || role == "replay"
	case strings.HasPrefix(f.Name, "Shovel "):
		f.Kind, f.Remedy = Shovel, shovelRemedy
	case strings.HasPrefix(f.Name, "Federation link"):
		f.Kind, f.Remedy = Federation, federationRemedy
	}
	return f, true
}
