package config

import (
	"cmp"
	"slices"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Definitions says which exchanges, queues, bindings and policies one vhost is to get from another.
type Definitions struct {
	Name      string
	From, To  Endpoint // each has only a cluster and a vhost
	Kinds     []DefinitionKind
	Except    []string // patterns of the names of exchanges, queues and policies to leave out
	QueueType string   // "quorum" converts classic queues; empty keeps each queue's type
}

// DefinitionKind is a kind of object that Definitions can copy.
type DefinitionKind string

// The values of kinds.
const (
	VHosts    DefinitionKind = "vhosts"
	Policies  DefinitionKind = "policies"
	Exchanges DefinitionKind = "exchanges"
	Queues    DefinitionKind = "queues"
	Bindings  DefinitionKind = "bindings"
)

// Copies reports whether objects of a kind are copied.
func (d Definitions) Copies(kind DefinitionKind) bool { return slices.Contains(d.Kinds, kind) }

// Matcher returns a test for the names that Except leaves in. It panics on a pattern that Load would refuse.
func (d Definitions) Matcher() func(name string) bool { return Source{Except: d.Except}.Matcher() }

// definitionsEntry is an item of definitions.
type definitionsEntry struct {
	Definitions
	at *yamldoc.Value
}

var definitionsHints = map[string]string{
	"source": "write from", "destination": "write to", "vhost": "put it in from or to", "exclude": "write except",
}

func (ld *loader) definitionsForm(e *definitionsEntry) form.Form {
	end := func(at *Endpoint, vhostDoc string) form.Form {
		return form.Mapping(form.Fields{
			form.Key("cluster", ld.clusterName(&at.Cluster.Name), "The name of a cluster that has management.").Required(),
			form.Key("vhost", form.Name(&at.VHost), vhostDoc),
		}, nil)
	}
	kind := func(k *DefinitionKind) form.Form {
		return form.Choice(k, Exchanges, Queues, Bindings, Policies, VHosts)
	}
	var queueType string
	return form.Mapping(form.Fields{
		form.Key("name", linkName(&e.Name), "A name of letters, digits, - and _, by which a command selects this item.").Required(),
		form.Key("from", end(&e.From, "Default: the vhost in the cluster's URI."), "The vhost to copy from, such as {cluster: blue, vhost: shop}.").Required(),
		form.Key("to", end(&e.To, "Default: from.vhost if that is given, or else the vhost in the cluster's URI."),
			"The vhost to copy to, such as {cluster: green}.").Required(),
		form.Key("kinds", form.OneOrMore(&e.Kinds, kind), "What to copy. Default: exchanges, queues, bindings and policies. vhosts also creates the vhost."),
		form.Key("except", form.OneOrMore(&e.Except, pattern), "Regular expressions for the names of exchanges, queues and policies to leave out."),
		form.Key("queue_type", form.Choice(&queueType, "keep", "quorum").Then(func(*yamldoc.Value) {
			if queueType != "keep" {
				e.QueueType = queueType
			}
		}), "quorum converts classic queues, and their policies. Default keep."),
	}, definitionsHints).Then(func(v *yamldoc.Value) { e.at = v })
}

// readDefinitions comes after the clusters are resolved, and after the links, whose destinations it may take over.
func (ld *loader) readDefinitions() {
	list := ld.root.Get("definitions")
	if list == nil {
		return
	}
	form.List(&ld.definitions, ld.definitionsForm).Read(list)
	lines := map[string]int{}
	for i := range ld.definitions {
		e := &ld.definitions[i]
		if line, taken := lines[e.Name]; taken {
			e.at.Get("name").Errorf("the item on line %d has the name %q too; rename one", line, e.Name)
		}
		lines[e.Name] = e.at.Line()
		if e.Kinds == nil {
			e.Kinds = []DefinitionKind{Exchanges, Queues, Bindings, Policies}
		}
		e.To.VHost = cmp.Or(e.To.VHost, e.From.VHost)
		e.From, e.To = e.From.onCluster(ld.clusters[e.From.Cluster.Name].Cluster), e.To.onCluster(ld.clusters[e.To.Cluster.Name].Cluster)
		ld.checkDefinitions(e)
		if e.Copies(Queues) {
			ld.leaveDestinationsTo(e.Definitions)
		}
	}
}

func (ld *loader) checkDefinitions(e *definitionsEntry) {
	from, to := ld.clusters[e.From.Cluster.Name], ld.clusters[e.To.Cluster.Name]
	if from.at.Failed() || to.at.Failed() {
		return
	}
	for key, c := range map[string]*clusterEntry{"from": from, "to": to} {
		if !c.managed {
			e.at.Get(key).Errorf("definitions are read through the management API; add management: http://host:15672 to the cluster %s", c.Name)
		}
	}
	sameAPI := slices.ContainsFunc(from.Management.Addresses, func(a Address) bool { return slices.Contains(to.Management.Addresses, a) })
	switch {
	case e.From.Beside(e.To):
		e.at.Get("to").Errorf("this is the source's own vhost; name another cluster or vhost")
	case sameAPI && e.From.VHost == e.To.VHost:
		e.at.Get("to").Errorf("the clusters %s and %s have the same management URL, so they would never differ; correct one of them", from.Name, to.Name)
	}
}

// dialForDefinitions adds the clusters of the definitions to those that are dialled, except for a site's sidecar.
func (ld *loader) dialForDefinitions(dialled map[string]bool) {
	if ld.Site != "" && !ld.ForDefinitions && len(ld.links) > 0 {
		ld.root.Get("definitions").MarkUnneeded()
		return
	}
	for _, e := range ld.definitions {
		dialled[e.From.Cluster.Name], dialled[e.To.Cluster.Name] = true, true
	}
}

// leaveDestinationsTo keeps links from declaring the queues that d copies. A link would declare one before its
// bindings exist and with the source's type, and a queue is never replaced.
func (ld *loader) leaveDestinationsTo(d Definitions) {
	copied := d.Matcher()
	for _, l := range ld.links {
		to := &l.To
		chosen := to.Declare != DeclareDefault || to.Arguments != nil || to.Retention != Retention{}
		if !chosen && (to.Kind == Queue || to.Kind.isStream()) && to.Beside(d.To) && (to.Name == "" || copied(to.Name)) {
			to.Declare = DeclareByDefinitions
		}
	}
}
