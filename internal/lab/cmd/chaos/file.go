package main

import (
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// file is a configuration that some sidecars share, and that faults edit.
type file struct {
	eu, us   string // each cluster's keys
	relay    string // the key relay of us
	relayTLS string
	relayed  bool
	edits    int // each changes a setting of all its links, so that a reload restarts them
	links    []*link
}

func (f *file) String() string {
	var text strings.Builder
	us := f.us
	if f.relayed {
		us += ", " + f.relay
	}
	fmt.Fprintf(&text, "clusters:\n  eu: {%s}\n  us: {%s}\n%s\n", f.eu, us, f.relayTLS)
	if f.edits%2 == 1 {
		text.WriteString("defaults: {max_prefetch: 10001}\n")
	}
	text.WriteString("links:\n")
	for _, l := range f.links {
		keys := l.keys
		if l.renamedFrom != "" {
			keys += ", renamed_from: " + l.renamedFrom
		}
		fmt.Fprintf(&text, "  - {name: %s, %s}\n", l.name(), keys)
	}
	return text.String()
}

// link is a link of a file, and the traffic that it carries.
type link struct {
	queue       string // where its messages end up at us; also its first name
	keys        string // its entry, but for the names
	amqp10      bool   // it needs RabbitMQ 4, and more than the release
	renames     int
	renamedFrom string

	percent int // of all messages
	traffic lab.Traffic
	promise func(*lab.Ledger, lab.T)
	ledger  *lab.Ledger
	due     int   // how many are to have been sent by the end of this round
	rounds  []int // the first number of each
}

func (l *link) published() bool { return l.ledger.Sent() >= l.due }

// name is what the file calls the link now.
func (l *link) name() string { return l.nameAfter(l.renames) }

func (l *link) nameAfter(renames int) string {
	if renames == 0 {
		return l.queue
	}
	return fmt.Sprint(l.queue, renames+1)
}
