package preflight

import (
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/definitions"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// checkDefinitions tries the logins of the file's definitions. A site's sidecar does not need them, and may lack their secrets.
func checkDefinitions(ctx context.Context, file *config.Config, network amqp091.Network) (findings []Finding) {
	if file.Site != "" && len(file.Links) > 0 {
		return nil
	}
	for _, d := range file.Definitions {
		r := &report{subject: "definitions " + d.Name}
		diff, err := definitions.Compare(ctx, network.Dialer, d, definitions.Options{})
		if r.fail(err); err == nil {
			checkDefinitionsUser(ctx, r, diff, network)
		}
		findings = append(findings, r.findings...)
	}
	return findings
}

func checkDefinitionsUser(ctx context.Context, r *report, diff *definitions.Diff, network amqp091.Network) {
	api := management.New(network.Dialer, diff.To.Cluster)
	defer api.Close()
	user, err := api.WhoAmI(ctx)
	r.fail(err)
	need := func(tag, purpose string) {
		if err == nil && !user.May(tag) {
			r.fail(fault.With(fmt.Errorf("the user %q of %s lacks the tag %s, which it takes to %s", user.Name, diff.To.Cluster.Name, tag, purpose),
				"Add the tag with rabbitmqctl set_user_tags, or copy fewer `kinds`."))
		}
	}
	if diff.Copies(config.Policies) {
		need(management.Policymaker, "copy policies")
	}
	missing := diff.With(definitions.Create)
	if slices.ContainsFunc(missing, func(c *definitions.Change) bool { return c.Kind == config.VHosts }) {
		need(management.Administrator, "create the vhost")
	} else if conn, err := network.Connector(diff.To.Cluster, diff.To.VHost, "", "check").Connect(ctx); err != nil {
		r.fail(err)
	} else {
		conn.Close()
	}
	if len(missing) > 0 {
		r.warn(fault.With(fmt.Errorf("%s lacks %s", diff.To.Cluster.Name, definitions.Tally(missing)), "Run `wanbridge definitions apply`."))
	}
}
