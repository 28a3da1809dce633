package deploy_test

import (
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	chart      = "helm/wanbridge"
	fullValues = chart + "/ci/full-values.yaml"
	sharedFile = "../examples/active-active.yaml"
)

// decode is strict: a field that Kubernetes does not know, or a value of the wrong type, fails the test.
func decode[T any](t *testing.T, document string) T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil || document == "" {
		t.Fatalf("decode %T: %v\n%s", object, err, document)
	}
	return object
}

// manifests splits a stream of objects, and keys them by kind/name.
func manifests(t *testing.T, stream string) map[string]string {
	t.Helper()
	objects := map[string]string{}
	for document := range strings.SplitSeq(stream, "\n---\n") {
		var head meta.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(document), &head); err != nil {
			t.Fatalf("%v\n%s", err, document)
		}
		objects[head.Kind+"/"+head.Name] = document + "\n"
	}
	return objects
}

func render(t *testing.T, args ...string) map[string]string {
	t.Helper()
	run(t, "helm", append([]string{"lint", "--strict", chart}, args...)...)
	return manifests(t, run(t, "helm", append([]string{"template", "eu", chart}, args...)...))
}

func TestTheChartRunsASharedFileUnchanged(t *testing.T) {
	t.Parallel()
	objects := render(t, "--set", "site=eu", "--set-file", "config="+sharedFile)
	if got := slices.Sorted(maps.Keys(objects)); !slices.Equal(got, []string{
		"ConfigMap/eu-wanbridge", "Deployment/eu-wanbridge", "PodDisruptionBudget/eu-wanbridge",
	}) {
		t.Errorf("by default the chart makes %v", got)
	}
	config := decode[core.ConfigMap](t, objects["ConfigMap/eu-wanbridge"]).Data["wanbridge.yaml"]
	if strings.TrimSpace(config) != strings.TrimSpace(read(t, sharedFile)) {
		t.Errorf("the file became:\n%s", config)
	}

	pod := decode[apps.Deployment](t, objects["Deployment/eu-wanbridge"]).Spec.Template.Spec
	sidecar := pod.Containers[0]
	wantSidecar(t, pod, sidecar, config)
	if sidecar.LivenessProbe.HTTPGet.Path != "/healthz" || sidecar.ReadinessProbe.HTTPGet.Path != "/readyz" {
		t.Errorf("probes: %v, %v", sidecar.LivenessProbe, sidecar.ReadinessProbe)
	}
	if c := pod.SecurityContext; !*c.RunAsNonRoot || c.SeccompProfile.Type != core.SeccompProfileTypeRuntimeDefault || *pod.AutomountServiceAccountToken {
		t.Errorf("the pod is not restricted: %v", c)
	}
}

func TestTheChartsObjectsFitTogether(t *testing.T) {
	t.Parallel()
	objects := render(t, "--values", fullValues)
	template := decode[apps.Deployment](t, objects["Deployment/eu-wanbridge"]).Spec.Template
	sidecar := template.Spec.Containers[0]
	wantSidecar(t, template.Spec, sidecar, decode[core.ConfigMap](t, objects["ConfigMap/eu-wanbridge"]).Data["wanbridge.yaml"])
	if sidecar.LivenessProbe != nil || sidecar.ReadinessProbe != nil {
		t.Error("an HTTP probe would be refused by the web config's login")
	}

	relay := decode[core.Service](t, objects["Service/eu-wanbridge-relay"]).Spec
	monitor := decode[monitoring.PodMonitor](t, objects["PodMonitor/eu-wanbridge"]).Spec
	budget := decode[policy.PodDisruptionBudget](t, objects["PodDisruptionBudget/eu-wanbridge"]).Spec
	for _, selector := range []map[string]string{relay.Selector, monitor.Selector.MatchLabels, budget.Selector.MatchLabels} {
		if len(selector) == 0 {
			t.Error("a selector is empty")
		}
		for key, value := range selector {
			if template.Labels[key] != value {
				t.Errorf("%v does not select the pods", selector)
			}
		}
	}
	wantPort(t, sidecar, relay.Ports[0].TargetPort.StrVal, 5680)
	wantPort(t, sidecar, *monitor.PodMetricsEndpoints[0].Port, 9720)

	rules := decode[monitoring.PrometheusRule](t, objects["PrometheusRule/eu-wanbridge"]).Spec
	if !reflect.DeepEqual(rules, decode[monitoring.PrometheusRuleSpec](t, read(t, "prometheus/alerts.yaml"))) {
		t.Error("the chart's rules are not those of prometheus/alerts.yaml")
	}
	if decode[core.ConfigMap](t, objects["ConfigMap/eu-wanbridge-dashboard"]).Data["wanbridge.json"] != read(t, "grafana/wanbridge.json") {
		t.Error("the chart's dashboard is not grafana/wanbridge.json")
	}
}

