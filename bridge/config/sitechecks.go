package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
	"github.com/wanbridge/wanbridge/internal/limit"
)

// checkSite makes sure that the site runs a link or a relay, or watches a link, and has the variables and files for those.
// All other variables and files are marked as unneeded.
func (ld *loader) checkSite() {
	own := ld.clusters[ld.Site]
	if ld.Site != "" && own == nil {
		ld.root.Nearest("clusters").Errorf("--site %q names no cluster (defined: %s)", ld.Site, abbreviate(ld.names))
		ld.root.MarkUnneeded()
		return
	}
	dialled, running := map[string]bool{}, map[*yamldoc.Value]bool{}
	for _, l := range ld.links {
		if own == nil || l.Site() == ld.Site {
			dialled[l.From.Cluster.Name], dialled[l.To.Cluster.Name], running[l.at] = true, true, true
		}
		for _, end := range []Endpoint{l.From.Endpoint, l.To.Endpoint} {
			if own != nil && end.Cluster.Name == ld.Site && end.TakesReports() {
				dialled[ld.Site] = true
			}
		}
	}
	for _, l := range ld.links {
		if !running[l.at] && l.resolved() {
			l.at.MarkUnneeded()
		}
	}
	if own != nil && own.Relay.Listen != "" {
		dialled[ld.Site] = true
	}
	ld.dialForDefinitions(dialled)
	if len(dialled) == 0 && !ld.root.Invalid() && !ld.unresolvedEnds {
		ld.reportNoLinks()
	}
	ld.checkDialled(dialled)
}

// checkDialled checks the files of the clusters that the site dials. With no site, that is all of them.
func (ld *loader) checkDialled(dialled map[string]bool) {
	relayed := false
	for _, name := range ld.names {
		c := ld.clusters[name]
		if ld.Site != "" && !dialled[name] {
			c.at.MarkUnneeded()
			continue
		}
		relayed = relayed || c.Relay.TLS != TLS{}
		for _, s := range []Service{c.AMQP, c.Stream, c.Management} {
			ld.checkFiles(s.files(), c.at)
		}
	}
	if at := ld.root.Get("relay_tls"); relayed {
		ld.checkFiles(ld.relayTLS.files(), at)
	} else {
		at.MarkUnneeded()
	}
}

func (ld *loader) reportNoLinks() {
	at := ld.root.Nearest("links")
	if len(ld.links) == 0 {
		at.Errorf("there are no links; add one, such as links: [{name: orders, from: {cluster: ..., queue: ...}, to: {cluster: ...}}]")
		return
	}
	bySite := map[string][]string{}
	for _, l := range ld.links {
		bySite[l.Site()] = append(bySite[l.Site()], l.ID)
	}
	var sites []string
	for _, name := range ld.names {
		if ids := bySite[name]; ids != nil {
			sites = append(sites, fmt.Sprintf("at %s (%s)", name, abbreviate(ids)))
		}
	}
	at.Errorf("nothing runs at the site %s: the links run %s; choose another --site, or set run_at on the links that should run here",
		ld.Site, abbreviate(sites))
}

// namedFile is a path and the key that gives it.
type namedFile struct{ key, path string }

func (t TLS) files() []namedFile {
	return []namedFile{{"ca_file", t.CAFile}, {"cert_file", t.CertFile}, {"key_file", t.KeyFile}}
}

func (s Service) files() []namedFile {
	files := []namedFile{{"username_file", s.Login.UsernameFile}, {"password_file", s.Login.PasswordFile}, {"token_file", s.Login.TokenFile}}
	if s.usesTLS() {
		files = append(files, s.TLS.files()...)
	}
	return files
}

// checkFiles reports each file that cannot be read, at the key within at that names it. With no site that is
// only a warning, because a file for all sites is mostly checked on a machine that is none of them.
func (ld *loader) checkFiles(files []namedFile, at *yamldoc.Value) {
	for _, f := range files {
		if f.path == "" || strings.Contains(f.path, "${") || ld.WithoutSecrets {
			continue
		}
		key := cmp.Or(f.find(at), at)
		report, shown := key.Missingf, strconv.Quote(f.path)
		if ld.Site == "" {
			report = key.Warnf
		}
		if len(key.Parts()) > 1 {
			shown = key.Quoted() // the variable may hold the secret itself, by mistake
		}
		if err := readable(f.path); err != nil {
			report("cannot read %s: %v; put the file there, or correct the path", shown, err)
		}
	}
}

func (f namedFile) find(within *yamldoc.Value) *yamldoc.Value {
	if within.Key == f.key && filepath.Base(f.path) == filepath.Base(within.Text) && within.Needed() {
		return within
	}
	for _, child := range within.Children {
		if found := f.find(child); found != nil {
			return found
		}
	}
	return nil
}

func readable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case info.IsDir():
		return errors.New("it is a directory")
	case info.Size() > limit.CredentialFile:
		return limit.SizeError{Max: limit.CredentialFile}
	case info.Mode().IsRegular(): // opening a pipe would block
		var file *os.File
		if file, err = os.Open(path); err == nil {
			return file.Close()
		}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
