package engine

// Journal is the former name of Reporter.
type Journal = Reporter
