//go:build deploy

package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// prometheusServer is a real Prometheus that scrapes sidecars twice a second.
type prometheusServer struct {
	t       *testing.T
	address string
	started time.Time
}

func startPrometheus(t *testing.T, rules string, sidecars ...*sidecar.Sidecar) *prometheusServer {
	t.Helper()
	var targets []string
	for _, s := range sidecars {
		targets = append(targets, strconv.Quote(s.Address))
	}
	dir := lab.TempDir(t)
	lab.Must(t, os.WriteFile(filepath.Join(dir, "alerts.yaml"), []byte(rules), 0o600))
	lab.Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [alerts.yaml]
scrape_configs: [{job_name: wanbridge, static_configs: [{targets: [%s], labels: {namespace: shop}}]}]
`, strings.Join(targets, ", ")), 0o600))

	p := &prometheusServer{t: t, address: lab.FreeAddress(), started: time.Now()}
	cmd := exec.Command("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+p.address)
	cmd.Dir = dir
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	t.Cleanup(process.Kill)
	p.waitFor("sum(up)", float64(len(sidecars)))
	return p
}

type prometheusSeries struct {
	Value  [2]json.Number
	Values [][2]json.RawMessage
}

func (p *prometheusServer) ask(path string, form url.Values) ([]prometheusSeries, error) {
	response, err := http.PostForm("http://"+p.address+"/api/v1/"+path, form)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result []prometheusSeries }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error != "" {
		return nil, fmt.Errorf("%s: %s %s (%w)", form.Get("query"), response.Status, reply.Error, err)
	}
	return reply.Data.Result, nil
}

// waitFor waits until a query has exactly one series, with this value.
func (p *prometheusServer) waitFor(query string, want float64) {
	p.t.Helper()
	lab.Until(p.t, fmt.Sprintf("%s to be %v", query, want), func() error {
		result, err := p.ask("query", url.Values{"query": {query}})
		if err == nil && (len(result) != 1 || result[0].Value[1].String() != fmt.Sprint(want)) {
			err = fmt.Errorf("got %v", result)
		}
		return err
	})
}

// hasData reports whether a query had a value, other than NaN, at any time since a start.
func (p *prometheusServer) hasData(query string, start time.Time) bool {
	p.t.Helper()
	result, err := p.ask("query_range", url.Values{
		"query": {query}, "step": {"250ms"},
		"start": {start.Format(time.RFC3339Nano)}, "end": {time.Now().Format(time.RFC3339Nano)},
	})
	lab.Must(p.t, err)
	for _, series := range result {
		for _, point := range series.Values {
			if string(point[1]) != `"NaN"` {
				return true
			}
		}
	}
	return false
}
