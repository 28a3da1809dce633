package deploy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheComposeFileIsWhole(t *testing.T) {
	t.Parallel()
	var project struct {
		Services map[string]struct {
			Build     *struct{ Context, Dockerfile string }
			Command   []string
			DependsOn map[string]struct{} `json:"depends_on"`
			Volumes   []struct{ Source, Target string }
			Ports     []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	if err := json.Unmarshal([]byte(run(t, "docker-compose", "-f", "compose/compose.yaml", "config", "--format", "json")), &project); err != nil {
		t.Fatal(err)
	}

	sidecars := 0
	for name, service := range project.Services {
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s is published beyond loopback", name)
			}
		}
		if service.Build != nil {
			sidecars++
			if _, ordered := service.DependsOn[strings.Replace(name, "wanbridge", "rabbit", 1)]; !ordered {
				t.Errorf("%s would stop together with its broker", name)
			}
			read(t, filepath.Join(service.Build.Context, service.Build.Dockerfile))
			wantRunnable(t, service.Command, read(t, filepath.Join(service.Volumes[0].Source, "wanbridge.yaml")))
			if !strings.Contains(read(t, "compose/prometheus.yaml"), name+":9720") {
				t.Errorf("Prometheus does not scrape %s", name)
			}
		}
	}
	if sidecars != 2 {
		t.Errorf("%d sidecars", sidecars)
	}

	// Prometheus sees its files side by side.
	dir := t.TempDir()
	for _, volume := range project.Services["prometheus"].Volumes {
		write(t, dir, filepath.Base(volume.Target), read(t, volume.Source))
	}
	run(t, "promtool", "check", "config", filepath.Join(dir, "prometheus.yml"))
}

func TestTheImageUsesTheModulesGoAndAValidCommand(t *testing.T) {
	t.Parallel()
	dockerfile := read(t, "Dockerfile")
	version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, "../go.mod"))[1]
	if !strings.Contains(dockerfile, " golang:"+version+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", version)
	}
	var args []string
	if err := json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)`).FindStringSubmatch(dockerfile)[1]), &args); err != nil {
		t.Fatal(err)
	}
	wantRunnable(t, args, read(t, sharedFile))
}
