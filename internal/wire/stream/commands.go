package stream

import (
	"context"
	"errors"
	"net"
	"strconv"
)

// Topology names the nodes that hold a stream, as Broker.Node does. Leader is "" during an election.
type Topology struct {
	Leader   string
	Replicas []string
}

// Topology finds a stream. It needs no permission.
func (c *Conn) Topology(ctx context.Context, stream string) (Topology, error) {
	answer, err := c.call(ctx, request(cmdMetadata).texts([]string{stream}))
	if err != nil {
		return Topology{}, err
	}
	nodes := map[uint16]string{}
	for range answer.each {
		reference, host := answer.u16(), answer.text()
		nodes[reference] = net.JoinHostPort(host, strconv.Itoa(int(answer.u32())))
	}
	answer.u32()
	answer.text()
	if err := answer.code(); err != nil {
		return Topology{}, err
	}
	topology := Topology{Leader: nodes[answer.u16()]}
	for range answer.each {
		topology.Replicas = append(topology.Replicas, nodes[answer.u16()])
	}
	return topology, answer.err
}

// Create makes a stream.
func (c *Conn) Create(ctx context.Context, stream string, arguments map[string]string) error {
	_, err := c.callOK(ctx, request(cmdCreate).text(stream).table(arguments))
	return err
}

// CreateSuperStream makes a super stream with a partition for each binding key. It needs RabbitMQ 3.13.
func (c *Conn) CreateSuperStream(ctx context.Context, name string, partitions, keys []string, arguments map[string]string) error {
	_, err := c.callOK(ctx, request(cmdCreateSuperStream).text(name).texts(partitions).texts(keys).table(arguments))
	return err
}

// Partitions lists the streams of a super stream, in order.
func (c *Conn) Partitions(ctx context.Context, superStream string) ([]string, error) {
	return c.list(ctx, request(cmdPartitions).text(superStream))
}

// Route lists the partitions that a key leads to.
func (c *Conn) Route(ctx context.Context, superStream, key string) ([]string, error) {
	return c.list(ctx, request(cmdRoute).text(key).text(superStream))
}

func (c *Conn) list(ctx context.Context, f frame) ([]string, error) {
	answer, err := c.callOK(ctx, f)
	if err != nil {
		return nil, err
	}
	return answer.texts(), answer.err
}

// Stats are the first offsets of a stream's oldest chunk and of its newest readable one; -1 if it has none.
type Stats struct {
	First, Committed int64
}

// Stats needs RabbitMQ 3.11.
func (c *Conn) Stats(ctx context.Context, stream string) (Stats, error) {
	answer, err := c.callOK(ctx, request(cmdStats).text(stream))
	if err != nil {
		return Stats{}, err
	}
	values := map[string]int64{}
	for range answer.each {
		key := answer.text()
		values[key] = int64(answer.u64())
	}
	return Stats{First: values["first_chunk_id"], Committed: values["committed_chunk_id"]}, answer.err
}

// QuerySequence returns the highest publishing id that a stream holds from a producer, or 0.
func (c *Conn) QuerySequence(ctx context.Context, stream, producer string) (uint64, error) {
	answer, err := c.callOK(ctx, request(cmdQuerySequence).text(producer).text(stream))
	if err != nil {
		return 0, err
	}
	return answer.u64(), answer.err
}

// QueryOffset returns the number that a stream keeps under a name.
func (c *Conn) QueryOffset(ctx context.Context, stream, name string) (offset uint64, found bool, err error) {
	return storedOffset(c.call(ctx, request(cmdQueryOffset).text(name).text(stream)))
}

// AwaitOffset is QueryOffset for a connection that publishes. It waits for as long as the connection lasts,
// since a broker with a disk alarm does not read such a connection.
func (c *Conn) AwaitOffset(stream, name string) (offset uint64, found bool, err error) {
	return storedOffset(c.await(c.ask(request(cmdQueryOffset).text(name).text(stream))))
}

func storedOffset(answer *decoder, err error) (uint64, bool, error) {
	if err == nil {
		err = answer.code()
	}
	if errors.Is(err, errNoOffset) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	return answer.u64(), true, answer.err
}

// StoreOffset has a stream keep a number under a name. There is no answer, but a connection's stores
// and queries take effect in order. A failure ends the connection, so nothing that follows it takes effect.
func (c *Conn) StoreOffset(stream, name string, offset uint64) {
	_ = c.send(newFrame(cmdStoreOffset).text(name).text(stream).u64(offset).sized())
}
