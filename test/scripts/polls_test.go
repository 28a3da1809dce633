package scripts

import (
	"fmt"
	"strings"
	"testing"
)

func TestManyLinksThatFollowOneClusterEachGetTheirOwnBindings(t *testing.T) {
	t.Parallel()
	eu, us := exchangeSites(t)
	links := make([]string, 24) // enough to share one list of the vhost's bindings
	for i := range links {
		name := fmt.Sprint("x", i)
		eu.Exchange(name, "topic")
		us.Exchange(name, "topic")
		links[i] = fmt.Sprintf("{name: %s, from: {cluster: eu, exchange: %[1]s, bindings: follow}, to: {cluster: us}}", name)
	}
	s := run(t, eu.ManagedCluster("app"), us.ManagedCluster("app"), strings.Join(links, ","))
	for _, keys := range []string{"a", "a b"} {
		for i := range links {
			us.Bind("in", fmt.Sprint("x", i), fmt.Sprint(keys[len(keys)-1:], i))
		}
		for i := range links {
			var want []string
			for key := range strings.FieldsSeq(keys) {
				want = append(want, fmt.Sprintf("x%d %s%[1]d", i, key))
			}
			eventually(t, fmt.Sprint("bound for ", want), func() bool { return fmt.Sprint(eu.Bindings(fmt.Sprint("wanbridge.x", i))) == fmt.Sprint(want) })
		}
	}
	for _, link := range s.Status().Links {
		if link.Gaps > 0 {
			t.Errorf("a shared list was taken for a deleted binding: %+v", link)
		}
	}
}
