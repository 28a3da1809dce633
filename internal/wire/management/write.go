package management

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// PutPolicy creates or replaces a policy, which takes the policymaker tag.
func (c *Client) PutPolicy(ctx context.Context, vhost string, policy Policy) error {
	return c.put(ctx, fmt.Sprintf("policy %q", policy.Name), target("", "policies", vhost, policy.Name), policy)
}

// PutVHost creates a vhost, which takes the administrator tag. The broker gives that user all permissions in it.
func (c *Client) PutVHost(ctx context.Context, vhost VHost) error {
	return c.put(ctx, fmt.Sprintf("vhost %q", vhost.Name), target("", "vhosts", vhost.Name), vhost)
}

// put shares nothing with other callers. It may be sent to several addresses in turn, since repeating it does no harm.
func (c *Client) put(ctx context.Context, what, target string, object any) error {
	body, err := json.Marshal(object)
	if err == nil {
		err = c.shared.request(ctx, call{http.MethodPut, target, body}, func([]byte) error { return nil })
	}
	if err != nil {
		return fmt.Errorf("write %s to the management API of %s: %w", what, c.shared.cluster.Name, err)
	}
	return nil
}
