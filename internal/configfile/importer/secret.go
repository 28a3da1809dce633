package importer

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// secret is a Kubernetes Secret, in which the topology operator finds a shovel's or an upstream's URIs.
type secret struct {
	reference
	in       *file
	manifest *yamldoc.Value
}

// secretUse is a manifest's reference to a Secret.
type secretUse struct {
	reference
	from *file
}

// value returns the text under a key, or nothing if that is missing or encrypted.
func (s secret) value(key string) string {
	text := textAt(s.manifest, "stringData", key)
	if text == "" {
		decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(textAt(s.manifest, "data", key)))
		if err != nil {
			return ""
		}
		text = string(decoded)
	}
	if strings.HasPrefix(text, "ENC[") { // by SOPS
		return ""
	}
	return strings.TrimSpace(text)
}

// secretValue looks in the manifest's own file, then in those of its cluster, then in those with no name. Sites often
// give their Secrets one name, so where several disagree it takes none.
func (c *conversion) secretValue(use *secretUse, key string) (value string) {
	for _, near := range []func(*file) bool{
		func(f *file) bool { return f == use.from },
		func(f *file) bool { return f.Cluster == use.from.Cluster },
		func(f *file) bool { return f.Cluster == "" },
	} {
		found := false
		for _, s := range c.secrets[use.name] {
			if !c.spend(1) || !near(s.in) || !s.mayBe(use.reference) {
				continue
			}
			its := s.value(key)
			if c.spend(len(its)); found && its != value { // many manifests can share one long Secret
				return ""
			}
			value, found = its, true
		}
		if found {
			break
		}
	}
	return value
}

// addURIs gives a manifest's settings the URIs in its Secret, or else a variable for each end.
func (s settings) addURIs(p object) {
	keys := [][2]string{{"src-uri", "srcUri"}, {"dest-uri", "destUri"}}
	if p.Component == upstreamComponent {
		keys = [][2]string{{"uri", "uri"}}
	}
	for _, key := range keys {
		if s.fields[key[0]] != nil { // as early versions of the operator had it
			continue
		}
		uris := s.c.secretValue(p.secret, key[1])
		if uris == "" {
			uris = "${" + variableName(strings.TrimSuffix(cmp.Or(p.secret.name, p.Name), "-uri")+"_"+key[0]) + "}"
			s.note(ToDo, "the files have no Secret %q with one readable %s, so that is a variable; set it, or pass the Secret's file too", p.secret.name, key[1])
		}
		s.fields[key[0]] = asJSON(splitURIs(uris))
	}
}

// splitURIs splits at commas, as the operator does, unless a password has one.
func splitURIs(text string) (uris []string) {
	for i, part := range strings.Split(text, ",") {
		if i > 0 && !strings.Contains(part, "://") && !placeholder.MatchString(part) {
			return []string{text}
		}
		uris = append(uris, part)
	}
	return uris
}
