package config

import (
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Where a keyword shares its place with free text, a misspelt keyword is valid text, and the link runs and does the
// wrong thing. The checks here catch those. Each is an error only if the file has another way to write that text.

// checkFollow looks at bindings that are not the word follow.
func checkFollow(v *yamldoc.Value) {
	const remedy = "write bindings: follow, or bindings: [{key: %s}] if you mean that key"
	if v.Kind == yamldoc.List && len(v.Children) == 1 && strings.EqualFold(v.Children[0].Text, "follow") {
		v.Warnf("in a list this is a binding key, and nothing is followed; "+remedy, v.Children[0].Quoted())
	}
	switch {
	case form.Slip(v.Text, "follow"):
		v.Errorf("this would be a binding key, and nothing would be followed; "+remedy, v.Quoted())
	case form.Closest(v.Text, []string{"follow", "following"}) != "":
		v.Warnf("this is a binding key, and nothing is followed; "+remedy, v.Quoted())
	}
}

// checkDefaultExchange looks for the names that the broker's tools show for the default exchange. AMQP does not know them.
func checkDefaultExchange(v *yamldoc.Value) {
	switch {
	case v.Text == "amq.default":
		v.Errorf(`this is only how permissions and the management UI show the default exchange; write ""`)
	case form.Slip(strings.Trim(v.Text, "()"), "amq.default"):
		v.Warnf(`this names an exchange of its own; if you mean the default exchange, write ""`)
	}
}

func checkFilterValue(v *yamldoc.Value) {
	known := []string{"properties.subject", "properties.to", "properties.group_id"}
	prefix, _, dotted := strings.Cut(v.Text, ".")
	if !slices.Contains(known, v.Text) && (form.Closest(v.Text, known) != "" || dotted && form.Closest(prefix, []string{"properties", "property"}) != "") {
		v.Warnf("this is taken for the name of a header; for a property, write one of %s", strings.Join(known, ", "))
	}
}

// A broker ignores an argument that it does not know, and a headers exchange takes one for a header to match.
var (
	bindingArguments = []string{"x-match"}
	brokerArguments  = slices.Concat(numericArguments, []string{
		"x-queue-type", "x-overflow", "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy",
		"x-single-active-consumer", "x-queue-mode", "x-queue-version", "x-queue-leader-locator", "x-max-age", "x-stream-offset",
	})
)

// arguments reads a table in which the known names have a meaning.
func arguments(to *Table, known []string) form.Form {
	return table(to).Then(func(v *yamldoc.Value) {
		for _, child := range v.Children {
			slip := func(name string) bool {
				return form.Slip(child.Key, name) && (name != "x-match" || strings.HasPrefix(strings.ToLower(child.Key), "x"))
			}
			if i := slices.IndexFunc(known, slip); i >= 0 && !slices.Contains(known, child.Key) {
				child.Warnf("the broker gives this name no meaning; if you mean %s, write that", known[i])
			}
		}
	})
}
