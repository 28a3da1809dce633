package deploy_test

import (
	"strings"
	"testing"

	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"sigs.k8s.io/yaml"
)

func TestTheAlertsPassTheirTests(t *testing.T) {
	t.Parallel()
	run(t, "promtool", "check", "rules", "--lint-fatal", "prometheus/alerts.yaml")
	run(t, "promtool", "test", "rules", "prometheus/alerts_test.yaml")
}

func TestEveryAlertHasAFiringTestAQuietTestAndARunbook(t *testing.T) {
	t.Parallel()
	var suite struct {
		Tests []struct {
			Cases []struct {
				Alert  string     `json:"alertname"`
				Firing []struct{} `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		} `json:"tests"`
	}
	if err := yaml.Unmarshal([]byte(read(t, "prometheus/alerts_test.yaml")), &suite); err != nil {
		t.Fatal(err)
	}
	firing, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range suite.Tests {
		for _, c := range test.Cases {
			firing[c.Alert] = firing[c.Alert] || len(c.Firing) > 0
			quiet[c.Alert] = quiet[c.Alert] || len(c.Firing) == 0
		}
	}

	manual := read(t, "../docs/operations.md")
	for _, group := range decode[monitoring.PrometheusRuleSpec](t, read(t, "prometheus/alerts.yaml")).Groups {
		for _, rule := range group.Rules {
			name := rule.Alert
			if name == "" {
				continue
			}
			runbook := rule.Annotations["runbook"] == "docs/operations.md#"+strings.ToLower(name) && strings.Contains(manual, "\n### "+name+"\n")
			if !firing[name] || !quiet[name] || !runbook {
				t.Errorf("%s: firing test %t, quiet test %t, runbook %t", name, firing[name], quiet[name], runbook)
			}
			delete(quiet, name)
		}
	}
	for name := range quiet {
		t.Errorf("%s is tested, but there is no such alert", name)
	}
}
