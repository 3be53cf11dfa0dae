package main

import (
	"bufio"
	"flag"
	"io"
	"log"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// The commands of Iggy 0.8's TCP protocol.
const (
	iggyLogin        = 38
	iggyPoll         = 100
	iggySend         = 101
	iggyCreateStream = 202
	iggyDeleteStream = 203
	iggyCreateTopic  = 302
	iggyCreateGroup  = 602
	iggyJoinGroup    = 604
)

// A message's header, the places of two of its fields, and its entry in a batch's index.
const (
	iggyHeaderBytes = 64
	iggyIDAt        = 8
	iggyLengthAt    = 52
	iggyIndexBytes  = 16
)

var (
	partitions  = flag.Int("partitions", 1, "partitions of the topic")
	connections = flag.Int("connections", 1, "connections that write or read at once")
	batchBytes  = flag.Int("batch-bytes", 1<<20, "bytes of records in a request or reply")
)

// An iggy topic is a stream with one topic and one group, all of the same name. The driver speaks
// the protocol itself, so that a record costs it no allocation.
type iggy struct{ node string }

// An iggyLink is a connection, which carries one request at a time.
type iggyLink struct {
	socket  net.Conn
	replies *bufio.Reader
	reply   []byte
}

func shortText(text string) []byte { return append([]byte{byte(len(text))}, text...) }

func word(number int) []byte { return little.AppendUint32(nil, uint32(number)) }

// named identifies the stream, the topic or the group.
func named() []byte { return append([]byte{2}, shortText(*topic)...) }

func (i iggy) connect() *iggyLink {
	socket := must(net.Dial("tcp", i.node))
	link := &iggyLink{socket: socket, replies: bufio.NewReader(socket)}
	link.call(iggyLogin, shortText("iggy"), shortText("iggy"), word(0), word(0))
	return link
}

// call returns a reply that holds until the next call.
func (link *iggyLink) call(command int, fields ...[]byte) []byte {
	length := 4
	for _, field := range fields {
		length += len(field)
	}
	request := append(net.Buffers{word(length), word(command)}, fields...)
	must(request.WriteTo(link.socket))
	var head [8]byte
	must(io.ReadFull(link.replies, head[:]))
	if status := little.Uint32(head[:]); status != 0 {
		log.Fatalf("command %d failed with status %d", command, status)
	}
	if length = int(little.Uint32(head[4:])); length > len(link.reply) {
		link.reply = make([]byte, 2*length)
	}
	must(io.ReadFull(link.replies, link.reply[:length]))
	return link.reply[:length]
}

func (i iggy) create() error {
	link, name := i.connect(), shortText(*topic)
	noCompression, defaultLimits, oneReplica := []byte{1}, make([]byte, 16), []byte{1}
	link.call(iggyCreateStream, name)
	link.call(iggyCreateTopic, named(), word(*partitions), noCompression, defaultLimits, oneReplica, name)
	link.call(iggyCreateGroup, named(), named(), name)
	return nil
}

func (i iggy) remove() error {
	i.connect().call(iggyDeleteStream, named())
	return nil
}

// An iggyBatch is filled and sent again and again. Its records have one size, so only their ids
// and values change.
type iggyBatch struct {
	index, messages []byte
	count           int
}

func newIggyBatch(room int) *iggyBatch {
	each := iggyHeaderBytes + *size
	batch := &iggyBatch{index: make([]byte, room*iggyIndexBytes), messages: make([]byte, room*each)}
	for slot := range room {
		little.PutUint32(batch.index[slot*iggyIndexBytes+4:], uint32((slot+1)*each))
		little.PutUint32(batch.messages[slot*each+iggyLengthAt:], uint32(*size))
	}
	return batch
}

// add spares the server the drawing of a random id by giving one.
func (batch *iggyBatch) add(id uint64, value []byte) {
	message := batch.messages[batch.count*(iggyHeaderBytes+*size):]
	little.PutUint64(message[iggyIDAt:], id)
	copy(message[iggyHeaderBytes:], value)
	batch.count++
}

// send names the partition, which lets the server move the connection to that partition's core.
func (batch *iggyBatch) send(link *iggyLink, partition int) {
	name, byID := named(), append([]byte{2, 4}, word(partition)...)
	link.call(iggySend, word(2*len(name)+len(byID)+4), name, name, byID, word(batch.count),
		batch.index[:batch.count*iggyIndexBytes], batch.messages[:batch.count*(iggyHeaderBytes+*size)])
	batch.count = 0
}

func (i iggy) writer() func(value []byte) {
	link, batch, id := i.connect(), newIggyBatch(1), uint64(0)
	return func(value []byte) {
		id++
		batch.add(id, value)
		batch.send(link, 0)
	}
}

func (i iggy) links() []*iggyLink {
	links := make([]*iggyLink, *connections)
	for number := range links {
		links[number] = i.connect()
	}
	return links
}

func (i iggy) produce(run *tally, next func() []byte) {
	var writers sync.WaitGroup
	var turn sync.Mutex
	room := max(1, *batchBytes / *size)
	for number, link := range i.links() {
		writers.Go(func() {
			for batch := newIggyBatch(room); ; batch.send(link, number%*partitions) {
				turn.Lock()
				for batch.count < room && run.wantsMore() {
					batch.add(run.records+1, next())
				}
				turn.Unlock()
				if batch.count == 0 {
					return
				}
			}
		})
	}
	writers.Wait()
}

// consume has the server commit each offset as it replies, which saves a call.
func (i iggy) consume(run *tally) {
	links, name := i.links(), named()
	for _, link := range links {
		link.call(iggyJoinGroup, name, name, name)
	}
	asGroup, anyPartition, commit := []byte{2}, make([]byte, 5), []byte{1}
	afterCommitted := little.AppendUint64([]byte{5}, 0)
	var readers sync.WaitGroup
	var read, checksum atomic.Uint64
	run.start = time.Now()
	for _, link := range links {
		readers.Go(func() {
			for count := 1000; read.Load() < *records; {
				reply := link.call(iggyPoll, asGroup, name, name, name, anyPartition, afterCommitted, word(count), commit)
				var got, sum uint64
				for messages := reply[16:]; len(messages) > 0; got++ {
					length := int(little.Uint32(messages[iggyLengthAt:]))
					sum += digest(messages[iggyHeaderBytes:][:length])
					messages, count = messages[iggyHeaderBytes+length:], max(1, *batchBytes/length)
				}
				read.Add(got)
				checksum.Add(sum)
				if got == 0 && time.Since(run.start) > patience {
					log.Fatalf("only %d records came", read.Load())
				}
			}
		})
	}
	readers.Wait()
	run.records, run.checksum = read.Load(), checksum.Load()
}
