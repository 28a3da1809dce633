package eventexchange

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// refusalWait is the time between attempts that the broker refuses, each of which is an error in its log.
	refusalWait = time.Hour
	// maxRetry is the ceiling of the back-off after any other failure.
	maxRetry = 5 * time.Second
	// maxWaiting is how many events a subscriber may be behind. Further ones are lost.
	maxWaiting = 1024
)

var (
	errNoRoom    = errors.New("the broker has reached a limit on connections, channels or queues, and the links come first")
	errQueueGone = errors.New("the queue for events has gone")
)

// Hub keeps one connection to each cluster whose events some link of the process wants. Any goroutine may use it.
type Hub struct {
	log     *slog.Logger
	running sync.WaitGroup

	mu        sync.Mutex
	listeners []*listener
	logged    map[string]string // by cluster, the last refusal
}

func NewHub(log *slog.Logger) *Hub { return &Hub{log: log, logged: map[string]string{}} }

// listener is the connection to one cluster, for as long as it has subscribers.
type listener struct {
	hub     *Hub
	cluster config.Cluster
	stop    context.CancelFunc

	// The hub's lock guards the rest.
	subscribers map[exchangeID][]*Subscription
	state       State
	yield       context.CancelCauseFunc // ends the latest connection
}

// State says whether events arrive. Neither field is set while the listener connects.
type State struct {
	Listening bool
	Refusal   error // lasts until a person acts
}

// Subscription has the events of one exchange's bindings.
type Subscription struct {
	Events chan *Event

	listener *listener
	exchange exchangeID
	changed  wake.Signal
}

// Subscribe listens for the events of an exchange until Close, and signals each change of State.
func (h *Hub) Subscribe(network amqp091.Network, exchange config.Endpoint, changed wake.Signal) *Subscription {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.listeners, func(l *listener) bool { return reflect.DeepEqual(l.cluster, exchange.Cluster) })
	if i < 0 {
		ctx, stop := context.WithCancel(context.Background())
		l := &listener{hub: h, cluster: exchange.Cluster, stop: stop, subscribers: map[exchangeID][]*Subscription{}, yield: func(error) {}}
		network.AtLimit = nil // nothing else need make room for events
		h.running.Go(func() { l.run(ctx, network.Connector(l.cluster, l.cluster.Events.VHostOrDefault(), "", "events")) })
		i, h.listeners = len(h.listeners), append(h.listeners, l)
	}
	s := &Subscription{make(chan *Event, maxWaiting), h.listeners[i], exchangeID{exchange.VHost, exchange.Name}, changed}
	s.listener.subscribers[s.exchange] = append(s.listener.subscribers[s.exchange], s)
	return s
}

// Wait returns when every subscription is closed, and the connections have ended.
func (h *Hub) Wait() { h.running.Wait() }

// Yield frees what the hub holds at a cluster where a link has met a limit.
func (h *Hub) Yield(cluster string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.listeners {
		if l.cluster.Name == cluster {
			l.yield(errNoRoom)
		}
	}
}

// Listening reports, for each cluster whose events are wanted, whether they arrive.
func (h *Hub) Listening() map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	listening := map[string]bool{}
	for _, l := range h.listeners {
		listening[l.cluster.Name] = l.state.Listening
	}
	return listening
}

func (s *Subscription) State() State {
	s.listener.hub.mu.Lock()
	defer s.listener.hub.mu.Unlock()
	return s.listener.state
}

// Close ends the subscription. It does not wait for the connection, which ends with its last one.
func (s *Subscription) Close() {
	l, h := s.listener, s.listener.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	l.subscribers[s.exchange] = slices.DeleteFunc(l.subscribers[s.exchange], func(other *Subscription) bool { return other == s })
	if len(l.subscribers[s.exchange]) == 0 {
		delete(l.subscribers, s.exchange)
	}
	if len(l.subscribers) == 0 {
		h.listeners = slices.DeleteFunc(h.listeners, func(other *listener) bool { return other == l })
		l.stop()
	}
}

func (l *listener) run(ctx context.Context, connector *amqp091.Connector) {
	retry := backoff.Backoff{Ceiling: maxRetry}
	for {
		attempt, yield := context.WithCancelCause(ctx)
		l.hub.mu.Lock()
		l.yield = yield
		l.hub.mu.Unlock()
		yield(l.listen(attempt, connector, retry.Reset))

		wait, refused := retry.Next(), refusal(l.cluster, context.Cause(attempt))
		if l.setState(State{Refusal: refused}); refused != nil {
			wait = refusalWait
		}
		if !backoff.Sleep(ctx, wait) {
			return
		}
	}
}

// listen hands on events until ctx ends or the connection fails. That never publishes, so an alarm does not stop it.
func (l *listener) listen(ctx context.Context, connector *amqp091.Connector, worked func()) error {
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var deliveries <-chan amqp.Delivery
	if err := conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		deliveries, err = subscribe(ch)
		return err
	}); err != nil {
		return err
	}
	worked()
	l.setState(State{Listening: true})
	for {
		select {
		case d, open := <-deliveries:
			if !open {
				return errQueueGone
			}
			l.dispatch(parse(&d))
		case <-ctx.Done():
			return nil
		}
	}
}

// dispatch never waits, so that one link's trouble keeps no event from another.
func (l *listener) dispatch(exchange exchangeID, event *Event) {
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	for _, s := range l.subscribers[exchange] {
		select {
		case s.Events <- event:
		default:
		}
	}
}

// setState logs each refusal once. Any other trouble is that of the links too, and they log it.
func (l *listener) setState(state State) {
	h := l.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if state == l.state {
		return
	}
	l.state = state
	for _, subscriptions := range l.subscribers {
		for _, s := range subscriptions {
			s.changed.Send()
		}
	}
	if err := state.Refusal; err != nil && h.logged[l.cluster.Name] != err.Error() {
		h.logged[l.cluster.Name] = err.Error()
		h.log.Info("a cluster's events cannot be heard, so its bindings are only polled", "cluster", l.cluster.Name, "reason", err.Error(), "remedy", fault.Remedy(err))
	}
}
