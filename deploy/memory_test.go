package deploy_test

import (
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
)

func TestTheChartRequestsTheMemoryThatTheSidecarStaysWithin(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ set, flag, request string }{
		{"replicas=2", "", "512Mi"},
		{"maxMemory=1Gi", "--max-memory=1Gi", "1Gi"},
		{"resources.requests.memory=128Mi", "", "128Mi"},
		{"resources.limits.memory=256Mi", "", "0"}, // Kubernetes then requests the limit
	} {
		objects := render(t, "--set", "site=eu", "--set-file", "config="+sharedFile, "--set", c.set)
		sidecar := decode[apps.Deployment](t, objects["Deployment/eu-wanbridge"]).Spec.Template.Spec.Containers[0]
		flags := slices.DeleteFunc(sidecar.Args, func(arg string) bool { return !strings.HasPrefix(arg, "--max-memory") })
		if request := sidecar.Resources.Requests.Memory().String(); request != c.request || strings.Join(flags, " ") != c.flag {
			t.Errorf("with %s, the pod requests %s and runs with %v", c.set, request, flags)
		}
	}
}
