package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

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

// readExports parses the inputs, and joins those that describe one cluster.
func (c *conversion) readExports(inputs []Input) (exports []*export, err error) {
	files, err := readFiles(inputs)
	if err != nil {
		return nil, err
	}
	reporters := map[string]int{}
	for _, f := range files {
		for _, d := range f.parts {
			reporters[d.reportedName()]++
		}
		for _, s := range f.secrets {
			c.secrets[s.name] = append(c.secrets[s.name], s)
		}
	}
	for _, f := range files {
		if f.secrets == nil && !slices.ContainsFunc(f.parts, definitions.bearsOnLinks) {
			c.note(NotConverted, f.Path, "it holds no shovel, upstream, policy, queue or exchange")
		}
		for _, d := range f.parts {
			reported := d.reportedName()
			if reporters[reported] > 1 || placeholder.MatchString(reported) {
				reported = "" // clones and containers often share a name
			}
			e, err := c.exportFor(f, d, reported, exports)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(exports, e) {
				exports = append(exports, e)
			}
			e.exporter.ownHost = cmp.Or(e.exporter.ownHost, strings.ToLower(reported))
			c.addToExport(e, f, d)
		}
	}
	return exports, nil
}

// exportFor returns the export of the cluster that a part of a file describes, which may be a new one.
func (c *conversion) exportFor(f *file, d definitions, reported string, exports []*export) (*export, error) {
	named := func(name string) int {
		return slices.IndexFunc(exports, func(e *export) bool { return e.exporter.name == name })
	}
	name, operated := cmp.Or(f.Cluster, clusterName(cmp.Or(d.operated.name, reported, f.stem()))), d.operated.name != ""
	i := named(name)
	if i >= 0 && f.Cluster == "" && operated && exports[i].operated.name == d.operated.name && !exports[i].operated.mayBe(d.operated) {
		name = clusterName(d.operated.name + "-" + d.operated.namespace)
		i = named(name)
	}
	switch {
	case i < 0 && len(exports) == maxClusters:
		return nil, fmt.Errorf("%s: %w", f.Path, errTooManyClusters)
	case i < 0:
		if f.Cluster == "" && reported == "" && !operated {
			c.note(ToDo, f.Path, "its cluster is called %s, after the file; to choose the name, or to join several exports of one cluster, pass NAME=%s", name, f.Path)
		}
		return &export{path: f.Path, exporter: c.addCluster(&cluster{name: name, exported: true, queues: map[[2]string]object{}})}, nil
	case f.Cluster != "":
	case !operated:
		return nil, fmt.Errorf("%s and %s would both be the cluster %s; pass each as NAME=FILE, with one name if they are one cluster", exports[i].path, f.Path, name)
	case exports[i].path != f.Path:
		c.note(ToDo, exports[i].exporter.subject(), "several files name it, and are taken for one cluster's; if they are for different sites, pass each as NAME=FILE")
	}
	return exports[i], nil
}

func (c *conversion) addToExport(e *export, f *file, d definitions) {
	if d.placeIn(f.VHost) {
		c.note(ToDo, f.Path, "it does not say which vhost it is from, so / is assumed; if that is wrong, pass --vhost")
		d.placeIn("/")
	}
	if d.Version == "" && slices.ContainsFunc(d.Queues, func(q object) bool { return bool(q.Messages) && q.declaredType() == "" }) {
		c.note(ToDo, f.Path, "it does not show the type of its queues, so they are taken for classic; list them with the columns name and type")
	}
	if e.join(d); d.operated.name != "" {
		e.operated = reference{cmp.Or(e.operated.namespace, d.operated.namespace), d.operated.name}
		e.exporter.services = e.operated.services()
	}
	for _, q := range d.Queues {
		e.exporter.queues[[2]string{q.VHost, q.Name}] = q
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
				byName[o.VHost] = &vhost{name: o.VHost, exporter: e.exporter, definitions: definitions{Version: e.Version}}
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
