package render

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Conceal returns the links with the values of variables replaced by their names in set_headers and
// filter, which is where a link may hold a secret.
func Conceal(links []config.Link, variables map[string]string) []config.Link {
	// Longest first, so that a short value cannot break up a longer one and leave the rest to be seen.
	names := slices.SortedFunc(maps.Keys(variables), func(a, b string) int {
		return cmp.Or(len(variables[b])-len(variables[a]), cmp.Compare(a, b))
	})
	var pairs []string
	for _, name := range names {
		if variables[name] != "" {
			pairs = append(pairs, variables[name], Variable(name))
		}
	}
	replacer := strings.NewReplacer(pairs...)
	links = slices.Clone(links)
	for i := range links {
		links[i].Filter = replacer.Replace(links[i].Filter)
		links[i].SetHeaders = conceal(links[i].SetHeaders, replacer).(config.Table)
	}
	return links
}

func conceal(value any, r *strings.Replacer) any {
	switch value := value.(type) {
	case string:
		return r.Replace(value)
	case config.Table:
		table := maps.Clone(value)
		for name, field := range table {
			table[name] = conceal(field, r)
		}
		return table
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = conceal(item, r)
		}
		return list
	}
	return value
}
