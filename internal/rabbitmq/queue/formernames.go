package queue

import (
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
)

// checkName sends the link to its interim name while another link's messages are under its own.
func (t *takeover) checkName(ctx context.Context) error {
	if err := t.connect(ctx); err != nil || t.stage.interim {
		return err
	}
	found, err := control.ReadLineage(ctx, t.conn, t.own())
	switch leaver := t.past.Leaver; {
	case err != nil:
		return err
	case leaver != nil && !found.Excludes(t.own(), *leaver):
		t.displaced = control.LinkSignature(*leaver)
	case found != nil && found.Holder() != t.own() && !found.Matches(t.link):
		t.displaced = found.Holder()
	default:
		return nil
	}
	left, err := survey(ctx, t.conn, t.own())
	if err == nil && !left.vacant() {
		t.control.Journal.Notice(fmt.Sprintf("the link's queues are named %q until another link has taken over what it left under this name",
			control.BufferQueue(control.InterimName(t.own()))))
		return errRestage{Stage{interim: true}}
	}
	return err
}

// trace works out the link's names from the latest lineage and from what the file says.
func (t *takeover) trace(ctx context.Context) error {
	var declared []string
	for _, former := range t.past.Formers {
		declared = append(declared, former.Name)
	}
	if !t.stage.interim && (t.arrived || t.displaced != "") {
		declared = append(declared, control.InterimName(t.own()))
	}
	latest := t.known.Load()
	for due, i := append([]string{t.own()}, declared...), 0; i < len(due); i++ {
		found, err := control.ReadLineage(ctx, t.conn, due[i])
		if err != nil {
			return err
		}
		if found == nil || !t.concerns(due[i], found, declared) {
			continue
		}
		if due[i] == t.own() && found.Holder() == t.own() {
			t.stored = found
		}
		if latest == nil || found.Written > latest.Written {
			latest = found
		}
		if !slices.Contains(due, found.Holder()) {
			due = append(due, found.Holder())
		}
	}
	if latest != nil {
		t.known.Store(latest)
		t.names = slices.Clone(latest.Names)
	}
	t.names = append(slices.DeleteFunc(declared, func(name string) bool { return slices.Contains(t.names, name) }), t.names...)
	t.names = slices.Compact(append(t.names, t.own()))
	return nil
}

// concerns reports whether the lineage found under a name is this link's.
func (t *takeover) concerns(name string, found *control.Lineage, declared []string) bool {
	switch holder := found.Holder(); {
	case holder == t.own() && name == holder:
		return t.displaced == ""
	case t.past.Taken(holder) && (!slices.Contains(declared, holder) || found.Excludes(holder, t.as(holder))):
		return false
	case holder == name:
		return true
	}
	return found.Matches(t.link) || found.Matches(t.as(name))
}

// as returns the link as it was under a name.
func (t *takeover) as(name string) config.Link {
	for _, former := range t.past.Formers {
		if former.Name == name {
			return former
		}
	}
	link := t.link
	link.Name = name
	return link
}
