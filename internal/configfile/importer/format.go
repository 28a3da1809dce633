package importer

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// file is what an input holds.
type file struct {
	Input
	parts    []definitions // one for each cluster that it describes
	secrets  []secret
	embedded int // bytes of advanced.config in its manifests, which aliases can multiply
}

// stem is the file's name without its directory and extension.
func (in Input) stem() string {
	return strings.TrimSuffix(filepath.Base(in.Path), filepath.Ext(in.Path))
}

const (
	exportRemedy = "run rabbitmqctl export_definitions FILE at the cluster, and import that file"
	knownFormats = "import reads a definitions export or any part of one, advanced.config or rabbitmq.config, and the RabbitMQ operators' manifests"
)

// formats are told by how a file starts, and never by its name, which a pipe does not have. The first that matches counts.
var formats = []struct {
	start *regexp.Regexp
	read  func(*file) error
}{
	{regexp.MustCompile(`\A\s*\z`), refuse(":1: the file is empty; " + exportRemedy)},
	{regexp.MustCompile("\\A\\s*```"), refuse(":1: remove the lines of ``` around it, which are Markdown")},
	{regexp.MustCompile(`\x1b\[[\d;]*m`), refuse(": it has a terminal's colour codes; print it again without colour")},
	{regexp.MustCompile(`(?m)^ *apiVersion:|\A\s*\{\s*"(?:apiVersion|kind)"`), (*file).readManifests},
	{regexp.MustCompile(`\A\s*(?:%|\[\s*(?:%|\]\s*\.)|\[?\s*\{\s*(?:%|(?:[a-z]\w*|'\w*')\s*,))`), (*file).readErlang},
	{regexp.MustCompile(`\A\s*\{\s*"(?:format_)?version"\s*:[^,]*,\s*"terraform_version"`), unreadable("Terraform's state or plan")},
	{regexp.MustCompile(`\A\s*(?:\{|\[\s*(?:[\[{\]"/]|\z)|/[/*].*\s*[\[{])`), (*file).readJSON},
	{listingStart, (*file).readListing},
	{regexp.MustCompile(`(?m)^\s*(?:(?:resource|provider|module|variable) +"|terraform +\{)`), unreadable("Terraform's HCL")},
	{regexp.MustCompile(`\b(?:set_parameter|set_policy|rabbitmqadmin)\b`), unreadable("a script")},
	{regexp.MustCompile(`(?m)^(?:links|clusters):`), refuse(": this is a wanbridge file already; to check it, run wanbridge check")},
	{regexp.MustCompile(`(?m)^[a-z_]+(?:\.\w+)+ *=`), unreadable("rabbitmq.conf, which holds no shovels or upstreams")},
	{regexp.MustCompile(`\A\s*<`), unreadable("HTML or XML, such as a login page")},
	{regexp.MustCompile(`\x00`), unreadable("compressed or binary")},
}

func refuse(message string) func(*file) error {
	return func(f *file) error { return errors.New(f.Path + message) }
}

func unreadable(what string) func(*file) error {
	return refuse(fmt.Sprintf(": this is %s; %s; %s", what, knownFormats, exportRemedy))
}

var unknownFormat = unreadable("in no format that is known")

func readFile(in Input) (f *file, err error) {
	f = &file{Input: in}
	f.Data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), in.Data) // PowerShell redirects to UTF-16
	if err != nil {
		return f, fmt.Errorf("%s: %w", in.Path, err)
	}
	if !bytes.Contains(f.Data, []byte("\n")) {
		f.Data = bytes.ReplaceAll(f.Data, []byte("\r"), []byte("\n"))
	}
	const telling = 64 << 10 // room for a licence and comments
	start, read := bytes.TrimSpace(f.Data), unknownFormat
	for _, format := range formats {
		if format.start.Match(start[:min(len(start), telling)]) {
			read = format.read
			break
		}
	}
	err = read(f)
	for i := 0; err == nil && i < len(f.parts); i++ {
		err = f.parts[i].excess()
	}
	if excess, ok := errors.AsType[excessError](err); ok {
		return f, fmt.Errorf("%s: %w", in.Path, excess)
	}
	return f, err
}

// readFiles reads every input, so that all that is wrong is said at once.
func readFiles(inputs []Input) (files []*file, err error) {
	var errs []error
	for _, in := range inputs {
		f, err := readFile(in)
		if files = append(files, f); err != nil {
			errs = append(errs, err)
		}
	}
	if len(errs) > mostAlike {
		errs = append(errs[:mostAlike-1], fmt.Errorf("and %d more files cannot be read", len(errs)-mostAlike+1))
	}
	return files, errors.Join(errs...)
}
