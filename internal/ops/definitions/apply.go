package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/publish"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

const (
	// maxConnections hides the round trips of a WAN. A broker that forms more quorum queues at once starts to time out.
	maxConnections = 8
	// tasksPerConnection is the fewest that make another connection worth its handshake.
	tasksPerConnection = 32
)

var errNotTried = errors.New("it was not tried")

// applier carries out a Diff.
type applier struct {
	*Diff
	connector *amqp091.Connector
	progress  func(done, total int)

	mu          sync.Mutex
	done, total int
}

// Apply creates and updates, and sets Err in each change that it could not make. An object that the broker refuses does not
// stop the others. An error, such as a lost connection, does, and another run carries on from there.
func (d *Diff) Apply(ctx context.Context, network amqp091.Network, progress func(done, total int)) error {
	a := &applier{Diff: d, connector: network.Connector(d.To.Cluster, d.To.VHost, "", "definitions"), progress: progress}
	due := map[config.DefinitionKind][]*Change{}
	for _, c := range d.Changes {
		if c.Action == Create || c.Action == Update {
			c.Err, due[c.Kind] = errNotTried, append(due[c.Kind], c)
			a.total++
		}
	}
	api := management.New(network.Dialer, d.To.Cluster)
	defer api.Close()
	for _, c := range due[config.VHosts] {
		if err := api.PutVHost(ctx, *c.vhost); err != nil {
			return err
		}
		a.settle(c, nil)
	}
	a.putPolicies(ctx, api, due[config.Policies])
	var declarations [][]*Change
	for _, c := range append(due[config.Exchanges], due[config.Queues]...) {
		declarations = append(declarations, []*Change{c})
	}
	if err := a.inParallel(ctx, declarations, a.declare); err != nil {
		return err
	}
	return a.inParallel(ctx, a.byDestination(due[config.Bindings]), a.bind)
}

func (a *applier) settle(c *Change, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	c.Err = err
	a.done++
	a.progress(a.done, a.total)
}

func (a *applier) putPolicies(ctx context.Context, api *management.Client, changes []*Change) {
	var refused *Change
	for _, c := range changes {
		if refused != nil && len(discardingKeys(*c.policy)) > 0 {
			a.settle(c, fmt.Errorf("it could discard from the queues of %s, which was refused", refused.Object))
		} else if a.settle(c, api.PutPolicy(ctx, a.To.VHost, *c.policy)); c.Err != nil {
			refused = c
		}
	}
}

// inParallel does each task on one of a few connections, and returns once all have ended.
func (a *applier) inParallel(ctx context.Context, tasks [][]*Change, do func(context.Context, *amqp091.Conn, []*Change) error) error {
	waiting := make(chan []*Change, len(tasks))
	for _, task := range tasks {
		waiting <- task
	}
	close(waiting)
	group, ctx := errgroup.WithContext(ctx)
	for range min(maxConnections, 1+len(tasks)/tasksPerConnection) {
		group.Go(func() error {
			redialer := amqp091.Redialer{Connector: a.connector} // some refusals close the connection
			defer redialer.Close()
			for task := range waiting {
				conn, err := redialer.Conn(ctx)
				if err = cmp.Or(err, ctx.Err()); err == nil {
					err = do(ctx, conn, task)
				}
				if err != nil {
					return fmt.Errorf("%s: %w", place(a.To), err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// unlessRefusal passes over a broker's answer about one object, and keeps a failure of the connection.
func unlessRefusal(err error) error {
	if amqp091.Code(err) != 0 {
		return nil
	}
	return err
}

func (a *applier) declare(ctx context.Context, conn *amqp091.Conn, task []*Change) (err error) {
	if q := task[0].queue; q != nil {
		err = publish.DeclareQueue(ctx, conn, q.Name, amqp091.Table(config.Table(q.Arguments)))
	} else {
		x := task[0].exchange
		err = conn.DeclareExchange(ctx, amqp091.Exchange{
			Name: x.Name, Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: amqp091.Table(config.Table(x.Arguments)),
		})
	}
	if unlessRefusal(err) == nil {
		a.settle(task[0], err)
	}
	return unlessRefusal(err)
}

// byDestination groups the bindings that one call can make. Those with an end that was refused are settled at once.
func (a *applier) byDestination(bindings []*Change) (tasks [][]*Change) {
	refused := map[string]bool{}
	for _, c := range a.Changes {
		if c.Kind != config.Bindings && c.Err != nil {
			refused[c.Object] = true
		}
	}
	taskOf := map[object]int{}
	for _, c := range bindings {
		source, destination := ends(*c.binding)
		if refused[named(source.kind, source.name)] || refused[named(destination.kind, destination.name)] {
			a.settle(c, errNotTried)
		} else if i, known := taskOf[destination]; known {
			tasks[i] = append(tasks[i], c)
		} else {
			taskOf[destination], tasks = len(tasks), append(tasks, []*Change{c})
		}
	}
	return tasks
}

func (a *applier) bind(ctx context.Context, conn *amqp091.Conn, task []*Change) error {
	bind, first := conn.Bind, task[0].binding
	if first.DestinationType == "exchange" {
		bind = conn.BindExchange
	}
	bindings := make([]amqp091.Binding, len(task))
	for i, c := range task {
		bindings[i] = identify(*c.binding).Binding
	}
	outcomes, err := bind(ctx, first.Destination, bindings)
	for i, c := range task {
		if outcome, tried := outcomes[bindings[i]]; tried {
			a.settle(c, outcome)
		} else if unlessRefusal(err) == nil {
			a.settle(c, cmp.Or(err, errNotTried))
		}
	}
	return unlessRefusal(err)
}
