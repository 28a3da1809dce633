package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire"
)

// The keys by which a queue discards.
const (
	Expires        = "expires"
	MessageTTL     = "message-ttl"
	MaxLength      = "max-length"
	MaxLengthBytes = "max-length-bytes"
	Overflow       = "overflow"
	DeliveryLimit  = "delivery-limit"
)

const (
	// NoByteLimit is a max-length-bytes that no queue reaches, and the largest integer that JSON's readers keep exact.
	NoByteLimit = 1<<53 - 1
	// ShieldPriority is that of the policies that keep all others off wanbridge's queues.
	ShieldPriority = 1000

	dropHead, rejectPublish = "drop-head", "reject-publish"
)

// Role is what a queue is for, which decides the limits that are harmless to it.
type Role int

const (
	Record Role = iota // a few small messages of the link's own
	Buffer             // applications publish to it, so a message that it rejects does not cross
	Parked             // the link publishes to it, and keeps a message that it rejects
)

// unreachableLimits has, for each key, the lowest value that a queue in this role never reaches.
func (r Role) unreachableLimits() map[string]int64 {
	limits := map[string]int64{
		Expires: math.MaxInt64, MessageTTL: math.MaxInt64, MaxLength: math.MaxInt32, MaxLengthBytes: 1 << 50, DeliveryLimit: 100_000,
	}
	if r == Record {
		limits[MaxLength], limits[MaxLengthBytes] = 1000, 64<<20
	}
	return limits
}

// Queue is one of a link's own queues.
type Queue struct {
	Name string
	Role Role
	// Arguments are those that the file asks for. Without a type among them, it may be classic or quorum.
	Arguments amqp.Table
}

// Threat is a key of a policy by which a queue could discard.
type Threat struct {
	Policy Policy
	Key    string
	Queue  Queue
	// Intended says that the operator wants the limit: the file asks for it too, or the policy is the buffer's own.
	Intended bool
}

// Setting is the key with its value, and where the messages go.
func (t Threat) Setting() string {
	setting := fmt.Sprintf("%s: %v", t.Key, t.Policy.Definition[t.Key])
	exchange, _ := t.Policy.Definition["dead-letter-exchange"].(string)
	if exchange != "" && t.Key != Expires && t.Queue.Arguments["x-dead-letter-exchange"] == nil {
		setting += fmt.Sprintf(" (dead-lettering to %q)", exchange)
	}
	return setting
}

// Limit is the key's value, if that is a number.
func (t Threat) Limit() int64 {
	n, _ := t.Policy.Definition[t.Key].(int64)
	return n
}

// Threats returns the ways in which the policies could make a queue discard, on a broker of this version.
func (s *Set) Threats(q Queue, version wire.Version) (threats []Threat) {
	asked, _ := q.Arguments[amqp.QueueTypeArg].(string)
	known := cmp.Or(s.types[q.Name], asked)
	for _, queueType := range []string{amqp.QueueTypeQuorum, amqp.QueueTypeClassic} {
		if known != "" && known != queueType {
			continue
		}
		policies := slices.Concat(selectPolicies(s.ordinary, q.Name, queueType, version), selectPolicies(s.operator, q.Name, queueType, version))
		for _, t := range q.threats(policies, queueType, version) {
			if !slices.ContainsFunc(threats, func(o Threat) bool { return o.Key == t.Key && o.Policy.String() == t.Policy.String() }) {
				threats = append(threats, t)
			}
		}
	}
	return threats
}

// overflow returns what a full queue does, and the policy that decides it, if one does.
func (q Queue) overflow(policies []Policy, queueType string) (overflow string, by Policy) {
	asked, _ := q.Arguments[amqp.QueueOverflowArg].(string)
	overflow = cmp.Or(asked, dropHead)
	for _, p := range policies { // the operator's comes last, and wins
		if set, ok := p.Definition[Overflow].(string); ok && (asked == "" || queueType == amqp.QueueTypeQuorum) {
			overflow, by = set, p
		}
	}
	if overflow == "reject-publish-dlx" && queueType == amqp.QueueTypeQuorum {
		overflow = dropHead // which is what a quorum queue falls back to
	}
	return overflow, by
}

// threats checks each limit by itself, since a broker enforces the lowest among policies and arguments alike.
func (q Queue) threats(policies []Policy, queueType string, version wire.Version) (threats []Threat) {
	asked, _ := q.overflow(nil, queueType)
	overflow, overriding := q.overflow(policies, queueType)
	// Where several policies may apply, the broker may choose one that does not set reject-publish.
	rejects := strings.HasPrefix(overflow, rejectPublish) &&
		(len(policies) < 2 || len(policies) == 2 && policies[0].Operator != policies[1].Operator)

	unreachable := q.Role.unreachableLimits()
	for _, p := range policies {
		for _, key := range []string{Expires, MessageTTL, MaxLength, MaxLengthBytes, DeliveryLimit} {
			n, set := p.Definition[key].(int64)
			switch {
			case !set || n >= unreachable[key]:
			case key == DeliveryLimit && n < 0 && !version.Is(3): // no limit; before 4.0, no redelivery
			case q.Role == Parked && rejects && (key == MaxLength || key == MaxLengthBytes):
			default:
				wanted, isAsked := q.Arguments["x-"+key].(int64)
				threats = append(threats, Threat{p, key, q, q.Role == Buffer && (q.isOwnPolicy(p) || isAsked && wanted <= n)})
			}
		}
	}
	limited := q.Arguments[amqp.QueueMaxLenArg] != nil || q.Arguments[amqp.QueueMaxLenBytesArg] != nil
	if limited && overflow != asked {
		threats = append(threats, Threat{overriding, Overflow, q, q.isOwnPolicy(overriding)})
	}
	return threats
}

// isOwnPolicy reports whether a policy was written for a buffer: it names wanbridge, and does not match the parked queue.
func (q Queue) isOwnPolicy(p Policy) bool {
	return p.matches != nil && strings.Contains(p.Pattern, "wanbridge") && !p.matches(q.Name+".parked")
}

// DiscardingArgument names an argument by which a queue discards what nobody consumes, if it has one.
func DiscardingArgument(arguments amqp.Table) string {
	keys := []string{Expires}
	if arguments["x-dead-letter-exchange"] == nil {
		keys = append(keys, MessageTTL)
		if overflow, _ := (Queue{Arguments: arguments}).overflow(nil, amqp.QueueTypeClassic); overflow == dropHead {
			keys = append(keys, MaxLength, MaxLengthBytes)
		}
	}
	for _, key := range keys {
		if arguments["x-"+key] != nil {
			return "x-" + key
		}
	}
	return ""
}

// Describe names each policy of the threats, with its settings and the queues that it threatens.
func Describe(threats []Threat) string {
	var names, sentences []string
	settings, queues := map[string][]string{}, map[string][]string{}
	add := func(list []string, item string) []string {
		if slices.Contains(list, item) {
			return list
		}
		return append(list, item)
	}
	for _, t := range threats {
		name := t.Policy.String()
		names, settings[name], queues[name] = add(names, name), add(settings[name], t.Setting()), add(queues[name], t.Queue.Name)
	}
	for _, name := range names {
		sentences = append(sentences, fmt.Sprintf("the %s, with %s, could discard from %s",
			name, strings.Join(settings[name], " and "), strings.Join(queues[name], ", ")))
	}
	return strings.Join(sentences, "; ")
}
