package bridge

import (
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func builtInGo(t *testing.T, change func(*config.Link)) *config.Config {
	t.Helper()
	eu, err := config.ParseCluster("eu", "amqp://bridge:c4nary@eu.example")
	if err != nil {
		t.Fatal(err)
	}
	link := config.Link{Name: "orders", Ordered: true}
	link.From.Endpoint = config.Endpoint{Cluster: eu, Kind: config.Queue, Name: "out"}
	link.To.Endpoint = config.Endpoint{Cluster: eu, Kind: config.Queue, Name: "in", Arguments: config.Table{"x-max-length": 10}}
	change(&link)
	return &config.Config{Links: []config.Link{link}}
}

func TestApplyGivesZeroSettingsTheirDefaults(t *testing.T) {
	b, given := New(Options{}), builtInGo(t, func(*config.Link) {})
	if b.Apply(given); b.Status().ConfigError != "" {
		t.Fatal(b.Status().ConfigError)
	}
	if got, link := b.config.Links[0], given.Links[0]; link.Lanes != 0 || !reflect.DeepEqual(got, config.NewLink("orders", link.From, link.To)) {
		t.Errorf("%+v became %+v", link, got)
	}
}

func TestApplyRefusesWhatAFileCouldNotSay(t *testing.T) {
	for want, change := range map[string]func(*config.Link){
		`links["orders"].lanes`: func(l *config.Link) { l.Lanes = -1 },
		`links["a.b"].name`:     func(l *config.Link) { l.Name = "a.b" },
		"onto itself":           func(l *config.Link) { l.To.Name = "out" },
		"from.queue_pattern":    func(l *config.Link) { l.From.Name, l.From.Pattern = "", "(" },
		".filter":               func(l *config.Link) { l.Filter = "headers." },
		".ack_mode":             func(l *config.Link) { l.AckMode = "sometimes" },
		"uri is missing":        func(l *config.Link) { l.From.Cluster.AMQP.Addresses = nil },
		`write ""`:              func(l *config.Link) { l.To.Kind, l.To.Name, l.To.Arguments = config.Exchange, "amq.default", nil },
	} {
		b := New(Options{})
		b.Apply(builtInGo(t, func(*config.Link) {}))
		running := b.config
		b.Apply(builtInGo(t, change))
		if got := b.Status().ConfigError; !strings.Contains(got, want) || strings.Contains(got, "c4nary") || b.config != running {
			t.Errorf("want a refusal with %q, got %q", want, got)
		}
	}
}

func TestALoadedFileIsCheckedAgainOnlyOnceChangedAndThenPasses(t *testing.T) {
	files, _ := filepath.Glob("../examples/*.yaml")
	for _, file := range append(files, "config/testdata/every-key.yaml") {
		options := config.Options{WithoutSecrets: true, LookupEnv: func(string) (string, bool) { return "set", true }}
		whole, err := config.Load(file, options)
		if err != nil {
			t.Fatal(err)
		}
		for _, options.Site = range append(slices.Collect(maps.Keys(whole.Clusters)), "") {
			cfg, err := config.Load(file, options)
			if err != nil || len(cfg.Runs()) == 0 {
				continue // no link runs at this site
			}
			if !cfg.Checked() {
				t.Errorf("%s at %q would be checked twice", file, options.Site)
			}
			for i := range cfg.Links {
				cfg.Links[i].MaxPrefetch++
			}
			if got, err := validate(cfg); err != nil || cfg.Checked() || !reflect.DeepEqual(got.Links, cfg.Links) {
				t.Errorf("%s at %q: %v", file, options.Site, err)
			}
		}
	}
}
