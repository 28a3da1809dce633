package importer

import (
	"encoding/json"
	"fmt"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

const (
	maxExport     = 80 << 20 // 100,000 queues, each with a binding, take 35 MiB
	maxObjects    = 250_000  // in one list of an export
	maxDefinition = 1 << 20  // bytes of one shovel, upstream, policy or set of arguments
	maxPolicies   = 20_000
	maxClusters   = 1000   // that the files describe
	maxLinks      = 20_000 // about as many as a file can spell out
)

// Policies, objects and upstreams multiply, so the work on them is counted. A step is one try of a pattern
// on a name, and what takes longer, or is kept, counts as more.
const (
	maxSteps     = 20_000_000
	keptSteps    = 10 // a match, or a pattern for except
	settingSteps = 10
	noteSteps    = 100
)

const splitRemedy = "export one vhost at a time"

// excessError says which limit an input is past.
type excessError string

func (e excessError) Error() string { return string(e) }

func excessf(format string, args ...any) error { return excessError(fmt.Sprintf(format, args...)) }

var (
	errTooManyLinks    = excessf("more than %d links would result; %s, and do without --expand", maxLinks, splitRemedy)
	errLongList        = excessf("a list has more than %d items; %s", maxObjects, splitRemedy)
	errTooManyClusters = excessf("the files describe more than %d clusters; import fewer at a time", maxClusters)
	errLargeDefinition = excessf("a definition or a set of arguments is larger than %d MiB; remove it", maxDefinition>>20)
	errTooManySteps    = excessf("there are too many combinations of policies, upstreams and names to work through; %s, or start the policies' patterns with ^ and a name", splitRemedy)
	errLargeResult     = excessf("the links would not fit in one file, which holds %d keys and values in %d MiB; %s",
		yamldoc.MaxValues, yamldoc.MaxBytes>>20, splitRemedy)
)

// objects is a list of an export.
type objects []object

// UnmarshalJSON counts the items before it builds any, since one takes sixty times the memory of a {}.
func (list *objects) UnmarshalJSON(data []byte) error {
	var items []struct{}
	_ = json.Unmarshal(data, &items) // the second pass reports what is wrong
	if len(items) > maxObjects {
		return errLongList
	}
	*list = make(objects, 0, len(items))
	return json.Unmarshal(data, (*[]object)(list))
}

// excess refuses what can be counted before anything is converted.
func (d definitions) excess() error {
	shovels := len(d.Static)
	for _, p := range d.Parameters {
		if p.Component == shovelComponent {
			shovels++
		}
	}
	switch {
	case shovels > maxLinks:
		return excessf("it has %d shovels, and one import makes at most %d links; %s", shovels, maxLinks, splitRemedy)
	case len(d.Policies) > maxPolicies:
		return excessf("it has %d policies, and at most %d are read; %s", len(d.Policies), maxPolicies, splitRemedy)
	}
	return nil
}

// spend counts steps, and reports whether the conversion may go on.
func (c *conversion) spend(steps int) bool {
	if c.steps += steps; c.steps > maxSteps && c.pastLimit == nil {
		c.pastLimit = errTooManySteps
	}
	return c.pastLimit == nil
}
