package preflight

import (
	"cmp"
	"context"
	"slices"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// checkRename checks what a link needs to take over from its former name.
func (e *end) checkRename(ctx context.Context) {
	if e.link.RenamedFrom == "" {
		return
	}
	former := e.link
	former.Name = e.link.RenamedFrom
	lineages := []string{control.LineageQueue(e.link.Name), control.LineageQueue(former.Name)}
	declared := slices.Concat(control.OwnQueues(former), lineages)
	read := slices.Concat(lineages, []string{control.ParkedQueue(former.Name), control.PauseQueue(former.Name)})
	if e.Kind == config.Exchange {
		buffer := control.BufferQueue(former.Name)
		exchange, alternate := control.SwitchExchanges(e.link.Name)
		declared, read = append(declared, exchange, alternate), append(read, buffer, control.BindingsQueue(former.Name))
		// Permissions go by name alone, so a queue's probe serves for an exchange.
		for _, binding := range [][2]string{{buffer, exchange}, {exchange, e.Name}, {alternate, alternate}} {
			e.fail(e.lacks(probe.Bind(ctx, e.conn, binding[0], binding[1], "#"),
				"write permission on %q or read permission on %q, for moving the former buffer's bindings", binding[0], binding[1]))
		}
	}
	e.checkConfigure(ctx, declared)
	for _, queue := range read {
		e.fail(e.lacks(probe.Read(ctx, e.conn, queue), "read permission on queue %q, for taking over from the former name", queue))
	}
}

// checkRoster warns where nothing would find the buffer of a link that is renamed across a restart.
func (e *end) checkRoster(ctx context.Context) {
	if e.Kind == config.Exchange && !management.Available(e.Cluster) {
		err := cmp.Or(probe.Configure(ctx, e.conn, control.RosterQueue), probe.Read(ctx, e.conn, control.RosterQueue))
		e.warn(e.lacks(err, "configure or read permission on queue %q, by which an abandoned buffer is found without `management`", control.RosterQueue))
	}
}
