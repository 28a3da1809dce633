package control

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Prefix starts the name of every queue that wanbridge makes for itself. A link's name has no dot,
// so what follows a second dot says which of the link's queues it is.
const Prefix = "wanbridge."

// BufferQueue holds an exchange link's messages at the source.
func BufferQueue(link string) string { return Prefix + link }

// ParkedQueue holds what a link could not deliver.
func ParkedQueue(link string) string { return Prefix + link + ".parked" }

// PauseQueue holds a message while a link is paused. It always exists, because looking for a missing
// queue is an error in the broker's log.
func PauseQueue(link string) string { return Prefix + link + ".pause" }

// WitnessQueue exists while a link is paused. Its name ends as the pause queue's does, so that a policy's
// pattern is unlikely to match only one of them.
func WitnessQueue(link string) string { return Prefix + link + ".witness.pause" }

// NoteQueue exists while a link is paused, and says by whom and why.
func NoteQueue(link string) string { return Prefix + link + ".note.pause" }

// PausedMarker exists while a link is paused.
func PausedMarker(link string) string { return Prefix + link + ".paused" }

// UnpausedMarker exists until a link is paused, so that a running link need not look for something missing.
func UnpausedMarker(link string) string { return Prefix + link + ".unpaused" }

// RewriteMarker exists while a command writes a link's parked messages afresh, and after one that crashed.
func RewriteMarker(link string) string { return ParkedQueue(link) + ".rewriting" }

// removalQueue exists while a command removes messages from a buffer or a parked queue, and shortly after.
func removalQueue(queue string) string { return queue + ".taking" }

// BindingsQueue holds the record of what an exchange link's buffer is bound for.
func BindingsQueue(link string) string { return Prefix + link + ".bindings" }

// ReplayExchange leads to a link's source queue while parked messages are replayed.
func ReplayExchange(link string) string { return Prefix + link + ".replay" }

// ReplyQueuePrefix and a random word name the queue at a link's destination that stands for one reply address.
func ReplyQueuePrefix(link string) string { return Prefix + link + ".reply." }

// IsReplyQueue reports whether a name could be that of some link's reply queue.
func IsReplyQueue(name string) bool { return replyQueue.MatchString(name) }

var replyQueue = regexp.MustCompile(`^wanbridge\.[^.]+\.reply\.[A-Z2-7]+$`)

// OriginQueue stays empty. It records which stream a link to a queue or an exchange is reading.
func OriginQueue(link string) string { return Prefix + link + ".origin" }

// LineageQueue holds the record of a rename.
func LineageQueue(link string) string { return Prefix + link + ".lineage" }

// EventsQueue exists for an hour after a link has lost messages, or may have.
func EventsQueue(link string) string { return Prefix + link + ".events" }

// SwitchExchanges exist while the bindings of a former buffer move to the link's.
func SwitchExchanges(link string) (exchange, alternate string) {
	return Prefix + link + ".switch", Prefix + link + ".switch.alternate"
}

// InterimName names a link's queues while those of its own name are still another link's.
func InterimName(link string) string { return link + ".interim" }

// storedName matches a link's name and its interim name.
var storedName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,200}(\.interim)?$`)

// IsLinkName reports whether a name that was read from a broker could be a link's.
func IsLinkName(name string) bool { return storedName.MatchString(name) }

// Content is what one of a link's queues holds.
type Content int

const (
	Signals  Content = iota // at most the message that orders a pause
	Messages                // applications' messages
	Records                 // the link's own notes, which are nobody's data
)

// DurableQueue is a queue that outlives the link that declared it.
type DurableQueue struct {
	Name, Link string
	Content    Content
	Buffered   bool // only a link from an exchange has it
}

// DurableQueues lists all that a link of this name can leave behind. Its leases go with their connection,
// and its witness and note queues with its pause queue.
func DurableQueues(link string) []DurableQueue {
	return []DurableQueue{
		{BufferQueue(link), link, Messages, true},
		{ParkedQueue(link), link, Messages, false},
		{PauseQueue(link), link, Signals, false},
		{OriginQueue(link), link, Signals, false},
		{ActiveQueue(link), link, Signals, false},
		{EventsQueue(link), link, Signals, false},
		{BindingsQueue(link), link, Records, true},
		{LineageQueue(link), link, Records, false},
	}
}

// ParseQueueName finds the DurableQueue that has a name, if any has.
func ParseQueueName(name string) (DurableQueue, bool) {
	link, _, _ := strings.Cut(strings.TrimPrefix(name, Prefix), ".")
	for _, q := range DurableQueues(link) {
		if q.Name == name && IsLinkName(link) {
			return q, true
		}
	}
	return DurableQueue{}, false
}

// RosterQueue holds the names of the links that have run in a vhost which has no management API.
const RosterQueue = Prefix + "@links"

// DemandMarkerPrefix starts the names of the queues by which on-demand links recognise each other. They belong
// to no one link, hold nothing, and expire by themselves.
const DemandMarkerPrefix = Prefix + "@demand."

// DemandMarkerQueue is consumed by each on-demand link that consumes a queue.
func DemandMarkerQueue(queue string) string {
	sum := sha256.Sum256([]byte(queue))
	return fmt.Sprintf("%s%x", DemandMarkerPrefix, sum[:8])
}

// LeaseQueue is exclusive. The replica that has declared it is the one that sends.
func LeaseQueue(link string) string { return Prefix + link + ".lease" }

// SpareOf names the stand-in for an exclusive queue that is stranded on a dead node.
func SpareOf(lease string) string { return lease + ".spare" }

// ActiveQueue stays empty. The holder of the lease consumes it, where the source would not show that there is one.
func ActiveQueue(link string) string { return Prefix + link + ".active" }

// BindingLeaseQueue is exclusive. It chooses the replica that binds the buffer of a link that takes no lease.
func BindingLeaseQueue(link string) string { return LeaseQueue(link) + ".bindings" }

// identityQueue is held together with the lease, and tells a link's replicas from another link with the same
// name: the queue's name depends on the destination.
func identityQueue(link config.Link) string {
	to := link.To
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %q", to.Cluster.Name, to.VHost, to.Kind, to.Name))
	return fmt.Sprintf("%s.%x", LeaseQueue(link.Name), sum[:6])
}

// ReplayedFromHeader holds the exchange to which a replayed message was first published.
const ReplayedFromHeader = "x-wanbridge-replayed-from"
