package management

// HasStatistics reports whether an answer of Client.Queue came from a broker that keeps statistics. One
// that does not lists no consumers, and before RabbitMQ 4.2.5 no policy, whatever the queue has.
func (q Queue) HasStatistics() bool { return q.ConsumerDetails != nil }
