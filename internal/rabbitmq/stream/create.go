package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// arguments are named as for a queue, but without the x- in front.
func arguments(retention config.Retention, declared config.Table) map[string]string {
	all := map[string]string{}
	for name, value := range declared {
		all[strings.TrimPrefix(name, "x-")] = fmt.Sprint(value)
	}
	if retention.MaxAge > 0 {
		all["max-age"] = fmt.Sprintf("%ds", (retention.MaxAge+time.Second-1)/time.Second)
	}
	if retention.MaxBytes > 0 {
		all["max-length-bytes"] = strconv.FormatInt(retention.MaxBytes, 10)
	}
	if retention.MaxSegmentBytes > 0 {
		all["stream-max-segment-size-bytes"] = strconv.FormatInt(retention.MaxSegmentBytes, 10)
	}
	return all
}

// model is the source stream that a missing destination is created like.
type model struct {
	config.Endpoint
	dialer *dial.Dialer
	notice func(text string)
}

// describe returns the model's arguments, and what the operator should know if they are not the whole story.
// A policy is not turned into arguments, since an application's own declaration would then fail.
func (m *model) describe(ctx context.Context) (all map[string]string, caveat string) {
	if !management.Available(m.Cluster) {
		return map[string]string{}, fmt.Sprintf("The source's retention is unknown: set management on %s, or to.retention", m.Cluster.Name)
	}
	client := management.New(m.dialer, m.Cluster)
	defer client.Close()
	source, err := client.Queue(ctx, m.VHost, m.Name)
	if err != nil {
		return map[string]string{}, "The source's retention is unknown: " + err.Error()
	}
	delete(source.Arguments, "x-queue-type")
	if source.EffectivePolicy["max-age"] != nil || source.EffectivePolicy["max-length-bytes"] != nil {
		caveat = fmt.Sprintf("The source has its retention from the policy %q, which this stream needs too", source.Policy)
	}
	return arguments(config.Retention{}, config.Table(source.Arguments)), caveat
}

// make creates a stream or a super stream, which another replica may have been first to do. The
// file's arguments win over the model's.
func (e *endpoint) make(ctx context.Context, create func(arguments map[string]string) error) error {
	all, caveat := map[string]string{}, ""
	if e.model != nil {
		all, caveat = e.model.describe(ctx)
	}
	maps.Copy(all, e.create)
	switch err := create(all); {
	case errors.Is(err, streamwire.ErrExists):
		return nil
	case errors.Is(err, streamwire.ErrCondition):
		if limit := e.limitBehind(ctx, err); limit != nil {
			return limit
		}
		return fault.With(e.explain("create", err), "Check the name and the retention, and that no queue of another type has the name.")
	case errors.Is(err, streamwire.ErrAccess):
		return fault.With(e.explain("create", err), "Create it yourself, or give the user configure permission on it.")
	case err != nil:
		return e.explain("create", err)
	}
	if caveat != "" && e.create["max-age"] == "" && e.create["max-length-bytes"] == "" {
		e.model.notice(fmt.Sprintf("created %s with %s. %s", e, spell(all), caveat))
	}
	return nil
}

func spell(arguments map[string]string) string {
	var pairs []string
	if arguments["max-age"] == "" && arguments["max-length-bytes"] == "" {
		pairs = append(pairs, "no retention")
	}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		pairs = append(pairs, name+"="+arguments[name])
	}
	return strings.Join(pairs, ", ")
}
