// Package qos decides how much a link keeps in flight, and measures how far behind it is.
//
// A [Window] sizes itself from the rate and the round trip of the path. A [Lag] tells the age of the
// oldest message not yet settled, including those that still wait at the source.
//
// Both are pure: the caller reports events and passes the time, which must not go backwards.
// Neither is safe for concurrent use.
package qos
