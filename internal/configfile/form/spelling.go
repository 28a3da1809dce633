package form

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// Closest returns the name that word most likely misspells, or "".
func Closest(word string, names []string) string {
	const longest = 64 // the comparison is quadratic
	word = strings.ToLower(separators.Replace(word))
	best, least := "", min(len(word)/2, 2)+1
	for _, name := range names {
		if max(len(word), len(name)) > longest {
			continue
		}
		if d := levenshtein.ComputeDistance(word, strings.ToLower(separators.Replace(name))); d < least {
			best, least = name, d
		}
	}
	return best
}
