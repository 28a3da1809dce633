//go:build deploy

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// grafanaQueries returns the queries of the committed dashboard by the title of their panel, with
// Grafana's variables filled in. Where a headline and a chart share a title, the headline comes first.
func grafanaQueries(t *testing.T, site string) map[string][]string {
	t.Helper()
	data, err := os.ReadFile("../deploy/grafana/wanbridge.json")
	lab.Must(t, err)
	var board struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
		Templating struct{ List []struct{ Query string } }
	}
	lab.Must(t, json.Unmarshal(data, &board))

	variables := strings.NewReplacer("$namespace", ".*", "$site", site, "$link", ".*", "$__rate_interval", "3s")
	queries := map[string][]string{}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries[panel.Title] = append(queries[panel.Title], variables.Replace(target.Expr))
		}
	}
	for _, variable := range board.Templating.List {
		if m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query); m != nil {
			queries["variable "+m[2]] = []string{fmt.Sprintf(`%s and wanbridge_link_info{%s!=""}`, variables.Replace(m[1]), m[2])}
		}
	}
	return queries
}

// hastyAlerts returns the committed rules, with no waiting.
func hastyAlerts(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("../deploy/prometheus/alerts.yaml")
	lab.Must(t, err)
	return regexp.MustCompile(`for: \d+m`).ReplaceAllString(string(data), "for: 0s")
}

func TestGrafanaAndTheAlertsFollowAFleetThroughAnOutage(t *testing.T) {
	t.Parallel()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	for _, site := range []*lab.VHost{eu, us} {
		site.Exchange("events", "topic")
		site.Queue("seen", lab.Classic)
		site.Bind("seen", "events", "#")
	}
	eu.Queue("payments", lab.Classic)
	eu.Queue("strays", lab.Classic)
	us.Exchange("unbound", "direct")

	line, relay, pki := wan.New(t, wan.Shape{RTT: 40 * time.Millisecond}), lab.FreeAddress(), lab.NewPKI(t)
	pair := pki.Issue(t, lab.Certificate{Name: "bridge"})
	file := fmt.Sprintf(`
clusters:
  eu: {uri: %q}
  us: {uri: %q, relay: {address: %q, listen: %q}}
relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}
defaults: {reconnect_delay: 500ms, max_lag: 3s}
links:
  - {name: events, between: [eu, us], from: {exchange: events, bindings: ["#"]}, to: {exchange: events}}
  - {name: payments, from: {cluster: eu, queue: payments}, to: {cluster: us, queue: payments}, rate_limit: {messages: 120}}
  - {name: strays, from: {cluster: eu, queue: strays}, to: {cluster: us, exchange: unbound}}
`, eu.URI(), us.URI(), line.Route(relay), relay, pki.CAFile, pair.CertFile, pair.KeyFile)
	far := sidecar.Start(t, file, "--site", "us")
	active := sidecar.Start(t, file, "--site", "eu")
	far.WaitRunning()
	active.WaitRunning()
	standby := sidecar.Start(t, file, "--site", "eu", "--no-balance")
	rules := hastyAlerts(t)
	p := startPrometheus(t, rules, active, standby, far)
	panels := grafanaQueries(t, ".*")

	eu.Send(lab.NewLedger(), "strays", 3)
	stopEvents := eu.Flow(lab.NewLedger(), lab.Traffic{Exchange: "events", Key: "e", Count: lab.Forever, Rate: 20})
	defer stopEvents()
	stopPayments := eu.Flow(lab.NewLedger(), lab.Traffic{Key: "payments", Count: lab.Forever, Rate: 50})
	defer stopPayments()

	t.Log("A standby adds no link, no parked message and no alarm.")
	p.waitFor(`count(wanbridge_link_state{state="standby"} == 1)`, 3)
	p.waitFor(`count(wanbridge_parked_queue_messages == 3)`, 2)
	p.waitFor(panels["Links"][0], 4)
	p.waitFor(grafanaQueries(t, "us")["Links"][0], 1)
	p.waitFor(panels["Parked"][0], 3)
	p.waitFor(panels["Unhealthy"][0], 0)
	p.waitFor(panels["Need attention"][0], 1)
	p.waitFor(`count(ALERTS)`, 1)
	p.waitFor(`ALERTS{alertname="WanbridgeMessagesParked", link="strays"}`, 1)

	t.Log("The line from eu to us is cut.")
	const lagAlert = `ALERTS{alertname="WanbridgeLagHigh", link="payments", from="eu", to="us"}`
	line.Cut()
	p.waitFor(panels["Unhealthy"][0], 3)
	p.waitFor(`count(ALERTS{alertname="WanbridgeLinkDown"})`, 3)
	p.waitFor(lagAlert, 1)
	p.waitFor(panels["Worst lag"][0]+" > bool 3", 1)

	t.Log("The lag alert outlives the sidecar that measured it.")
	killed := time.Now()
	active.Kill()
	p.waitFor(`count(ALERTS{alertname="WanbridgeSidecarMissing"})`, 1)
	p.waitFor(`wanbridge_backlog_messages{link="payments"} > bool 0`, 1)
	active.Restart()
	p.waitFor("sum(up)", 3)
	if p.hasData("absent("+lagAlert+")", killed) {
		t.Error("the lag alert resolved while the line was still cut")
	}

	t.Log("The line is back.")
	line.Heal()
	p.waitFor(panels["Unhealthy"][0], 0)
	p.waitFor(`count(ALERTS)`, 1)

	for title, queries := range panels {
		for _, query := range queries {
			if !p.hasData(query, p.started) {
				t.Errorf("%s never had data: %s", title, query)
			}
		}
	}
	for _, metric := range regexp.MustCompile(`[ (](wanbridge_\w+)`).FindAllStringSubmatch(rules, -1) {
		if !p.hasData(metric[1], killed) {
			t.Errorf("the rules use %s, which no sidecar exports", metric[1])
		}
	}
}
