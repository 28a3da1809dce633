package test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func limitVHost(t *testing.T, v *lab.VHost, limit string, value int) {
	v.Node.Put(t, "vhost-limits/"+v.Name+"/"+limit, lab.Object{"value": value})
}

// limitedUser returns a cluster's entry, with no management, for a new user who has a limit.
func limitedUser(t *testing.T, v *lab.VHost, limit string, value int) string {
	user := v.Node.AddUser(t, "secret", "")
	v.Permit(user, ".*", ".*", ".*")
	v.Node.Put(t, "user-limits/"+user+"/"+limit, lab.Object{"value": value})
	return fmt.Sprintf(`uri: "amqp://%s:secret@%s/%s"`, user, v.Node.AMQP, v.Name)
}

func waitLimit(s *sidecar.Sidecar, reason, remedy string) {
	s.WaitLink("a", "naming "+reason, func(l bridge.LinkStatus) bool {
		return strings.Contains(l.Reason, reason) && strings.Contains(l.Remedy, remedy)
	})
}

func TestAFullVHostIsNamedByTheLinkAndByTheCheck(t *testing.T) {
	t.Parallel()
	const (
		mirror   = "name: a, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}"
		toAQueue = "name: a, from: {cluster: eu, stream: audit}, to: {cluster: us, queue: in}"
	)
	for name, c := range map[string]struct {
		link, limit string
		atSource    bool
		value       int
	}{
		"the link's queues":     {deskQueueLink, "max-queues", true, 2},
		"a stream's origin":     {toAQueue, "max-queues", true, 2},
		"a mirror's stream":     {mirror, "max-queues", false, 0},
		"a destination's login": {deskQueueLink, "max-connections", false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			if c.link == mirror && usNode.Version(t).Is(3, 10) {
				t.Skip("this version lets the stream protocol create a stream beyond max-queues")
			}
			d.eu.Queue("out", nil)
			d.eu.Queue("audit", lab.Stream)
			full := d.us
			if c.atSource {
				full = d.eu
			}
			d.euAccess, d.usAccess = streamAccess(d.eu.URI(), d.eu.StreamURI()), streamAccess(d.us.URI(), d.us.StreamURI())
			limitVHost(t, full, c.limit, c.value)
			named := fmt.Sprintf("the vhost's %s (%d) is reached", c.limit, c.value)
			wantFailure(t, d.checkOnline(c.link), named, "set_vhost_limits")

			s := sidecar.Start(t, d.file(c.link))
			waitLimit(s, named, "set_vhost_limits")
			limitVHost(t, full, c.limit, -1)
			s.WaitRunning()
		})
	}
}

func TestOnlineCheckCountsWhatTheLinksNeed(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("out", nil)
	link := deskQueueLink + ", lanes: 4"
	limitVHost(t, d.eu, "max-queues", 2)
	limitVHost(t, d.us, "max-connections", 3)
	wantFailure(t, d.checkOnline(link), "the vhost's max-queues (2)", "(connections: 4): the vhost's max-connections (3)")
	limitVHost(t, d.eu, "max-queues", -1)
	limitVHost(t, d.us, "max-connections", -1)

	for _, limit := range []string{"max-connections", "max-channels"} {
		d.usAccess = limitedUser(t, d.us, limit, 2)
		wantFailure(t, d.checkOnline(link), "the user's "+limit+" (2) is reached")
	}
	d.wantObjects(d.eu, "queues", "out")
	d.wantObjects(d.us, "queues")

	// A link that is running has its connections, and needs no room for as many again.
	d.usAccess = limitedUser(t, d.us, "max-connections", 7)
	sidecar.Start(t, d.file(link)).WaitRunning()
	wantSuccess(t, d.checkOnline(link), "the brokers are ready")
}

func TestManyBindingsAreBoundOnTheChannelsThatAUserMayHave(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "direct")
	d.euAccess = limitedUser(t, d.eu, "max-channels", 20)
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	s := sidecar.Start(t, d.file("name: a, from: {cluster: eu, exchange: orders, bindings: ["+strings.Join(keys, ", ")+"]}, to: {cluster: us, queue: in}"))
	lab.Until(t, "every key is bound", func() error {
		var bindings []struct{}
		if d.eu.Node.Get(t, d.eu.Path("exchanges", "orders")+"/bindings/source", &bindings); len(bindings) != len(keys) {
			return fmt.Errorf("%d are", len(bindings))
		}
		return nil
	})
	s.WaitRunning()
}

// hostedPlan closes a connection at its 1,001st delivery since the last connection.start, as CloudAMQP's shared
// plans do if none was acked. It returns messages whose body frames are just long enough to be made into the close.
func hostedPlan(d *desk, count int) []amqp.Publishing {
	const reason = "CONNECTION_FORCED - Too many unacked messages (max 1000)"
	closing := binary.BigEndian.AppendUint16([]byte{0, 10, 0, 50}, amqp.ConnectionForced)
	closing = append(append(append(closing, byte(len(reason))), reason...), 0, 0, 0, 0)
	host, delivered := lab.NewMeddler(d.t, d.eu.Node.AMQP), 0
	host.Edit(func(f lab.Frame) bool {
		if strings.HasPrefix(string(f[7:]), "\x00\x0a\x00\x0a") {
			delivered = 0
		} else if f[0] == 3 {
			if delivered++; delivered == 1001 {
				copy(f, []byte{1, 0, 0})
				copy(f[7:], closing)
			}
		}
		return true
	})
	d.euAccess = fmt.Sprintf("uri: %q", d.eu.URIAt(host.Address))
	messages := make([]amqp.Publishing, count)
	for i := range messages {
		messages[i].Body = make([]byte, len(closing))
	}
	return messages
}

func TestALimitOnUnackedMessagesIsNamed(t *testing.T) {
	t.Parallel()
	const named = "unacked messages (1000) is reached"
	d := newDesk(t)
	messages := hostedPlan(d, 1100)
	for _, queue := range []string{"out", "wanbridge.a.parked"} {
		d.eu.Queue(queue, nil)
		d.eu.Post("", queue, messages...)
	}
	wantFailure(t, sidecar.Run(t, "parked", "list", "a", "--config", d.write(deskQueueLink)), named, "max_prefetch")
	wantSuccess(t, sidecar.Run(t, "parked", "list", "a", "--config", d.write(deskQueueLink+", max_prefetch: 500")), "the first 500")

	s := sidecar.Start(t, d.file(deskQueueLink+", prefetch: 2000"))
	s.WaitLog(named)
	s.WaitLog("max_prefetch")
}

func TestAVHostWhoseNameStartsWithASlashIsToldHowToWriteIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.euAccess = streamAccess(d.eu.URI()+"-shop", d.eu.StreamURI()+"-shop")
	result := d.checkOnline("name: a, from: {cluster: eu, stream: audit}, to: {cluster: us, stream: audit}")
	if wantFailure(t, result); strings.Count(result.Stderr, "write %2F"+d.eu.Name+"-shop") != 2 {
		t.Errorf("AMQP and the stream protocol should both advise %%2F:\n%s", result.Stderr)
	}
}
