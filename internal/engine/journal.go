package engine

// Journal takes what the ends of a link find out on their own. Any goroutine may call it.
type Journal interface {
	// Notice logs an event and shows it with the link's status. Repeats are held back.
	Notice(text string)
	// Gap is a notice that messages may be missing. It counts them where their number is known.
	Gap(text string, messages int64)
}
