package management

import (
	"context"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/internal/wire"
)

// Overview is what a cluster says of itself.
type Overview struct {
	Name    string       `json:"cluster_name"`
	Version wire.Version `json:"rabbitmq_version"`
}

// Overview describes the cluster.
func (c *Client) Overview(ctx context.Context) (Overview, error) {
	return get[Overview](ctx, c, "the overview", target("disable_stats=true&columns=cluster_name,rabbitmq_version", "overview"))
}

// The tags of a user. An administrator may do all that the others may.
const (
	Monitoring    = "monitoring"
	Policymaker   = "policymaker"
	Administrator = "administrator"
)

// User is the one with which a client logs in.
type User struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

// May reports whether the user may do what a tag allows.
func (u User) May(tag string) bool {
	return slices.Contains(u.Tags, tag) || slices.Contains(u.Tags, Administrator)
}

// WhoAmI returns the client's own user.
func (c *Client) WhoAmI(ctx context.Context) (User, error) {
	return get[User](ctx, c, "the user's tags", target("", "whoami"))
}

// VHost is a vhost with its settings.
type VHost struct {
	Name             string   `json:"name"`
	Description      string   `json:"description,omitempty"`
	Tags             []string `json:"tags,omitempty"`
	DefaultQueueType string   `json:"default_queue_type,omitempty"` // some versions write "undefined" for none
}

// VHosts lists all vhosts to a user with the monitoring tag, and to any other those that it may enter.
func (c *Client) VHosts(ctx context.Context) ([]VHost, error) {
	return get[[]VHost](ctx, c, "the vhosts", target("disable_stats=true&columns=name,description,tags,default_queue_type", "vhosts"))
}

// Node is a member of the cluster.
type Node struct {
	Name    string `json:"name"`
	Running bool   `json:"running"`
	// Applications include the plugins. They are statistics, so a broker that keeps none lists none.
	Applications []struct {
		Name string `json:"name"`
	} `json:"applications"`
}

// Nodes lists the cluster's members, which takes the monitoring tag.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	return get[[]Node](ctx, c, "the nodes", target("columns=name,running,applications", "nodes"))
}

// Connection is a client's connection, of any protocol.
type Connection struct {
	Name   string `json:"name"` // its two addresses
	VHost  string `json:"vhost"`
	User   string `json:"user"`
	Host   string `json:"peer_host"`
	Client Table  `json:"client_properties"`
}

// Connections lists the connections as the statistics have them, so some seconds late. A user without
// the monitoring tag is shown only its own, and is not told so.
func (c *Client) Connections(ctx context.Context) ([]Connection, error) {
	const columns = "columns=name,vhost,user,peer_host,client_properties.product,client_properties.connection_name,client_properties.client_id"
	return get[[]Connection](ctx, c, "the connections", target(columns, "connections"))
}

// TrackedConnections is Connections as they are now, but without Host and Client.
func (c *Client) TrackedConnections(ctx context.Context) ([]Connection, error) {
	return get[[]Connection](ctx, c, "the connections", target("disable_stats=true&columns=name,vhost,user", "connections"))
}

// PluginLink is a shovel or a federation link that the cluster runs. Its URIs are left unread, since they may hold passwords.
type PluginLink struct {
	VHost    string `json:"vhost"` // empty for a shovel in the broker's own configuration
	Name     string `json:"name"`  // of a shovel
	Upstream string `json:"upstream"`
}

// Shovels lists the cluster's shovels, which takes the plugin rabbitmq_shovel_management.
func (c *Client) Shovels(ctx context.Context) ([]PluginLink, error) {
	return get[[]PluginLink](ctx, c, "the shovels", target("columns=vhost,name", "shovels"))
}

// FederationLinks lists the links to the cluster's upstreams, which takes the plugin rabbitmq_federation_management.
func (c *Client) FederationLinks(ctx context.Context) ([]PluginLink, error) {
	return get[[]PluginLink](ctx, c, "the federation links", target("columns=vhost,upstream", "federation-links"))
}

// QueueTotals is what a queue holds.
type QueueTotals struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Messages is nil for a queue that did not answer. It includes those that are neither ready nor unacked, such as dead letters on their way.
	Messages *int `json:"messages"`
	Ready    int  `json:"messages_ready"`
	Unacked  int  `json:"messages_unacknowledged"`
}

// QueueTotals bypasses the statistics. A classic queue is asked now, and a quorum queue's figures are those of its
// last tick, of which there is one in 5 s. A queue that does not answer may be left out.
func (c *Client) QueueTotals(ctx context.Context, vhost string) ([]QueueTotals, error) {
	const query = "disable_stats=true&enable_queue_totals=true&columns=name,state,messages,messages_ready,messages_unacknowledged"
	return get[[]QueueTotals](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), target(query, "queues", vhost))
}

// Published counts, for each queue, the messages that have ever been published to it. These are statistics.
func (c *Client) Published(ctx context.Context, vhost string) (map[string]int64, error) {
	queues, err := get[[]struct {
		Name  string `json:"name"`
		Stats Table  `json:"message_stats"`
	}](ctx, c, fmt.Sprintf("the queues of vhost %q", vhost), target("columns=name,message_stats.publish", "queues", vhost))
	published := map[string]int64{}
	for _, q := range queues {
		published[q.Name], _ = q.Stats["publish"].(int64)
	}
	return published, err
}
