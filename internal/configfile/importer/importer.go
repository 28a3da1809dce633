// Package importer turns the Shovel and Federation definitions in RabbitMQ's exports, its advanced.config and its
// operators' manifests into a wanbridge file, and says of everything in them what changes and what is left out.
package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/limit"
)

// Input is a file with definitions, in any of the formats.
type Input struct {
	Path    string
	Data    []byte
	Cluster string // the name for the cluster that it came from; the default is in the export, or its file's
	VHost   string // for an export of one vhost that does not say which
}

// Load fills Data from the file at Path, or from stdin if Path is "-".
func (in *Input) Load(stdin io.Reader) (err error) {
	if in.Path == "-" {
		in.Path = "stdin"
		in.Data, err = limit.ReadAll(stdin, maxExport)
	} else {
		in.Data, err = limit.ReadFile(in.Path, maxExport)
	}
	if _, tooLarge := errors.AsType[limit.SizeError](err); tooLarge {
		return fmt.Errorf("%s is larger than %d MiB; %s", in.Path, maxExport>>20, splitRemedy)
	}
	if err != nil {
		return fmt.Errorf("read export: %w", err)
	}
	return nil
}

// Options hold what exports do not say. The maps are by cluster name, and "" stands for the only exported cluster.
type Options struct {
	URIs       map[string][]string
	Management map[string][]string
	Expand     bool // a link for each object that a policy matches today, and no patterns
	AllNotes   bool // every note, where many alike would be one with a count
}

// Result is the converted file and the notes on it. Nothing in it holds a password.
type Result struct {
	YAML  []byte // nil if there was nothing to convert
	Links int
	Notes []Note
}

// Import converts exports of one or several clusters.
func Import(inputs []Input, opts Options) (Result, error) {
	c := newConversion(opts)
	exports, err := c.readExports(inputs)
	if err != nil {
		return Result{}, err
	}
	if err := c.applyAddressFlags(opts); err != nil {
		return Result{}, err
	}
	for _, e := range exports {
		if c.convert(e); c.pastLimit != nil {
			return Result{}, c.pastLimit
		}
	}
	var result Result
	if result.YAML, err = c.write(); err != nil {
		return Result{}, err
	}
	result.Links, result.Notes = len(c.links), c.summary(c.notes)
	return result, nil
}

func (c *conversion) convert(e *export) {
	if e.Static == nil {
		c.note(NotConverted, "static shovels", "those in advanced.config are in no export; if a cluster has any, pass that file too, with the cluster's NAME=")
	}
	seen := map[string]bool{}
	for _, shovel := range e.Static {
		if seen[shovel.name] { // the nodes of a cluster often have the same file
			c.note(NotConverted, e.exporter.subject(), "the static shovel %q is given more than once; the first is used", shovel.name)
		} else if seen[shovel.name] = true; c.pastLimit == nil {
			c.convertStatic(e.exporter, shovel)
		}
	}
	for _, v := range e.vhosts() {
		c.convertShovels(v)
		c.convertFederation(v)
	}
}

// conversion is an import in progress.
type conversion struct {
	expand, allNotes bool
	clusters         []*cluster
	links            []*link
	names            nameCounts        // of links
	variables        map[string]string // what each one that the file names must hold
	notes            []Note
	noted            map[Note]bool
	secrets          map[string][]secret // by name

	byAlias      map[string]*cluster    // by the key of each URI that is known to mean it
	byLogin      map[[3]string]*cluster // those with the protocol AMQP 1.0, by address, user and hostname
	clusterNames nameCounts
	steps        int   // of matching policies
	pastLimit    error // ends the conversion
}

func newConversion(opts Options) *conversion {
	return &conversion{
		expand: opts.Expand, allNotes: opts.AllNotes, noted: map[Note]bool{}, names: nameCounts{}, variables: map[string]string{},
		byAlias: map[string]*cluster{}, byLogin: map[[3]string]*cluster{}, clusterNames: nameCounts{}, secrets: map[string][]secret{},
	}
}

// link is a converted link, with where it came from.
type link struct {
	config.Link
	origin       *subject
	source, dest *cluster
}

// add names a link after hint and keeps it.
func (c *conversion) add(hint string, l link) {
	if len(c.links) == maxLinks {
		c.pastLimit = errTooManyLinks
		return
	}
	const longest = 160 // leaves room for a number, within the 180 of a link's name
	name := cmp.Or(strings.Trim(notInName.ReplaceAllString(hint, "-"), "-"), "link")
	l.Name = c.names.unique(name[:min(len(name), longest)], "-")
	c.links = append(c.links, &l)
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// nameCounts counts how often each name has been asked for.
type nameCounts map[string]int

// unique returns name, with a number if it is not the first.
func (t nameCounts) unique(name, separator string) string {
	if t[name]++; t[name] == 1 {
		return name
	}
	return t.unique(fmt.Sprintf("%s%s%d", name, separator, t[name]), separator)
}

// noteDefaults says once where the defaults for l's kind differ from both plugins, and which key restores what they did.
func (c *conversion) noteDefaults(l config.Link) {
	if l.From.Kind == config.Stream {
		return
	}
	c.note(Changed, "messages with an expiration", "the time that a link holds one is taken off it, and one with none left is not sent; expiration: keep starts it again, as the plugins did")
	if l.From.Kind != config.Exchange {
		if l.From.Kind == config.Queue && !l.From.AllowAutoDelete {
			c.note(Changed, "auto-delete source queues", "a link does not consume one, since stopping would delete it, and a pattern skips it; from.auto_delete: allow does, as the plugins did")
		}
		return
	}
	const subject = "links from an exchange"
	c.note(Changed, subject, "a retry that a dead-letter exchange brings back to the source exchange does not cross again; on_retry: forward sends each, as the plugins did")
	c.note(Changed, subject, "unroutable messages are parked until the destination has routed one, and always where the source has an alternate exchange; on_unroutable: drop loses them, as the plugins did")
	c.note(Changed, subject, "a consistent-hash source is refused, since a binding would take messages from its queues; link the exchange in front of it")
}
