package test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/report"
)

func TestAStandbyAndTheDestinationFollowALinkThroughAnOutage(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.run(moveLink)
	standby, destination := s.start(moveLink), sidecar.Start(t, s.file(moveLink), "--site", "us")
	follow := func(health string, code int) {
		t.Helper()
		for _, watcher := range []*sidecar.Sidecar{standby, destination} {
			watcher.WaitFleet("move", health)
			watcher.WaitMetric(1, "wanbridge_fleet_link_health", "link=move", "site=eu", "health="+health)
			wantResult(t, sidecar.Run(t, "status", "--fleet", watcher.Address), code, []string{"move", health})
			wantSuccess(t, sidecar.Run(t, "status", watcher.Address))
		}
	}
	follow("ok", 0)
	s.line.Blackhole(wan.Both...)
	follow("failing", 1)
	s.line.Heal()
	follow("ok", 0)

	wantFailure(t, standby.Run("prune", "--site", "eu", "--force", report.Exchange))
	wantFailure(t, standby.Run("prune", "--site", "eu", "--force", "@status"))
	lab.Must(t, s.eu.Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(report.Exchange, amqp.ExchangeFanout, true, false, false, false, nil)
	}))
}

func TestReportsHoldNoSecretAndNoPolicyHandsThemToApplications(t *testing.T) {
	t.Parallel()
	const canary = "c4nary-secret"
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.us.Exchange("strays", "fanout")
	s.us.Queue("strays", lab.Classic)
	s.us.Bind("strays", "strays", "")
	s.us.Put("policies", "all", lab.Object{"pattern": `^wanbridge`, "definition": lab.Object{
		"alternate-exchange": "strays", "dead-letter-exchange": "strays", "overflow": "drop-head",
	}})
	s.us.logInAs(t, canary, "")
	s.eu.logInAs(t, canary, "")

	t.Log("Nobody listens at us, while two reports pass at eu.")
	s.run(moveLink)
	lab.Until(t, "the exchange", func() error {
		return s.eu.Do(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive(report.Exchange, amqp.ExchangeFanout, true, false, false, false, nil)
		})
	})
	s.eu.Queue("tap", lab.Classic)
	s.eu.Bind("tap", report.Exchange, "")
	for _, delivery := range s.eu.Take("tap", 2) {
		unpacker, err := gzip.NewReader(bytes.NewReader(delivery.Body))
		lab.Must(t, err)
		text, err := io.ReadAll(unpacker)
		lab.Must(t, err)
		if all := fmt.Sprint(string(text), delivery); !strings.Contains(all, `"move"`) || strings.Contains(all, canary) || delivery.DeliveryMode == amqp.Persistent {
			t.Errorf("the report is %s", all)
		}
	}

	t.Log("A listener gets more than its queue takes.")
	destination := sidecar.Start(t, s.file(moveLink), "--site", "us")
	destination.WaitFleet("move", "ok")
	lab.Must(t, s.us.Do(func(ch *amqp.Channel) error {
		_ = ch.Publish(report.Exchange, "huge", false, false, amqp.Publishing{Body: make([]byte, 3<<20)})
		return ch.Publish(report.Exchange, "junk", false, false, amqp.Publishing{Body: []byte("junk")})
	}))
	destination.WaitMetric(1, "wanbridge_reports_received_total", "outcome=malformed")
	if strays, oversized := s.us.Depth("strays"), destination.Metric("wanbridge_reports_received_total", "outcome=oversized"); strays != 0 || oversized != 0 {
		t.Errorf("%d reports reached an application, and %v of 3 MiB reached the sidecar", strays, oversized)
	}

	var answers []bridge.Fleet
	lab.Must(t, json.Unmarshal([]byte(sidecar.Run(t, "status", "--fleet", "--json", destination.Address).Stdout), &answers))
	if link := answers[0].Links[0]; link.Site != "eu" || link.Host == "" || !link.Active {
		t.Errorf("%+v", link)
	}
}

func TestSetupLetsASiteThatRunsNoLinkWatch(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	eu.Queue("out", lab.Classic)
	uri := func(v *lab.VHost) string {
		return fmt.Sprintf("amqp://%s:secret@%s/%s", v.Node.AddUser(t, "secret", ""), v.Node.AMQP, v.Name)
	}
	path := sidecar.WriteConfig(t, fmt.Sprintf("clusters: {eu: {uri: %q}, us: {uri: %q, local: {uri: %q}}}\nlinks: [%s]", uri(eu), uri(us), uri(us), moveLink))
	setUp(t, eu, "eu", path, "definitions")
	setUp(t, us, "us", path, "definitions")
	runner := sidecar.StartFile(t, path, "--site", "eu")
	sidecar.StartFile(t, path, "--site", "us").WaitFleet("move", "ok")
	if notices := runner.Fleet().Notices; len(notices) > 0 {
		t.Error(notices)
	}
}

func TestATrickleOfReportsIsHeardWhole(t *testing.T) {
	t.Parallel()
	const reports = 200
	s := newSites(t, atSource)
	s.eu.Queue("out", lab.Classic)
	s.run(moveLink)
	destination := sidecar.Start(t, s.file(moveLink), "--site", "us")
	destination.WaitFleet("move", "ok")
	ch := s.us.Channel()
	for i := range reports {
		lab.Must(t, ch.Publish(report.Exchange, fmt.Sprint("spoke", i), false, false, amqp.Publishing{Body: []byte("junk")}))
		time.Sleep(10 * time.Millisecond) // so slow that the listener lets them gather
	}
	destination.WaitMetric(reports, "wanbridge_reports_received_total", "outcome=malformed")
}
