package sidecar

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

var client = &http.Client{Timeout: lab.Patience}

// URL returns the root of the sidecar's HTTP server.
func (s *Sidecar) URL() string { return "http://" + s.Address }

// Get returns the body at a path, and fails the T unless the status is 200.
func (s *Sidecar) Get(path string) string {
	s.t.Helper()
	body, err := s.get(path)
	lab.Must(s.t, err)
	return body
}

func (s *Sidecar) get(path string) (string, error) {
	s.t.Helper()
	if !s.Running() {
		s.t.Fatalf("the sidecar has exited: %v", s.Wait())
	}
	response, err := client.Get(s.URL() + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// Status returns /api/links.
func (s *Sidecar) Status() bridge.Status {
	s.t.Helper()
	return s.readStatus(s.Get("/api/links"))
}

// Link returns the status of a link, which is zero if the sidecar has no such link.
func (s *Sidecar) Link(name string) bridge.LinkStatus {
	s.t.Helper()
	for _, link := range s.Status().Links {
		if link.Name == name {
			return link
		}
	}
	return bridge.LinkStatus{}
}

// WaitLink waits until a link's status satisfies ok, and returns that status.
func (s *Sidecar) WaitLink(name, what string, ok func(bridge.LinkStatus) bool) (link bridge.LinkStatus) {
	s.t.Helper()
	lab.Until(s.t, "link "+name+": "+what, func() error {
		if link = s.Link(name); !ok(link) {
			return fmt.Errorf("it is %+v", link)
		}
		return nil
	})
	return link
}

// WaitState waits until a link is in a state.
func (s *Sidecar) WaitState(name, state string) bridge.LinkStatus {
	s.t.Helper()
	return s.WaitLink(name, state, func(link bridge.LinkStatus) bool { return link.State == state })
}

// WaitRunning waits until the sidecar has links and all are running.
func (s *Sidecar) WaitRunning() {
	s.t.Helper()
	// The list is read anew each time, since a pattern gives way to its matches.
	lab.Until(s.t, "every link to run", func() error {
		links := s.Status().Links
		if len(links) == 0 {
			return errors.New("there are none")
		}
		for _, link := range links {
			if link.State != "running" {
				return fmt.Errorf("one is %+v", link)
			}
		}
		return nil
	})
}

// WaitIdle waits until a link is running with nothing waiting or in flight.
func (s *Sidecar) WaitIdle(name string) bridge.LinkStatus {
	s.t.Helper()
	return s.WaitLink(name, "idle", func(link bridge.LinkStatus) bool {
		return link.State == "running" && link.BacklogMessages == 0 && link.InflightMessages == 0
	})
}

// WaitConfig waits until the sidecar runs exactly this YAML.
func (s *Sidecar) WaitConfig(yaml string) {
	s.t.Helper()
	hash := sha256.Sum256([]byte(yaml))
	lab.Until(s.t, "the file to be loaded", func() error {
		if status := s.Status(); status.ConfigHash != hex.EncodeToString(hash[:]) {
			return fmt.Errorf("it runs another, and reports %q", status.ConfigError)
		}
		return nil
	})
}

// Metric returns the sum of the counters or gauges that have a name and labels, such as
// ("wanbridge_link_state", "link=orders", "state=down"). It fails the T if there are none.
func (s *Sidecar) Metric(name string, labels ...string) (sum float64) {
	s.t.Helper()
	series := slices.DeleteFunc(s.scrape()[name].GetMetric(), func(m *dto.Metric) bool { return !hasLabels(m, labels) })
	if len(series) == 0 {
		s.t.Fatalf("no series %s%v", name, labels)
	}
	for _, m := range series {
		sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
	}
	return sum
}

func (s *Sidecar) scrape() map[string]*dto.MetricFamily {
	s.t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(s.Get("/metrics")))
	lab.Must(s.t, err)
	return families
}

// WaitMetric waits until Metric returns want.
func (s *Sidecar) WaitMetric(want float64, name string, labels ...string) {
	s.t.Helper()
	lab.Until(s.t, fmt.Sprintf("%s%v to be %v", name, labels, want), func() error {
		if got := s.Metric(name, labels...); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func hasLabels(m *dto.Metric, labels []string) bool {
	for _, label := range labels {
		if !slices.ContainsFunc(m.GetLabel(), func(pair *dto.LabelPair) bool { return pair.GetName()+"="+pair.GetValue() == label }) {
			return false
		}
	}
	return true
}
