package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
)

// checkPermissions tries each need on the broker, with calls that change nothing.
func (e *linkEnd) checkPermissions(ctx context.Context, needs []permission.Need) {
	unbindable := map[string]bool{} // a queue that cannot be bound is one finding, however many keys it has
	for _, need := range needs {
		switch {
		case need.Description == "":
		case need.Queues != nil:
			e.checkDeclares(ctx, need)
		case need.Bind == nil:
			e.add(e.lacks(e.probe(ctx, need), need.Description), need.Optional)
		case !unbindable[need.Name]:
			err := probe.CheckBind(ctx, e.conn, need.Name, need.Bind.Exchange, need.Bind.Key)
			unbindable[need.Name] = err != nil
			e.add(e.lacks(err, need.Description), need.Optional)
		}
	}
}

func (e *linkEnd) probe(ctx context.Context, need permission.Need) (err error) {
	if need.Access&permission.Write != 0 {
		var alarm string
		if alarm, err = probe.CheckWrite(ctx, e.connector, need.Name); alarm != "" {
			e.warn(fault.With(fmt.Errorf("the broker has an alarm: %s", alarm), "Free memory or disk on it."))
		}
	}
	if need.Access&permission.Configure != 0 {
		err = cmp.Or(err, probe.CheckConfigure(ctx, e.conn, need.Name))
	}
	if need.Access&permission.Read != 0 {
		err = cmp.Or(err, probe.CheckRead(ctx, e.conn, need.Name))
	}
	return err
}

func (e *linkEnd) checkDeclares(ctx context.Context, need permission.Need) {
	var denied []string
	for _, queue := range need.Queues {
		if err := probe.CheckConfigure(ctx, e.conn, queue); errors.Is(err, probe.ErrDenied) {
			denied = append(denied, queue)
		} else {
			e.fail(err)
		}
	}
	if denied != nil {
		e.fail(fault.With(e.lacks(probe.ErrDenied, need.Description+" "+strings.Join(denied, ", ")), e.setupRemedy()+", or set `declare: false` under `from`."))
	}
}

// lacks turns a probe's refusal into an error that names the permission.
func (e *linkEnd) lacks(err error, what string) error {
	if errors.Is(err, probe.ErrDenied) {
		return fault.With(fmt.Errorf("the user lacks %s", what), e.setupRemedy()+".")
	}
	return err
}

func (e *linkEnd) setupRemedy() string {
	return fmt.Sprintf("Apply the permissions that `wanbridge setup --site %s` prints", e.at.Cluster.Name)
}
