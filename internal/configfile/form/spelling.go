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

// Slip reports whether word is name but for case, separators, and one wrong letter or two that are swapped.
func Slip(word, name string) bool {
	if len(word) > 2*len(name) {
		return false
	}
	word, name = strings.ToLower(separators.Replace(word)), strings.ToLower(separators.Replace(name))
	for word != "" && name != "" && word[0] == name[0] {
		word, name = word[1:], name[1:]
	}
	for word != "" && name != "" && word[len(word)-1] == name[len(name)-1] {
		word, name = word[:len(word)-1], name[:len(name)-1]
	}
	return max(len(word), len(name)) <= 1 || len(word) == 2 && len(name) == 2 && word[0] == name[1] && word[1] == name[0]
}
