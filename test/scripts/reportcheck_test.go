package scripts

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/preflight"
)

func TestOnlineCheckTriesThePermissionForReports(t *testing.T) {
	t.Parallel()
	const all, linkOnly, lacks = ".*", `^(in|amq\.default)$`, `warning: vhost "/": the user lacks permission on "wanbridge.@status"`
	for name, c := range map[string]struct {
		grant            scripted.Permissions
		site, keys, want string
	}{
		"granted":         {scripted.Permissions{Configure: all, Write: all, Read: all}, "us", "", ""},
		"configure":       {scripted.Permissions{Configure: linkOnly, Write: all, Read: all}, "eu", "", lacks},
		"write":           {scripted.Permissions{Configure: all, Write: linkOnly, Read: all}, "eu", "", lacks},
		"read, to listen": {scripted.Permissions{Configure: all, Write: all, Read: linkOnly}, "us", "", lacks},
		"read, to send":   {scripted.Permissions{Configure: all, Write: all, Read: linkOnly}, "eu", "", ""},
		"turned off":      {scripted.Permissions{Write: linkOnly}, "eu", "reports: false", ""},
		"vhost":           {scripted.Permissions{Configure: all, Write: all, Read: all}, "eu", "", "warning: the user may not enter the default vhost"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.usKeys = c.keys
			f.us.Grant("app", c.grant)
			f.us.On("connection.open", func(call scripted.Call) scripted.Answer {
				if name == "vhost" && call.Name == "/" {
					return scripted.CloseConnection(530, "NOT_ALLOWED - access to vhost '/' refused for user 'app'")
				}
				return nil
			})
			file := f.file(c.site, "{name: l, from: {cluster: eu, queue: out}, to: {cluster: us, vhost: open, queue: in}}")
			got := fmt.Sprint(preflight.CheckReports(t.Context(), file, network(), nil))
			if wantText(t, got, c.want); c.want == "" && got != "[]" {
				t.Errorf("got %s", got)
			}
		})
	}
}
