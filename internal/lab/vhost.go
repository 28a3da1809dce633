package lab

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Arguments that choose the type of a queue.
var (
	Classic = amqp.Table{"x-queue-type": "classic"}
	Quorum  = amqp.Table{"x-queue-type": "quorum"}
	Stream  = amqp.Table{"x-queue-type": "stream"}
)

// VHost is one test's part of a node. Its methods fail the T that it was made with.
type VHost struct {
	Node *Node
	Name string // needs no escaping

	t    T
	mu   sync.Mutex
	conn *amqp.Connection // never publishes, so that an alarm does not block it
}

// VHost creates a vhost with a unique name, until t ends.
func (n *Node) VHost(t T) *VHost {
	t.Helper()
	name := uniqueName(t)
	n.Put(t, "vhosts/"+name, Object{})
	t.Cleanup(func() { _ = n.Call(http.MethodDelete, "vhosts/"+name, nil, nil) }) // the node may be dead
	v := n.Open(t, name)
	v.Permit(User, ".*", ".*", ".*")
	return v
}

// Open returns a vhost that exists, such as one made through another node of the cluster.
func (n *Node) Open(t T, name string) *VHost {
	v := &VHost{Node: n, Name: name, t: t}
	t.Cleanup(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.conn != nil {
			hangUp(v.conn)
		}
	})
	return v
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

func uniqueName(t T) string {
	return fmt.Sprintf("%.40s-%s", unsafeInName.ReplaceAllString(t.Name(), "-"), strings.ToLower(rand.Text()[:6]))
}

// URI returns the vhost's AMQP URI, with the administrator's login.
func (v *VHost) URI() string { return v.URIAt(v.Node.AMQP) }

// URIAt is URI by way of another address, such as that of a WAN.
func (v *VHost) URIAt(address string) string { return v.uri("amqp", address) }

// StreamURI returns the vhost's URI for the stream protocol.
func (v *VHost) StreamURI() string { return v.StreamURIAt(v.Node.Stream) }

// StreamURIAt is StreamURI by way of another address.
func (v *VHost) StreamURIAt(address string) string { return v.uri("rabbitmq-stream", address) }

func (v *VHost) uri(scheme, address string) string {
	return fmt.Sprintf("%s://%s:%s@%s/%s", scheme, User, Password, address, v.Name)
}

// Permit sets a user's permissions.
func (v *VHost) Permit(user, configure, write, read string) {
	v.t.Helper()
	v.Put("permissions", user, Object{"configure": configure, "write": write, "read": read})
}

// Put writes an object of this vhost to the management API. Its kind is the path before the vhost,
// such as "policies" or "parameters/shovel".
func (v *VHost) Put(kind, name string, body Object) {
	v.t.Helper()
	v.Node.Put(v.t, v.Path(kind, name), body)
}

// Delete deletes an object of this vhost through the management API.
func (v *VHost) Delete(kind, name string) {
	v.t.Helper()
	v.Node.Delete(v.t, v.Path(kind, name))
}

// Path returns the path of an object in the management API.
func (v *VHost) Path(kind, name string) string {
	return kind + "/" + v.Name + "/" + url.PathEscape(name)
}

// Channel opens a channel on a connection of its own, until the T ends.
func (v *VHost) Channel() *amqp.Channel {
	v.t.Helper()
	conn, err := v.dial()
	Must(v.t, err)
	v.t.Cleanup(func() { hangUp(conn) })
	ch, err := conn.Channel()
	Must(v.t, err)
	return ch
}

// Queue declares a durable queue.
func (v *VHost) Queue(name string, arguments amqp.Table) {
	v.t.Helper()
	Must(v.t, v.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	}))
}

// Exchange declares a durable exchange.
func (v *VHost) Exchange(name, kind string) {
	v.t.Helper()
	Must(v.t, v.Do(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(name, kind, true, false, false, false, nil) }))
}

// Bind binds a queue to an exchange.
func (v *VHost) Bind(queue, exchange, key string) {
	v.t.Helper()
	Must(v.t, v.Do(func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, nil) }))
}

// Inspect returns a queue's ready messages and consumers, or an error if it is missing.
func (v *VHost) Inspect(name string) (queue amqp.Queue, err error) {
	err = v.Do(func(ch *amqp.Channel) error {
		queue, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	return queue, err
}

// Depth returns how many messages are ready in a queue.
func (v *VHost) Depth(name string) int {
	v.t.Helper()
	queue, err := v.Inspect(name)
	Must(v.t, err)
	return queue.Messages
}

// WaitDepth waits until a queue exists and has exactly so many messages ready.
func (v *VHost) WaitDepth(name string, want int) {
	v.t.Helper()
	Until(v.t, fmt.Sprintf("%d messages in %s", want, name), func() error {
		queue, err := v.Inspect(name)
		if err == nil && queue.Messages != want {
			return fmt.Errorf("it has %d", queue.Messages)
		}
		return err
	})
}

// Do lends f a fresh channel, on which it must not publish. It works again after a node's restart.
func (v *VHost) Do(f func(*amqp.Channel) error) error {
	ch, err := v.openChannel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return f(ch)
}

func (v *VHost) openChannel() (*amqp.Channel, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.conn == nil || v.conn.IsClosed() {
		conn, err := v.dial()
		if err != nil {
			return nil, err
		}
		v.conn = conn
	}
	return v.conn.Channel()
}

func (v *VHost) dial() (*amqp.Connection, error) {
	return amqp.DialConfig(v.URI(), amqp.Config{Heartbeat: Patience, Properties: amqp.Table{"connection_name": "lab"}})
}

// hangUp has a deadline because a connection that an alarm has blocked never answers.
func hangUp(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }
