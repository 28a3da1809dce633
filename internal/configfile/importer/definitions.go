package importer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// definitions is what matters of an export. Any part may be missing.
type definitions struct {
	Version     string  `json:"rabbit_version"`
	ClusterName string  `json:"original_cluster_name"`
	VHostName   string  `json:"original_vhost_name"`
	VHosts      objects `json:"vhosts"`
	Global      objects `json:"global_parameters"`
	Parameters  objects `json:"parameters"`
	Policies    objects `json:"policies"`
	Queues      objects `json:"queues"`
	Exchanges   objects `json:"exchanges"`
}

// object is an item of any of an export's lists.
type object struct {
	VHost string `json:"vhost"`
	Name  string `json:"name"`

	Component string          `json:"component"`
	Value     json.RawMessage `json:"value"`

	Pattern    string      `json:"pattern"`
	ApplyTo    string      `json:"apply-to"`
	Priority   json.Number `json:"priority"`
	Definition fields      `json:"definition"`

	Type       string    `json:"type"`
	AutoDelete bool      `json:"auto_delete"`
	Internal   bool      `json:"internal"`
	Arguments  arguments `json:"arguments"`
}

// arguments are those of a queue or an exchange that matter here. A map for each object would take most of an import's memory.
type arguments struct {
	queueType string
	internal  bool // a plugin made the object for itself
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *arguments) UnmarshalJSON(data []byte) error {
	var all fields
	err := all.UnmarshalJSON(data)
	*a = arguments{text(all["x-queue-type"]), all["x-internal-purpose"] != nil}
	return err
}

// export is all that the inputs say of one cluster.
type export struct {
	definitions
	path     string
	exporter *cluster
}

// vhost is the part of an export within which policies and upstreams find each other.
type vhost struct {
	definitions
	name     string
	exporter *cluster
}

func parseDefinitions(in Input) (d definitions, err error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), in.Data) // PowerShell redirects to UTF-16
	if err != nil {
		return d, fmt.Errorf("%s: %w", in.Path, err)
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) { // a reply of /api/parameters or /api/policies
		var items objects
		if err = json.Unmarshal(data, &items); len(items) == 0 {
			d.Parameters = []object{}
		}
		for _, item := range items {
			if item.Component != "" {
				d.Parameters = append(d.Parameters, item)
			} else if item.Definition != nil {
				d.Policies = append(d.Policies, item)
			}
		}
	} else {
		err = json.Unmarshal(data, &d)
	}
	if excess, ok := errors.AsType[excessError](cmp.Or(err, d.excess())); ok {
		return d, fmt.Errorf("%s: %w", in.Path, excess)
	}
	const remedy = "export it again with rabbitmqctl export_definitions FILE"
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		read := data[:min(syntax.Offset, int64(len(data)))]
		return d, fmt.Errorf("%s:%d: %s %s", in.Path, 1+bytes.Count(read, []byte("\n")), syntaxCause(data, read), remedy)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return d, fmt.Errorf("%s: %s has a value of the wrong type; %s", in.Path, cmp.Or(mistyped.Field, "the file"), remedy)
	}
	if err != nil || d.Version == "" && d.VHosts == nil && d.Parameters == nil && d.Policies == nil && d.Queues == nil && d.Exchanges == nil {
		return d, fmt.Errorf("%s: not a definitions export; %s", in.Path, remedy)
	}
	return d, nil
}

// syntaxCause explains an error that comes after the part of data that was read. The decoder's own words
// can quote part of a password.
func syntaxCause(data, read []byte) string {
	switch {
	case len(bytes.TrimSpace(read)) == 0:
		return "the file is empty;"
	case bytes.HasSuffix(read, []byte("`")):
		return "not valid JSON; remove the lines of ``` around it, which are Markdown, or"
	case errors.Is(json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF):
		return "the file is cut short;"
	}
	return "not valid JSON, which allows no comments, trailing commas or unquoted placeholders; correct it, or"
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

// readExports parses the inputs, and joins those that were given one name.
func (c *conversion) readExports(inputs []Input) ([]*export, error) {
	parsed, reporters := make([]definitions, len(inputs)), map[string]int{}
	var errs []error
	for i, in := range inputs {
		var err error
		parsed[i], err = parseDefinitions(in)
		errs = append(errs, err)
		reporters[parsed[i].reportedName()]++
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var exports []*export
	for i, in := range inputs {
		d, reported := parsed[i], parsed[i].reportedName()
		if reporters[reported] > 1 || placeholder.MatchString(reported) {
			reported = "" // clones and containers often share a name
		}
		name := cmp.Or(in.Cluster, clusterName(cmp.Or(reported, strings.TrimSuffix(filepath.Base(in.Path), filepath.Ext(in.Path)))))
		if in.Cluster == "" && reported == "" {
			c.note(ToDo, in.Path, "its cluster is called %s, after the file; to choose the name, or to join several exports of one cluster, pass NAME=%s", name, in.Path)
		}
		j := slices.IndexFunc(exports, func(e *export) bool { return e.exporter.name == name })
		if j < 0 {
			j, exports = len(exports), append(exports, &export{path: in.Path, exporter: &cluster{name: name, exported: true, queues: map[[2]string]object{}}})
			c.addCluster(exports[j].exporter)
		} else if in.Cluster == "" {
			return nil, fmt.Errorf("%s and %s would both be the cluster %s; pass each as NAME=FILE, with one name if they are one cluster", exports[j].path, in.Path, name)
		}
		e := exports[j]
		e.exporter.ownHost = cmp.Or(e.exporter.ownHost, strings.ToLower(reported))
		c.placeInVHost(&d, in)
		e.Parameters, e.Policies = append(e.Parameters, d.Parameters...), append(e.Policies, d.Policies...)
		e.Queues, e.Exchanges = append(e.Queues, d.Queues...), append(e.Exchanges, d.Exchanges...)
		for _, q := range d.Queues {
			e.exporter.queues[[2]string{q.VHost, q.Name}] = q
		}
	}
	return exports, nil
}

// placeInVHost fills in the vhost that an export of a single one leaves out.
func (c *conversion) placeInVHost(d *definitions, in Input) {
	known := cmp.Or(in.VHost, d.VHostName)
	for _, list := range [][]object{d.Parameters, d.Policies, d.Queues, d.Exchanges} {
		for i := range list {
			if list[i].VHost == "" && known == "" {
				c.note(ToDo, in.Path, "it does not say which vhost it is from, so / is assumed; if that is wrong, pass --vhost")
			}
			list[i].VHost = cmp.Or(list[i].VHost, known, "/")
		}
	}
}

func (e *export) vhosts() []*vhost {
	byName := map[string]*vhost{}
	distribute := func(all objects, list func(*vhost) *objects) {
		// By name, since brokers export in no fixed order and the numbers in link names must not change.
		slices.SortStableFunc(all, func(a, b object) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Component, b.Component))
		})
		for _, o := range all {
			if byName[o.VHost] == nil {
				byName[o.VHost] = &vhost{name: o.VHost, exporter: e.exporter}
			}
			// Exports that overlap give an object twice.
			into := list(byName[o.VHost])
			if n := len(*into); n == 0 || (*into)[n-1].Name != o.Name || (*into)[n-1].Component != o.Component {
				*into = append(*into, o)
			}
		}
	}
	distribute(e.Parameters, func(v *vhost) *objects { return &v.Parameters })
	distribute(e.Policies, func(v *vhost) *objects { return &v.Policies })
	distribute(e.Queues, func(v *vhost) *objects { return &v.Queues })
	distribute(e.Exchanges, func(v *vhost) *objects { return &v.Exchanges })
	return slices.SortedFunc(maps.Values(byName), func(a, b *vhost) int { return cmp.Compare(a.name, b.name) })
}

func (c *conversion) subject(v *vhost, kind, name string) *subject {
	return &subject{c: c, name: fmt.Sprintf("%s %q in vhost %q of %s", kind, name, v.name, v.exporter.name)}
}

// queueType returns classic, quorum or stream.
func (o object) queueType() string {
	return cmp.Or(o.Arguments.queueType, o.Type, "classic")
}
