// Package fifo is a first-in, first-out queue.
package fifo

// Queue is a queue of T. Its zero value is empty. Its memory follows its length, down as well as up.
type Queue[T any] struct {
	items []T
}

// Len is the number of items.
func (q *Queue[T]) Len() int { return len(q.items) }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) { q.items = append(q.items, item) }

// At returns the item that i others precede.
func (q *Queue[T]) At(i int) T { return q.items[i] }

// Pop removes the item at the front, which must exist.
func (q *Queue[T]) Pop() T {
	var zero T
	item := q.items[0]
	q.items[0] = zero // or the array would keep a message's body alive
	q.items = q.items[1:]
	return item
}
