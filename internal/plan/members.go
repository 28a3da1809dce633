package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Host is what runs the members of a pattern or a super stream.
type Host struct {
	// Inherited are the members that ran before the pattern was changed or renamed.
	Inherited []config.Link
	// Report takes the members as they are now. After an error, those last reported keep running.
	Report func(members []config.Link, err error)
	// Notice takes a warning about the link.
	Notice func(text string)
	// Busy reports whether a member has messages to deliver.
	Busy func(id string) bool
	// DeleteQueues removes what a former member has left. It is called until it reports that there is no more to do.
	DeleteQueues func(ctx context.Context, member config.Link) (done bool)
}

// WatchMembers reports the members of a link that expands, until ctx ends.
func (p Plan) WatchMembers(ctx context.Context, network amqp091.Network, host Host) {
	if p.FromStream {
		p.watchPartitions(ctx, network, host)
	} else {
		p.watchPattern(ctx, network, host)
	}
}

// Members returns the links that a link of the file stands for now, which for most is that link. They have
// the names that they run under beside the file's other links. It creates nothing.
func Members(ctx context.Context, file []config.Link, link config.Link, network amqp091.Network) (members []config.Link, err error) {
	switch p := For(link); {
	case !p.Expands:
		return []config.Link{link}, nil
	case p.FromStream:
		members, err = p.partitions(ctx, network)
	default:
		api := management.New(network.Dialer, link.From.Cluster)
		defer api.Close()
		members, err = p.matches(ctx, api)
	}
	if err != nil {
		return nil, fmt.Errorf("list the links that %q stands for: %w", link.ID, err)
	}
	members, _ = config.Members(members, file)
	return members, nil
}

// AllMembers returns the members of some of the file's links. A link whose members cannot be listed does not hide the others.
func AllMembers(ctx context.Context, file, links []config.Link, network amqp091.Network) (all []config.Link, err error) {
	if len(links) == 0 {
		return nil, errors.New("no link runs at this site")
	}
	for _, link := range links {
		members, failure := Members(ctx, file, link, network)
		all, err = append(all, members...), errors.Join(err, failure)
	}
	return all, err
}

// Find returns the link with an ID or an unambiguous name. For a pattern or a super stream it
// returns all the links that this stands for now.
func Find(ctx context.Context, links []config.Link, network amqp091.Network, name string) ([]config.Link, error) {
	found := named(links, name)
	if len(found) == 0 {
		var err error
		if found, err = membersNamed(ctx, links, network, name); err != nil {
			return nil, err
		}
	}
	switch len(found) {
	case 0:
		return nil, fault.With(fmt.Errorf("no link %q (defined: %s)", name, ids(links)),
			"Name a link as `wanbridge status` does.")
	case 1:
		members, err := Members(ctx, links, found[0], network)
		if err == nil && len(members) == 0 {
			err = fmt.Errorf("nothing matches the pattern of link %q", name)
		}
		return members, err
	}
	return nil, fault.With(fmt.Errorf("several links have the name %q", name), "Choose one of "+ids(found)+".")
}

// membersNamed asks the brokers only about links whose members could have the name.
func membersNamed(ctx context.Context, links []config.Link, network amqp091.Network, name string) (found []config.Link, err error) {
	const kept = 100 // bytes of a long name that its members' names keep
	for _, link := range links {
		if !strings.HasPrefix(name, link.Name[:min(len(link.Name), kept)]) {
			continue
		}
		members, err := Members(ctx, links, link, network)
		if err != nil {
			return nil, err
		}
		found = append(found, named(members, name)...)
	}
	return found, nil
}

func named(links []config.Link, name string) []config.Link {
	return slices.DeleteFunc(slices.Clone(links), func(l config.Link) bool { return l.ID != name && l.Name != name })
}

func ids(links []config.Link) string {
	const shown = 20
	var list []string
	for _, link := range links[:min(len(links), shown)] {
		list = append(list, link.ID)
	}
	if len(links) > shown {
		list = append(list, "...")
	}
	return strings.Join(list, ", ")
}
