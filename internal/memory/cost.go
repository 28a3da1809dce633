package memory

// PerMessage is the heap that a link takes for a message apart from its content: the message's own fields,
// its edit, and its places in the link's queues.
const PerMessage = 768

// Allocation returns the most heap that a slice or string of so many bytes takes. Go rounds a small one up
// to a size class, and a large one to whole pages.
func Allocation(bytes int) int {
	const small, page = 32 << 10, 8 << 10
	if bytes <= small {
		return (bytes + bytes/6 + 7) &^ 7
	}
	return (bytes + page - 1) &^ (page - 1)
}
