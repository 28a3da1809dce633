//go:build versions

package test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestPolicyMatrix(t *testing.T) {
	t.Parallel()
	for key, value := range map[string]any{
		"expires": 3000, "message-ttl": 3000, "max-length": 5, "max-length-bytes": 500,
		"overflow": "reject-publish", "delivery-limit": 5, "dead-letter-exchange": "missing",
	} {
		for bits := range 8 {
			c := policyCase{key: key, value: value, operator: bits&1 > 0, late: bits&2 > 0, managed: bits&4 > 0}
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				if c.operator {
					skipIfRefused(t, c)
				}
				surviveAPolicy(t, c)
			})
		}
	}
}

// skipIfRefused asks the broker whether an operator policy may have the key.
func skipIfRefused(t *testing.T, c policyCase) {
	v := euNode.VHost(t)
	err := euNode.Call(http.MethodPut, v.Path("operator-policies", "try"), lab.Object{"pattern": "^$", "definition": lab.Object{c.key: c.value}}, nil)
	if err != nil && strings.Contains(err.Error(), "not recognised") {
		t.Skip(err)
	}
	lab.Must(t, err)
}
