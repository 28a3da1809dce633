package cutover

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
)

// checkStream asks every link from a stream, since each has readers of its own at its destination.
func (s *survey) checkStream(ctx context.Context, vhost, name string, links []config.Link) {
	if len(links) == 0 {
		s.add(Finding{
			Kind: Stream, VHost: vhost, Name: name, Text: fmt.Sprintf("no link mirrors stream %q", name),
			Remedy: "Add a link from the stream, or delete the stream if nobody needs it.",
		})
	}
	for _, link := range links {
		if progress, err := stream.ReadProgress(ctx, plan.For(link).Stream(), s.network); !s.unseen(vhost, err) {
			s.findings = append(s.findings, streamFindings(link, progress)...)
		}
	}
}

func streamFindings(link config.Link, progress stream.Progress) (findings []Finding) {
	if progress.Waiting > 0 || progress.AtLeast {
		waiting, remedy := count(progress.Waiting, "message"), waitRemedy
		if progress.AtLeast {
			waiting = "at least " + waiting
		}
		if !progress.Promoted.IsZero() {
			remedy = "The destination has been promoted. Run `wanbridge resume LINK` to let the rest cross."
		}
		findings = append(findings, Finding{
			Kind: Stream, VHost: link.From.VHost, Name: link.From.Name, Messages: progress.Waiting,
			Text: fmt.Sprintf("link %q has yet to take %s of stream %q", link.ID, waiting, link.From.Name), Remedy: remedy,
		})
	}
	for _, consumer := range progress.Consumers {
		remedy := "Wait, or run `wanbridge offsets LINK` to see where the consumer stands."
		switch consumer.State {
		case stream.Carried, stream.Moved:
			continue
		case stream.Unlisted:
			remedy = "Add the consumer's name to the link's `consumer_offsets`."
		}
		findings = append(findings, Finding{
			Kind: Offsets, VHost: link.From.VHost, Name: consumer.Name,
			Text: fmt.Sprintf("link %q has not carried the offset of consumer %q in stream %q", link.ID, consumer.Name, link.From.Name), Remedy: remedy,
		})
	}
	return findings
}
