// Package probe finds out what a user may do, and what kind a queue or an exchange is, without changing anything.
//
// A broker checks permission before it checks arguments. So each probe is a call with an argument that
// no broker accepts: it never takes effect, and the way in which it fails is the answer.
package probe

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// invalid is the value that no broker accepts for the arguments in which it is used.
const invalid = "wanbridge-probe"

// apiTimeout keeps a management API that does not answer from holding up a link.
const apiTimeout = 3 * time.Second

// askAPI calls a cluster's management API, and reports whether it has one that answered in time.
func askAPI[T any](ctx context.Context, dialer *dial.Dialer, cluster config.Cluster, question func(context.Context, *management.Client) (T, error)) (T, bool) {
	api := management.New(dialer, cluster)
	defer api.Close()
	answer, err := question(management.WithAnswerTimeout(ctx, apiTimeout), api)
	return answer, err == nil
}
