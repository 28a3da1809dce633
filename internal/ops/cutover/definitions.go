package cutover

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/definitions"
)

// checkDefinitions compares a vhost with each that the file copies it to.
func (s *survey) checkDefinitions(ctx context.Context, at config.Endpoint) {
	compared := false
	for _, spec := range s.file.Definitions {
		if spec.From.Beside(at) && !s.contains(spec.To) {
			compared = true
			if diff, err := definitions.Compare(ctx, s.network.Dialer, spec, definitions.Options{}); !s.unseen(at.VHost, err) {
				s.addDifferences(diff)
			}
		}
	}
	if compared {
		return
	}
	if n, err := definitions.Count(ctx, s.network.Dialer, at); !s.unseen(at.VHost, err) && n > 0 {
		s.add(Finding{
			Kind: Unseen, VHost: at.VHost, Text: fmt.Sprintf("it has %s, and the file names no vhost to compare them with", count(int64(n), "definition")),
			Remedy: "Add the vhost to `definitions` in the file. If it is not to be moved, ask about each other vhost with --vhost.",
		})
	}
}

func (s *survey) addDifferences(diff *definitions.Diff) {
	add := func(text, remedy string) {
		s.add(Finding{Kind: Definitions, VHost: diff.From.VHost, Name: diff.Name, Text: diff.To.Cluster.Name + " " + text, Remedy: remedy})
	}
	apply := "wanbridge definitions apply " + diff.Name
	for _, c := range diff.With(definitions.Create) {
		add("lacks the "+c.Object, "Run `"+apply+"`.")
	}
	for _, c := range diff.With(definitions.Update) {
		add("has an outdated "+c.String(), "Run `"+apply+"`.")
	}
	for _, c := range diff.With(definitions.Hold) {
		add("lacks the held-back "+c.String(), "Once the consumers have moved, run `"+apply+" --discarding-policies`.")
	}
	for _, c := range diff.With(definitions.Drift) {
		add("differs in the "+c.String(), "Delete it there and apply again, or list its name under `except` if the difference is intended.")
	}
}
