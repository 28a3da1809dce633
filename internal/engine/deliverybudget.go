package engine

// DeliveryBudget is how much of its queue's delivery limit a message has used. A quorum queue counts
// each time that it gets a message back unacked, and discards a message that comes back too often.
// Every threshold by which links, `move` and `parked` stay short of that limit is here.
type DeliveryBudget struct {
	Used int // earlier deliveries
	Max  int // the queue discards a message that comes back from so many deliveries; 0 if it never does
}

// Budget returns how much of the source's delivery limit the message has used.
func (d Delivery) Budget() DeliveryBudget { return DeliveryBudget{Used: d.Count, Max: d.MaxDeliveries} }

func (b DeliveryBudget) reached(deliveries int) bool { return b.Max > 0 && b.Used >= deliveries }

// Last reports whether the queue will discard the message if it gets it back once more.
func (b DeliveryBudget) Last() bool { return b.reached(b.Max - 1) }

// HalfUsed reports whether a command must protect the message before it gives it back again. Under a
// limit of 1 or more, that is never so on the first delivery.
func (b DeliveryBudget) HalfUsed() bool { return b.Last() || b.reached(max(1, (b.Max-1)/2)) }

// NeedsCopy reports whether `move` should keep a copy to try in the message's place. A first failure is
// most often a mistake in the flags, and needs none. Waiting for HalfUsed could be too late, since AMQP
// does not show a lower limit that a policy sets.
func (b DeliveryBudget) NeedsCopy() bool { return b.reached(1) || b.reached(b.Max-2) }

// A link gives back all that it holds at each stop, crash or lost source. It protects a message in three
// steps, which with RabbitMQ's default limit of 20 begin after 4, 8 and 15 deliveries.

// sendAlone says to take one message at a time until the destination confirms one, which spares the others.
// Not sooner, since a quorum queue puts a message that comes back alone behind those that came back before.
func (b DeliveryBudget) sendAlone() bool { return b.reached(max(1, b.Max/5)) }

// parkOnFailure says to park the message as soon as the destination fails to take it.
func (b DeliveryBudget) parkOnFailure() bool { return b.reached(max(1, b.Max*2/5)) }

// parkUntried says to park the message without sending it: the process has crashed again and again
// before the destination could answer.
func (b DeliveryBudget) parkUntried() bool { return b.reached(max(3, b.Max*3/4)) }
