package lab

import "net/http"

// Upstream defines a Federation upstream, and returns its name. Define it before any policy names it.
//
// The plugin stores an upstream, and then shows it to the links of every vhost. That restarts those of a
// namesake, which deletes their queues, so the name is the vhost's own. It also fails the request if one
// of those links has just ended, so what counts is that the upstream is stored.
func (v *VHost) Upstream(value Object) (name string) {
	path := v.Path("parameters/federation-upstream", v.Name)
	if err := v.Node.Call(http.MethodPut, path, Object{"value": value}, nil); err != nil {
		if v.Node.Call(http.MethodGet, path, nil, nil) != nil {
			v.t.Fatalf("%v", err)
		}
	}
	return v.Name
}