func TestALoneReplicaWithItsOwnConfigMapIsOnlyADeployment(t *testing.T) {
	t.Parallel()
	objects := render(t, "--set", "existingConfigMap=mine,replicas=1")
	pod := decode[apps.Deployment](t, objects["Deployment/eu-wanbridge"]).Spec.Template.Spec
	if len(objects) != 1 || pod.Volumes[0].ConfigMap.Name != "mine" {
		t.Errorf("objects %v, volumes %v", slices.Collect(maps.Keys(objects)), pod.Volumes)
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"site=eu":                                "give either config",
		"existingConfigMap=a,config=b":           "give either config",
		"existingConfigMap=a,replicaCount=2":     "replicaCount",
		"existingConfigMap=a,relay.port=many":    "port",
		"existingConfigMap=a,secrets={Not/Name}": "secrets",
	} {
		if _, stderr, err := try(t, "helm", "template", "eu", chart, "--set", values); err == nil || !strings.Contains(stderr, want) {
			t.Errorf("%s: %v, %q; want a failure with %q", values, err, stderr, want)
		}
	}
}

func TestTheOperatorsSidecarCannotTakeItsBrokerOutOfService(t *testing.T) {
	t.Parallel()
	objects := manifests(t, read(t, "operator/rabbitmq-cluster.yaml"))
	type rabbitmqCluster struct {
		meta.PartialObjectMetadata
		Spec struct {
			Replicas int
			Rabbitmq struct{ AdditionalConfig string }
			Override struct{ StatefulSet apps.StatefulSet }
		}
	}
	cluster := decode[rabbitmqCluster](t, objects["RabbitmqCluster/rabbit"])
	pod := cluster.Spec.Override.StatefulSet.Spec.Template.Spec
	if pod.Containers[0].Name != "rabbitmq" {
		t.Errorf("the first container is %s", pod.Containers[0].Name)
	}

	sidecar := pod.Containers[1]
	wantSidecar(t, pod, sidecar, decode[core.ConfigMap](t, objects["ConfigMap/wanbridge"]).Data["wanbridge.yaml"])
	wantPort(t, sidecar, *decode[monitoring.PodMonitor](t, objects["PodMonitor/wanbridge"]).Spec.PodMetricsEndpoints[0].Port, 9720)
	if site, _ := strings.CutPrefix(strings.TrimSpace(cluster.Spec.Rabbitmq.AdditionalConfig), "cluster_name = "); !slices.Contains(sidecar.Args, "--site="+site) {
		t.Errorf("the cluster is not named for its site: %q", cluster.Spec.Rabbitmq.AdditionalConfig)
	}
	if sidecar.ReadinessProbe != nil || sidecar.LivenessProbe != nil || sidecar.StartupProbe != nil || !slices.Contains(sidecar.Args, "--wait-for-config") {
		t.Errorf("the sidecar can become unready: %v", sidecar)
	}
	for _, volume := range pod.Volumes {
		switch {
		case volume.ConfigMap != nil && reflect.DeepEqual(volume.ConfigMap.Optional, new(true)):
		case volume.Secret != nil && reflect.DeepEqual(volume.Secret.Optional, new(true)):
		default:
			t.Errorf("the pod would not start without volume %s", volume.Name)
		}
	}
}

// wantSidecar checks that a container can run, has every file that it names, and has no privileges.
func wantSidecar(t *testing.T, pod core.PodSpec, sidecar core.Container, config string) {
	t.Helper()
	wantRunnable(t, sidecar.Args, config)

	for _, file := range regexp.MustCompile(`/(run|etc)/[\w./-]+`).FindAllString(config+strings.Join(sidecar.Args, " "), -1) {
		mounted := slices.ContainsFunc(sidecar.VolumeMounts, func(m core.VolumeMount) bool {
			return m.MountPath == path.Dir(file) && slices.ContainsFunc(pod.Volumes, func(v core.Volume) bool { return v.Name == m.Name })
		})
		if !mounted {
			t.Errorf("no volume holds %s", file)
		}
	}
	if c := sidecar.SecurityContext; *c.AllowPrivilegeEscalation || !*c.ReadOnlyRootFilesystem || !slices.Contains(c.Capabilities.Drop, "ALL") {
		t.Errorf("the container is not restricted: %v", c)
	}
}

func wantPort(t *testing.T, container core.Container, name string, number int32) {
	t.Helper()
	if !slices.Contains(container.Ports, core.ContainerPort{Name: name, ContainerPort: number}) {
		t.Errorf("no port %s=%d among %v", name, number, container.Ports)
	}
}
