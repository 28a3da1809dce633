package lab

// Upstream defines a Federation upstream, and returns its name. The name is the vhost's own, because
// defining an upstream restarts the links of its namesakes in every vhost, which deletes their queues.
func (v *VHost) Upstream(value Object) (name string) {
	v.Put("parameters/federation-upstream", v.Name, Object{"value": value})
	return v.Name
}
