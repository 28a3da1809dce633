package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/invopop/jsonschema"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Options say for whom a file is loaded.
type Options struct {
	// Site is the cluster beside which this process runs. If it is empty, the process runs every link.
	Site string
	// LookupEnv finds the value of a ${VAR}. The default is os.LookupEnv.
	LookupEnv func(name string) (string, bool)
	// WithoutSecrets accepts unset variables and unreadable files everywhere. The result is fit
	// to be examined, not to be run.
	WithoutSecrets bool
	// ForDefinitions is for a process that reads the definitions. It needs their clusters at any site, and no link there.
	ForDefinitions bool
}

// Load reads the file at path. If its content is at fault, the error is a Problems.
func Load(path string, opts Options) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, yamldoc.MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read configuration: %w", err)
	}
	return Parse(path, data, opts)
}

// Parse is Load for a file that is already in memory. Its path names it in messages, and is
// where relative paths start from.
func Parse(path string, data []byte, opts Options) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("locate %s: %w", path, err)
	}
	if opts.LookupEnv == nil {
		opts.LookupEnv = os.LookupEnv
	}
	opts.Site = normalizeName(opts.Site)
	doc := yamldoc.Parse(data, opts.LookupEnv)
	ld := newLoader(dir, opts)
	if doc.Root != nil {
		ld.load(doc.Root)
	}
	errs, warnings := doc.Problems()
	if len(errs) > 0 {
		return nil, problemsIn(path, errs)
	}
	hash := sha256.Sum256(data)
	cfg := &Config{
		Path: path, Hash: hex.EncodeToString(hash[:]), Site: opts.Site,
		Clusters: map[string]Cluster{}, Warnings: problemsIn(path, warnings),
	}
	for name, c := range ld.clusters {
		cfg.Clusters[name] = c.Cluster
	}
	cfg.Links = slices.Grow(cfg.Links, len(ld.links))
	for _, l := range ld.links {
		cfg.Links = append(cfg.Links, l.Link)
	}
	for _, e := range ld.definitions {
		cfg.Definitions = append(cfg.Definitions, e.Definitions)
	}
	cfg.loaded = cfg.digest()
	return cfg, nil
}

// loader holds a file while it is being resolved.
type loader struct {
	Options
	dir  string
	root *yamldoc.Value

	clusters        map[string]*clusterEntry
	names           []string // of the clusters, in the file's order
	relayTLS        TLS
	defaultsByKinds map[[2]Kind]Link // the defaults, for each pair of source and destination kinds
	filters         map[string]error // expressions already compiled
	links           []*parsedLink
	definitions     []definitionsEntry
	unresolvedEnds  bool // an unset variable hides the ends of some link

	defaultsSize, linkBytes int
	full                    bool // the links are past a limit, so the rest are not read
}

func newLoader(dir string, opts Options) *loader {
	return &loader{
		Options: opts, dir: dir,
		clusters: map[string]*clusterEntry{}, defaultsByKinds: map[[2]Kind]Link{}, filters: map[string]error{},
	}
}

func (ld *loader) fileForm() form.Form {
	return form.Mapping(form.Fields{
		form.Key("clusters", form.Named(ld.clusterForm), "The RabbitMQ clusters, each under the name that links and --site use.").Required(),
		form.Key("relay_tls", ld.relayTLSForm(), "The certificates with which sidecars know each other's relays."),
		form.Key("defaults", form.Mapping(ld.settings(&Link{}), settingHints), "Settings for every link to which they apply."),
		form.Key("links", form.SchemaOnly(func() form.Form { return form.List(new([]linkEntry), ld.entryForm) }), "What moves where."),
		form.Key("definitions", form.SchemaOnly(func() form.Form { return form.List(new([]definitionsEntry), ld.definitionsForm) }),
			"The vhosts whose exchanges, queues, bindings and policies wanbridge definitions copies."),
	}, fileHints)
}

// At the top of a file, keys that start with x- are a place for anchors, and $schema is for editors.
var ignoredKey = regexp.MustCompile(`^(x-|\$schema$)`)

func (ld *loader) load(root *yamldoc.Value) {
	ld.root = root
	root.Children = slices.DeleteFunc(root.Children, func(v *yamldoc.Value) bool {
		ignored := ignoredKey.MatchString(v.Key)
		if ignored {
			v.MarkUnneeded()
		}
		return ignored
	})
	for _, v := range []*yamldoc.Value{root.Get("clusters"), root.Get("links"), root.Get("definitions")} {
		if v != nil && len(v.Children) > maxLinks {
			v.Errorf("more than %d %s; split the file by site", maxLinks, v.Key)
			return
		}
	}
	ld.fileForm().Read(root)
	for _, name := range ld.names {
		ld.resolveCluster(ld.clusters[name])
	}
	ld.defaultsSize = root.Get("defaults").Size()
	if links := root.Get("links"); links != nil {
		form.List(new([]struct{}), func(*struct{}) form.Form { return form.Form{Read: ld.readEntry} }).Read(links)
	}
	ld.identifyLinks()
	ld.readDefinitions()
	ld.checkSite()
	ld.warn()
	if ld.WithoutSecrets {
		root.MarkUnneeded()
	}
}

// path reads the name of a file.
func (ld *loader) path(to *string) form.Form {
	return form.Scalar(func(v *yamldoc.Value) {
		if v.Text == "" {
			v.Errorf("empty; give the path of a file")
			return
		}
		*to = ld.absolute(v.Text)
	})
}

func (ld *loader) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(ld.dir, path)
}

// Schema returns a JSON Schema of the file, for editors. It knows every key and the form of its
// value; only Load knows the rules that span keys.
func Schema() ([]byte, error) {
	s := newLoader("", Options{}).fileForm().Schema()
	s.Version, s.Title = "http://json-schema.org/draft-07/schema#", "wanbridge configuration"
	s.PatternProperties = map[string]*jsonschema.Schema{ignoredKey.String(): jsonschema.TrueSchema}
	return json.MarshalIndent(s, "", "  ")
}
