package preflight

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	reports "github.com/wanbridge/wanbridge/internal/rabbitmq/report"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// CheckReports tries the permissions for the fleet view, at each cluster about which Check has found no error.
// Messages flow without reports, so all that it finds are warnings.
func CheckReports(ctx context.Context, file *config.Config, network amqp091.Network, earlier []Finding) (findings []Finding) {
	routes := plan.ReportRoutes(file)
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		r, vhost := report{subject: "cluster " + name}, routes[name].Cluster.VHost
		if slices.ContainsFunc(earlier, func(f Finding) bool { return f.Subject == r.subject && !f.Warning }) {
			continue
		}
		const orDoWithout = ", or set `reports: false` on the cluster."
		switch err := tryReports(ctx, routes[name], network); {
		case errors.Is(err, probe.ErrDenied):
			r.warn(fault.With(fmt.Errorf("vhost %q: the user lacks permission on %q, by which sidecars show each other's links", vhost, reports.Exchange),
				fmt.Sprintf("Apply the permissions that `wanbridge setup --site %s` prints", name)+orDoWithout))
		case amqp091.IsNotAllowed(err) && amqp091.Limited(err) == 0:
			r.warn(fault.With(fmt.Errorf("the user may not enter the default vhost %q, in which sidecars show each other's links", vhost),
				"Give the cluster's uri a vhost that its links use"+orDoWithout))
		case err != nil && amqp091.Limited(err) == 0: // checkCapacity names a limit
			r.warn(fmt.Errorf("no reports would pass: %w", err))
		}
		findings = append(findings, r.findings...)
	}
	return findings
}

func tryReports(ctx context.Context, route plan.ReportRoute, network amqp091.Network) error {
	connector := network.Connector(route.Cluster, route.Cluster.VHost, "", "check")
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// Permissions go by name alone, so a queue's probe serves for an exchange.
	err = probe.CheckConfigure(ctx, conn, reports.Exchange)
	if queue := reports.Exchange + ".check"; route.Listens {
		err = errors.Join(err, probe.CheckConfigure(ctx, conn, queue), probe.CheckRead(ctx, conn, queue), probe.CheckBind(ctx, conn, queue, reports.Exchange, ""))
	}
	if err == nil {
		_, err = probe.CheckWrite(ctx, connector, reports.Exchange)
	}
	return err
}
