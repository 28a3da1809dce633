package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// streamArguments turns queue arguments into those of the stream protocol, which are text and have no x- in front.
// A later table wins.
func streamArguments(tables ...map[string]any) map[string]string {
	all := map[string]string{}
	for _, table := range tables {
		for name, value := range table {
			all[strings.TrimPrefix(name, "x-")] = fmt.Sprint(value)
		}
	}
	return all
}

func hasRetention(arguments map[string]string) bool {
	return arguments["max-age"] != "" || arguments["max-length-bytes"] != ""
}

// template is the source stream whose arguments a missing destination is created with.
type template struct {
	source config.Endpoint
	notice func(text string)
}

// arguments asks the management API. The caveat tells the operator where the source's retention is not among them.
// A policy is not turned into arguments, since an application's own declaration would then fail.
func (t *template) arguments(ctx context.Context, dialer *dial.Dialer) (all map[string]string, caveat string) {
	if !management.Available(t.source.Cluster) {
		return map[string]string{}, fmt.Sprintf("The source's retention is unknown: set management on %s, or to.retention", t.source.Cluster.Name)
	}
	client := management.New(dialer, t.source.Cluster)
	defer client.Close()
	source, err := client.Queue(ctx, t.source.VHost, t.source.Name)
	if err != nil {
		return map[string]string{}, "The source's retention is unknown: " + err.Error()
	}
	delete(source.Arguments, "x-queue-type")
	if source.EffectivePolicy["max-age"] != nil || source.EffectivePolicy["max-length-bytes"] != nil {
		caveat = fmt.Sprintf("The source has its retention from the policy %q, which this stream needs too", source.Policy)
	}
	return streamArguments(source.Arguments), caveat
}

// create sends a command that creates a stream or a super stream, which another replica may have been first to do.
// The file's arguments win over the template's.
func (e *endpoint) create(ctx context.Context, command func(arguments map[string]string) error) error {
	all, caveat := map[string]string{}, ""
	if e.template != nil {
		all, caveat = e.template.arguments(ctx, e.network.Dialer)
	}
	maps.Copy(all, e.arguments)
	switch err := command(all); {
	case errors.Is(err, streamwire.ErrExists):
		return nil
	case errors.Is(err, streamwire.ErrPrecondition):
		if limit := e.limitError(ctx, err); limit != nil {
			return limit
		}
		return fault.With(e.explain("create", err), "Check the name and the retention, and that no queue of another type has the name.")
	case errors.Is(err, streamwire.ErrAccess):
		return fault.With(e.explain("create", err), "Create it yourself, or give the user configure permission on it.")
	case err != nil:
		return e.explain("create", err)
	}
	if caveat != "" && !hasRetention(e.arguments) {
		e.template.notice(fmt.Sprintf("created %s with %s. %s", e, formatArguments(all), caveat))
	}
	return nil
}

func formatArguments(arguments map[string]string) string {
	var pairs []string
	if !hasRetention(arguments) {
		pairs = append(pairs, "no retention")
	}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		pairs = append(pairs, name+"="+arguments[name])
	}
	return strings.Join(pairs, ", ")
}
