package scripted

import "slices"

// Call is a request from a client.
type Call struct {
	// Method is as in the specification, such as "basic.publish". A passive declare is "queue.declare-passive" or
	// "exchange.declare-passive", and a command of the stream protocol is "stream.subscribe" or the like.
	Method     string
	User       string
	Connection string // the name that the client gave it
	Name       string // of the queue, exchange, stream or vhost
	Key        string // a routing key, or a consumer's tag
	Count      int    // a prefetch, or a delivery tag
	Arguments  Table
	Message    Message // what is published
}

// Hook decides how a call is answered; nil leaves that to the next hook, and then to the broker. Hooks
// run on the goroutines of the connections. One may block, which stalls its connection, or use the Broker.
type Hook func(Call) Answer

// Answer takes the place of what the broker would do.
type Answer func(*request)

// On adds a hook for a method.
func (b *Broker) On(method string, hook Hook) {
	b.locked(func() { b.hooks[method] = append(b.hooks[method], hook) })
}

// Always is a hook with one answer.
func Always(answer Answer) Hook { return func(Call) Answer { return answer } }

// Calls lists the calls of a method so far.
func (b *Broker) Calls(method string) (calls []Call) {
	b.locked(func() {
		calls = slices.DeleteFunc(slices.Clone(b.calls), func(c Call) bool { return c.Method != method })
	})
	return calls
}

// request is a call that is being answered, with the broker locked.
type request struct {
	Call
	peer    *peer
	usual   func()
	channel *channel          // nil in the stream protocol
	refuse  func(code uint16) // nil in AMQP
}

func (b *Broker) answer(r *request) {
	var hooks []Hook
	b.locked(func() {
		r.User, r.Connection = r.peer.user, r.peer.name
		b.calls, hooks = append(b.calls, r.Call), b.hooks[r.Method]
	})
	for _, hook := range hooks {
		if answer := hook(r.Call); answer != nil {
			b.locked(func() { answer(r) })
			return
		}
	}
	b.locked(r.usual)
}

// Usual does what the broker would, as one step of InTurn.
func Usual(r *request) { r.usual() }

// Silence does nothing. Heartbeats go on.
func Silence(*request) {}

// HangUp closes the socket without a word.
func HangUp(r *request) { r.peer.hangUp() }

// Ack confirms a publish, and stores nothing.
func Ack(r *request) { r.channel.confirm(basicAck) }

// Nack refuses a publish, as a full queue does.
func Nack(r *request) { r.channel.confirm(basicNack) }

// Return gives a publish back as unroutable. RabbitMQ follows that with an Ack.
func Return(r *request) { r.channel.giveBack(r.Message) }

// Cancel ends the consumer that the call names, from the broker's side. It follows Usual.
func Cancel(r *request) { r.channel.consumers[r.Key].revoke() }

// CloseChannel answers with a channel error. The text is whole, as in "NOT_FOUND - no queue 'q'".
func CloseChannel(code int, text string) Answer {
	return func(r *request) { r.channel.fail(code, text) }
}

// CloseConnection answers with a connection error.
func CloseConnection(code int, text string) Answer {
	return func(r *request) { r.channel.conn.fail(code, text) }
}

// StreamCode answers a command of the stream protocol with a response code.
func StreamCode(code uint16) Answer { return func(r *request) { r.refuse(code) } }

// Method sends any method on the call's channel, with its arguments as they are on the wire.
func Method(class, id uint16, arguments ...byte) Answer {
	return func(r *request) { r.channel.send(method(class)<<16|method(id), arguments) }
}

// InTurn gives several answers.
func InTurn(answers ...Answer) Answer {
	return func(r *request) {
		for _, answer := range answers {
			answer(r)
		}
	}
}
