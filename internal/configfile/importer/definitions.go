package importer

import (
	"cmp"
	"encoding/json"
	"strings"
)

// definitions is what matters of an export, or of a file in another format. Any part may be missing.
type definitions struct {
	Version     string  `json:"rabbit_version"`
	ClusterName string  `json:"original_cluster_name"`
	VHostName   string  `json:"original_vhost_name"`
	Global      objects `json:"global_parameters"`
	Parameters  objects `json:"parameters"`
	Policies    objects `json:"policies"`
	Queues      objects `json:"queues"`
	Exchanges   objects `json:"exchanges"`

	Static   []staticShovel `json:"-"` // nil until an advanced.config has been seen
	operated reference      // the RabbitmqCluster, if manifests describe it
}

// object is an item of any of an export's lists.
type object struct {
	VHost string `json:"vhost"`
	Name  string `json:"name"`

	Component string          `json:"component"`
	Value     json.RawMessage `json:"value"`
	secret    *secretUse      // holds the URIs that a manifest's Value lacks

	Pattern    string      `json:"pattern"`
	ApplyTo    string      `json:"apply-to"`
	Priority   json.Number `json:"priority"`
	Definition fields      `json:"definition"`

	Type       string    `json:"type"`
	Arguments  arguments `json:"arguments"`
	AutoDelete bool      `json:"auto_delete"`
	Internal   bool      `json:"internal"`

	// These tell what an item is, in a list that does not say.
	Durable  present `json:"durable"`
	Messages present `json:"messages"`
	Upstream present `json:"upstream"`
	Source   present `json:"source"`
	User     present `json:"user"`
	Tracing  present `json:"tracing"`
}

// arguments are those of a queue or an exchange that matter here. A map for each object would take most of an import's memory.
type arguments struct {
	queueType string
	internal  bool // a plugin made the object for itself
}

// UnmarshalJSON also takes a list of [name, type, value], which is how rabbitmqctl writes a table.
func (a *arguments) UnmarshalJSON(data []byte) error {
	var all fields
	err := all.UnmarshalJSON(data)
	var entries [][3]json.RawMessage
	if err != nil && len(data) <= maxDefinition && json.Unmarshal(data, &entries) == nil {
		for _, entry := range entries {
			all[text(entry[0])] = entry[2]
		}
		err = nil
	}
	*a = arguments{text(all["x-queue-type"]), all["x-internal-purpose"] != nil}
	return err
}

// declaredType returns a queue's type, if the file shows it. Some versions print the name of its module.
func (o object) declaredType() string {
	return strings.TrimSuffix(strings.TrimPrefix(cmp.Or(o.Arguments.queueType, o.Type), "rabbit_"), "_queue")
}

// queueType returns classic, quorum or stream.
func (o object) queueType() string { return cmp.Or(o.declaredType(), "classic") }

func (d *definitions) lists() []*objects {
	return []*objects{&d.Parameters, &d.Policies, &d.Queues, &d.Exchanges}
}

func (d definitions) longestList() int {
	return max(len(d.Global), len(d.Parameters), len(d.Policies), len(d.Queues), len(d.Exchanges), len(d.Static))
}

func (d definitions) bearsOnLinks() bool { return d.longestList() > 0 || d.operated.name != "" }

// join adds another part of the same cluster.
func (d *definitions) join(other definitions) {
	d.Version, d.ClusterName = cmp.Or(d.Version, other.Version), cmp.Or(d.ClusterName, other.ClusterName)
	d.Global, d.Static = joined(d.Global, other.Global), joined(d.Static, other.Static)
	for i, list := range d.lists() {
		*list = joined(*list, *other.lists()[i])
	}
}

// joined spares a copy of the first list, which may be most of an import's memory.
func joined[List ~[]Item, Item any](list, more List) List {
	if list == nil {
		return more
	}
	return append(list, more...)
}

// placeIn fills in the vhost that an export of a single one leaves out, and reports whether an object still has none.
func (d *definitions) placeIn(vhost string) (unplaced bool) {
	for _, list := range d.lists() {
		for i := range *list {
			o := &(*list)[i]
			o.VHost = cmp.Or(o.VHost, vhost)
			unplaced = unplaced || o.VHost == ""
		}
	}
	return unplaced
}

// reportedName returns the name by which the cluster knows itself, without the usual rabbit@.
func (d definitions) reportedName() string {
	name := d.ClusterName
	for _, p := range d.Global {
		if p.Name == "cluster_name" {
			name = cmp.Or(text(p.Value), name)
		}
	}
	return strings.TrimPrefix(name, "rabbit@")
}
