package config

import (
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// consumerName reads an item of consumer_offsets. It refuses a wildcard, which as a name would match nobody and say nothing.
func consumerName(to *string) form.Form {
	name := form.Name(to).Then(func(v *yamldoc.Value) {
		switch {
		case strings.Contains(v.Text, "*"):
			v.Errorf(`a name has no wildcards; write a regular expression that starts with ^, such as '^billing-', or '^.*' for every consumer`)
		case strings.HasPrefix(v.Text, "wanbridge.v1."):
			v.Errorf("wanbridge stores its own state under such names; give the name of an application's consumer")
		}
	})
	return form.Either(func(v *yamldoc.Value) bool { return strings.HasPrefix(v.Text, "^") }, pattern(to), name)
}
