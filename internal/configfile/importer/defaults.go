package importer

import "github.com/wanbridge/wanbridge/bridge/config"

// noteDefaults says once where the defaults for l's kind differ from both plugins, and which key restores what they did.
func (c *conversion) noteDefaults(l config.Link) {
	if l.From.Kind == config.Stream {
		return
	}
	c.note(Changed, "messages with an expiration", "the time that a link holds one is taken off it, and one with none left is not sent; expiration: keep starts it again, as the plugins did")
	if l.From.Kind == config.Queue {
		if !l.From.AllowAutoDelete {
			c.note(Changed, "auto-delete source queues", "a link does not consume one, since stopping would delete it, and a pattern skips it; from.auto_delete: allow does, as the plugins did")
		}
		return
	}
	const subject = "links from an exchange"
	c.note(Changed, subject, "a retry that a dead-letter exchange brings back to the source exchange does not cross again; on_retry: forward sends each, as the plugins did")
	c.note(Changed, subject, "unroutable messages are parked until the destination has routed one, and always where the source has an alternate exchange; on_unroutable: drop loses them, as the plugins did")
	c.note(Changed, subject, "a consistent-hash source is refused, since a binding would take messages from its queues; link the exchange in front of it")
}
