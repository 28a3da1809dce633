package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/erlang"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// reference names a RabbitmqCluster or a Secret.
type reference struct{ namespace, name string }

// mayBe allows for a namespace that is left to kubectl or Kustomize.
func (r reference) mayBe(other reference) bool {
	return r.name == other.name && (r.namespace == other.namespace || r.namespace == "" || other.namespace == "")
}

// services returns the host names of a RabbitmqCluster within Kubernetes.
func (r reference) services() []string {
	qualified := r.name + "." + cmp.Or(r.namespace, "default")
	return []string{r.name, qualified, qualified + ".svc", qualified + ".svc.cluster.local"}
}

// textAt returns the scalar at a path of keys, or nothing.
func textAt(v *yamldoc.Value, keys ...string) string {
	for _, key := range keys {
		v = v.Get(key)
	}
	if v == nil {
		return ""
	}
	return v.Text
}

// readManifests reads the objects of RabbitMQ's two Kubernetes operators, as they are applied or as kubectl get prints them.
func (f *file) readManifests() error {
	doc := yamldoc.ParseAll(f.Data)
	if problems, _ := doc.Problems(); problems != nil {
		return f.yamlError(problems)
	}
	manifests := doc.Root.Children
	for i := 0; i < len(manifests); i++ {
		m := manifests[i]
		switch kind := textAt(m, "kind"); {
		case strings.HasSuffix(kind, "List") && m.Get("items") != nil:
			manifests = append(manifests, m.Get("items").Children...)
		case kind == "Secret":
			f.secrets = append(f.secrets, secret{reference{textAt(m, "metadata", "namespace"), textAt(m, "metadata", "name")}, f, m})
		case strings.HasPrefix(textAt(m, "apiVersion"), "rabbitmq.com/") && m.Get("spec") != nil:
			if err := f.readManifest(m, kind); err != nil {
				return err
			}
		}
	}
	if len(f.parts) > 1 && f.Cluster != "" {
		return fmt.Errorf("%s: it describes several clusters, among them %s and %s; leave out %s=, or split the file",
			f.Path, clusterName(f.parts[0].operated.name), clusterName(f.parts[1].operated.name), f.Cluster)
	}
	return nil
}

var templateAction = regexp.MustCompile(`(?m)(?:^|: |- ) *\{[{%]`)

func (f *file) yamlError(problems []yamldoc.Problem) error {
	first := problems[0]
	if templateAction.Match(f.Data) {
		first.Message = "this is a template; fill it in first, as with helm template"
	} else if cause, remedy, _ := strings.Cut(first.Message, "; "); strings.HasPrefix(remedy, "use ") || strings.HasPrefix(remedy, "split ") {
		first.Message = cause + "; split it" // the rest is advice for wanbridge's own file
	}
	if len(problems) > 1 {
		first.Message += fmt.Sprintf(" (and %d more problems)", len(problems)-1)
	}
	return fmt.Errorf("%s:%d: %s", f.Path, first.Line, first.Message)
}

func (f *file) readManifest(m *yamldoc.Value, kind string) error {
	if !slices.Contains([]string{"Shovel", "Federation", "Policy", "Queue", "Exchange", "RabbitmqCluster"}, kind) {
		return nil
	}
	spec, self := m.Get("spec"), reference{textAt(m, "metadata", "namespace"), textAt(m, "metadata", "name")}
	owner := self
	if kind != "RabbitmqCluster" {
		r := spec.Get("rabbitmqClusterReference")
		owner = reference{cmp.Or(textAt(r, "namespace"), self.namespace), cmp.Or(textAt(r, "name"), textAt(r, "connectionSecret", "name"), f.stem())}
	}
	i := slices.IndexFunc(f.parts, func(d definitions) bool { return d.operated.mayBe(owner) })
	if i < 0 {
		if i = len(f.parts); i == maxClusters {
			return errTooManyClusters
		}
		f.parts = append(f.parts, definitions{operated: owner})
	}
	d := &f.parts[i]
	d.operated.namespace = cmp.Or(d.operated.namespace, owner.namespace)

	o := object{Name: cmp.Or(textAt(spec, "name"), self.name), VHost: cmp.Or(textAt(spec, "vhost"), "/")}
	uris := &secretUse{reference{self.namespace, textAt(spec, "uriSecret", "name")}, f}
	switch kind {
	case "RabbitmqCluster":
		return f.readAdvancedConfig(d, spec.Get("rabbitmq").Get("advancedConfig"))
	case "Shovel":
		o.Component, o.Value, o.secret = shovelComponent, parameterValue(spec), uris
		d.Parameters = append(d.Parameters, o)
	case "Federation":
		o.Component, o.Value, o.secret = upstreamComponent, parameterValue(spec), uris
		d.Parameters = append(d.Parameters, o)
	case "Policy":
		o.Pattern, o.ApplyTo, o.Priority = textAt(spec, "pattern"), textAt(spec, "applyTo"), json.Number(textAt(spec, "priority"))
		d.Policies = append(d.Policies, o)
		if err := d.Policies[len(d.Policies)-1].Definition.UnmarshalJSON(asJSON(plainValue(spec.Get("definition")))); err != nil {
			return fmt.Errorf("%s:%d: a policy's definition must be a mapping of at most %d MiB; correct it", f.Path, spec.Line(), maxDefinition>>20)
		}
	case "Queue":
		o.Type, o.AutoDelete = cmp.Or(textAt(spec, "type"), "classic"), textAt(spec, "autoDelete") == "true"
		o.Arguments.queueType = textAt(spec, "arguments", "x-queue-type")
		d.Queues = append(d.Queues, o)
	case "Exchange":
		d.Exchanges = append(d.Exchanges, o)
	}
	return nil
}

func (f *file) readAdvancedConfig(d *definitions, config *yamldoc.Value) error {
	if d.Static = []staticShovel{}; strings.TrimSpace(textAt(config)) == "" {
		return nil
	}
	if f.embedded += len(config.Text); f.embedded > erlang.MaxBytes {
		return excessf("its advancedConfig texts are larger than %d MiB together; split it", erlang.MaxBytes>>20)
	}
	return d.readErlang(f.Path, config.Text, config.Line())
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// parameterValue returns the value that the operator gives the broker, but for its URIs. It writes srcQueue as
// src-queue, and leaves out what is empty, 0 or false.
func parameterValue(spec *yamldoc.Value) json.RawMessage {
	value := map[string]any{}
	for _, v := range spec.Children {
		switch {
		case slices.Contains([]string{"name", "vhost", "rabbitmqClusterReference", "uriSecret", "deletionPolicy"}, v.Key):
		case v.Kind == yamldoc.Scalar && (v.Text == "" || v.Tag() != "!!str" && (v.Text == "0" || v.Text == "false")):
		default:
			value[strings.ToLower(wordStart.ReplaceAllString(v.Key, "$1-$2"))] = plainValue(v)
		}
	}
	return asJSON(value)
}

func plainValue(v *yamldoc.Value) any {
	switch {
	case v == nil || v.Kind == yamldoc.Null:
		return nil
	case v.Kind == yamldoc.Mapping:
		table := map[string]any{}
		for _, child := range v.Children {
			table[child.Key] = plainValue(child)
		}
		return table
	case v.Kind == yamldoc.List:
		list := []any{}
		for _, child := range v.Children {
			list = append(list, plainValue(child))
		}
		return list
	case v.Tag() != "!!str" && json.Valid([]byte(strings.ToLower(v.Text))):
		return json.RawMessage(strings.ToLower(v.Text))
	}
	return v.Text
}
