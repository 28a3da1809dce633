package policy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

func listed(t *testing.T, text string) (policies []management.Policy) {
	t.Helper()
	if err := json.Unmarshal([]byte("["+text+"]"), &policies); err != nil {
		t.Fatal(err)
	}
	return policies
}

func rule(name, pattern string, priority int, definition string) string {
	return fmt.Sprintf(`{"name": %q, "pattern": %q, "priority": %d, "apply-to": "all", "definition": {%s}}`, name, pattern, priority, definition)
}

func TestThreatsAreThoseOfThePoliciesThatABrokerWouldApply(t *testing.T) {
	quorum, classic := amqp.Table{"x-queue-type": "quorum"}, amqp.Table{"x-queue-type": "classic"}
	parked, buffer := Queue{"wanbridge.a.parked", Parked, quorum}, Queue{"wanbridge.a", Buffer, quorum}
	limited := func(queueType string) Queue {
		return Queue{"wanbridge.a", Buffer, amqp.Table{"x-queue-type": queueType, "x-max-length": int64(10), "x-overflow": "reject-publish"}}
	}
	all := func(definition string) string { return rule("all", "", 0, definition) }
	ttl, shield := all(`"message-ttl": 5`), rule("shield", `^wanbridge\.`, 9, fmt.Sprint(`"max-length-bytes": `, NoByteLimit))
	for _, c := range []struct {
		name, ordinary, operator, version string
		queue                             Queue
		want                              string
	}{
		{"a catch-all", ttl, "", "4.2.5", parked, "all message-ttl"},
		{"a shield", ttl + "," + shield, ttl + "," + shield, "4.2.5", parked, ""},
		{"a shield of the wrong kind", shield, ttl, "4.2.5", parked, "all message-ttl"},
		{"a tie", rule("harmless", "", 0, `"overflow": "drop-head"`) + "," + ttl, "", "4.2.5", parked, "all message-ttl"},
		{"a look-ahead", rule("p", `^(?!amq\.)`, 0, `"expires": 5`), "", "4.2.5", parked, "p expires"},
		{"a look-ahead that spares", rule("p", `^(?!wanbridge\.)`, 0, `"expires": 5`), "", "4.2.5", parked, ""},
		{"an unreadable pattern hides nothing", rule("p", `(*ANY)x`, 9, `"expires": 5`) + "," + ttl, "", "4.2.5", parked, "p expires, all message-ttl"},
		{"a key that quorum queues lack", rule("lazy", "", 9, `"queue-mode": "lazy", "expires": 5`) + "," + ttl, "", "3.13.7", parked, "all message-ttl"},
		{"a key that classic queues lack", all(`"delivery-limit": 5, "expires": 5`), "", "4.2.5", Queue{"wanbridge.a", Buffer, classic}, ""},
		{"a queue of unknown type", all(`"delivery-limit": 5`), "", "4.2.5", Queue{"wanbridge.a", Buffer, nil}, "all delivery-limit"},
		{"other objects", strings.Replace(ttl, `"apply-to": "all"`, `"apply-to": "classic_queues"`, 1), "", "4.2.5", parked, ""},
		{"no delivery limit", all(`"delivery-limit": -1`), "", "4.2.5", parked, ""},
		{"no redelivery", all(`"delivery-limit": -1`), "", "3.10.8", parked, "all delivery-limit"},
		{"dead-lettering alone", all(`"dead-letter-exchange": "dlx"`), "", "4.2.5", buffer, ""},
		{"a parked queue that rejects", all(`"max-length": 5, "overflow": "reject-publish"`), "", "4.2.5", parked, ""},
		{"the operator's overflow", all(`"max-length": 5, "overflow": "reject-publish"`), all(`"overflow": "drop-head"`), "4.2.5", parked, "all max-length"},
		{"a buffer that rejects", all(`"max-length-bytes": 5, "overflow": "reject-publish"`), "", "4.2.5", buffer, "all max-length-bytes"},
		{"a limit above the file's", all(`"max-length": 11`), "", "4.2.5", limited("quorum"), ""},
		{"a limit below the file's", all(`"max-length": 9`), "", "4.2.5", limited("quorum"), "all max-length"},
		{"a quorum queue's overflow", all(`"overflow": "drop-head"`), "", "4.2.5", limited("quorum"), "all overflow"},
		{"a classic queue's overflow", all(`"overflow": "drop-head"`), "", "4.2.5", limited("classic"), ""},
		{"a buffer's own policy", rule("own", `^wanbridge\.a$`, 0, `"max-length": 5`), "", "4.2.5", buffer, ""},
		{"a match by accident", rule("p", `\.a$`, 0, `"max-length": 5`), "", "4.2.5", buffer, "p max-length"},
	} {
		var got []string
		for _, threat := range NewSet(listed(t, c.ordinary), listed(t, c.operator), nil).Threats(c.queue, wire.Version(c.version)) {
			if !threat.Intended {
				got = append(got, threat.Policy.Name+" "+threat.Key)
			}
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// serve is an API with these replies, by kind of object. It refuses the others.
func serve(t *testing.T, replies map[string]string) (at config.Endpoint, requests *atomic.Int64) {
	requests = &atomic.Int64{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if reply, ok := replies[strings.Split(r.URL.Path, "/")[2]]; ok {
			_, _ = fmt.Fprintf(w, "[%s]", reply)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	at.VHost, at.Cluster.Management.Addresses = "v", []config.Address{{HostPort: server.Listener.Addr().String()}}
	return at, requests
}

func TestAThousandLinksAskAsOne(t *testing.T) {
	at, requests := serve(t, map[string]string{"policies": "", "operator-policies": ""})
	dialer, began := dial.New(nil), time.Now()
	for range 1000 {
		w := Watch(dialer, at)
		t.Cleanup(w.Close)
		if reading := w.Latest(t.Context()); reading.Set == nil {
			t.Fatal(reading.Err)
		}
	}
	if got, most := requests.Load(), 2*int64(2+2*time.Since(began)/pollPeriod); got > most {
		t.Errorf("%d requests, want at most %d", got, most)
	}
}

func TestAnOperatorPolicyThatCannotBeListedIsSeenOnItsQueues(t *testing.T) {
	at, _ := serve(t, map[string]string{"policies": "", "queues": `{"name": "wanbridge.a", "type": "quorum",
		"operator_policy": "plan", "effective_policy_definition": {"expires": 5}}`})
	reading := Read(t.Context(), dial.New(nil), at)
	threats := reading.Set.Threats(Queue{Name: "wanbridge.a", Role: Buffer}, "4.2.5")
	if reading.Hidden == nil || !slices.ContainsFunc(threats, func(t Threat) bool { return !t.Intended && t.Policy.String() == `operator policy "plan"` }) {
		t.Errorf("%v: %s", reading.Hidden, Describe(threats))
	}
}
