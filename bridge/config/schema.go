package config

import (
	"encoding/json"

	"github.com/invopop/jsonschema"
)

// Schema returns a JSON Schema of the file, for editors. It knows every key and the form of its
// value; only Load knows the rules that span keys.
func Schema() ([]byte, error) {
	s := newLoader("", Options{}).fileForm().Schema()
	s.Version, s.Title = "http://json-schema.org/draft-07/schema#", "wanbridge configuration"
	s.PatternProperties = map[string]*jsonschema.Schema{ignoredKey.String(): jsonschema.TrueSchema}
	return json.MarshalIndent(s, "", "  ")
}
