package plan

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func replicasOf(t *testing.T, site string, links ...string) (ReplicaGroup, bool) {
	t.Helper()
	yaml := "clusters: {eu: {uri: 'amqp://localhost:1', management: 'http://localhost:3'}, us: {uri: 'amqp://localhost:2'}}\nlinks: [{" + strings.Join(links, "}, {") + "}]"
	cfg, err := config.Parse("links.yaml", []byte(yaml), config.Options{Site: site})
	if err != nil {
		t.Fatal(err)
	}
	return Replicas(cfg.Site, cfg.Runs())
}

func outward(name, keys string) string {
	return "name: " + name + ", from: {cluster: eu, queue: " + name + "}, to: {cluster: us, queue: " + name + "}, " + keys
}

func TestOnlySidecarsWithTheSameSiteAndLinksCountEachOther(t *testing.T) {
	a, b := outward("a", ""), outward("b", "")
	ours, _ := replicasOf(t, "eu", a, b)
	for name, c := range map[string]struct {
		site  string
		links []string
		same  bool
	}{
		"another order":       {"eu", []string{b, a}, true},
		"another setting":     {"eu", []string{a, outward("b", "lanes: 1, max_lag: 1m")}, true},
		"an unordered link":   {"eu", []string{a, b, outward("c", "ordered: false")}, true},
		"another site's link": {"eu", []string{a, b, outward("c", "run_at: destination")}, true},
		"one more link":       {"eu", []string{a, b, outward("c", "")}, false},
		"another destination": {"eu", []string{a, strings.Replace(b, "us, queue: b", "us, queue: c", 1)}, false},
		"no site":             {"", []string{a, b}, false},
	} {
		if theirs, shares := replicasOf(t, c.site, c.links...); !shares || (theirs.Queue == ours.Queue) != c.same {
			t.Errorf("%s: the queue is %q beside %q", name, theirs.Queue, ours.Queue)
		}
	}
}

func TestReplicasCountEachOtherAtTheirOwnBrokerIfThereIsSomethingToShare(t *testing.T) {
	pull := func(name, to string) string {
		return "name: " + name + ", from: {cluster: us, queue: " + name + "}, to: {cluster: eu, vhost: in, queue: " + name + to + "}, run_at: destination"
	}
	for _, c := range []struct {
		want  string
		links []string
	}{
		{"", []string{outward("a", "")}},
		{"", []string{outward("a", ""), outward("b", "ordered: false")}},
		{"eu /", []string{"name: all, from: {cluster: eu, queue_pattern: '^a'}, to: {cluster: us}"}},
		{"eu /", []string{pull("a", ""), outward("b", "")}},
		{"eu in", []string{pull("a", ", declare: false"), pull("b", "")}},
		{"us /", []string{pull("a", ", declare: false"), pull("b", ", declare: false")}},
	} {
		got := ""
		if group, shares := replicasOf(t, "eu", c.links...); shares {
			got = group.At().Cluster.Name + " " + group.At().VHost
		}
		if got != c.want {
			t.Errorf("%q: at %q, want %q", c.links, got, c.want)
		}
	}
}
