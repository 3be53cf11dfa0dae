// Drives NATS JetStream, RabbitMQ, Iggy, and Stratalog through generated stubs.
// benches/README.md defines the arguments, records and result.
package main

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

const (
	poolBytes           = 1 << 20
	golden              = 0x9e3779b97f4a7c15
	recordsPerClockRead = 64
	patience            = 60 * time.Second
)

var (
	servers  = flag.String("server", "", "the nodes' addresses")
	topic    = flag.String("topic", "", "the stream or queue")
	replicas = flag.Int("replicas", 1, "copies of a new topic")
	size     = flag.Int("size", 100, "bytes in a record")
	seed     = flag.Uint64("seed", 0, "chooses the records")
	records  = flag.Uint64("records", math.MaxUint64, "how many to write or read")
	duration = flag.Duration("duration", 0, "the longest time to write for")
	inFlight = flag.Int("in-flight", 10000, "unconfirmed writes, or unacknowledged deliveries")
	group    = flag.String("group", "", "the consumer group, where the broker has them")
	little   = binary.LittleEndian
)

// A broker's methods return once the broker has confirmed all that they did.
type broker interface {
	produce(run *tally, next func() []byte)
	consume(run *tally)
}

// A peer is a broker that this driver also administers.
type peer interface {
	create() error
	remove() error
	// writer returns a function that writes one record and waits for it.
	writer() func(value []byte)
}

// A tally counts the records of a run.
type tally struct {
	start    time.Time
	records  uint64
	checksum uint64
	timeIsUp bool
}

func (run *tally) count() {
	if run.start.IsZero() {
		run.start = time.Now()
	}
	run.records++
	if *duration > 0 && run.records%recordsPerClockRead == 0 {
		run.timeIsUp = time.Since(run.start) >= *duration
	}
}

func (run *tally) add(value []byte) {
	run.count()
	run.checksum += digest(value)
}

// digest is what a record adds to the checksum.
func digest(value []byte) uint64 {
	sum := uint64(len(value))
	// Four words at a time, since the compiler neither unrolls nor vectorises.
	for ; len(value) >= 32; value = value[32:] {
		sum += little.Uint64(value) + little.Uint64(value[8:]) + little.Uint64(value[16:]) + little.Uint64(value[24:])
	}
	for ; len(value) >= 8; value = value[8:] {
		sum += little.Uint64(value)
	}
	for _, last := range value {
		sum += uint64(last)
	}
	return mix(sum)
}

func (run *tally) wantsMore() bool { return run.records < *records && !run.timeIsUp }

// oneAtATime times the call for each record.
func oneAtATime(run *tally, next func() []byte, call func(value []byte)) map[string]any {
	var waits []float64
	for run.wantsMore() {
		value, sent := next(), time.Now()
		call(value)
		waits = append(waits, time.Since(sent).Seconds()*1e6)
	}
	slices.Sort(waits)
	return map[string]any{"p50_us": waits[len(waits)/2], "p99_us": waits[len(waits)*99/100]}
}

func mix(word uint64) uint64 {
	word = (word ^ word>>32) * golden
	return word ^ word>>29
}

// A pool is the noise that values are cut from.
type pool []byte

func newPool() (noise pool) {
	for state := *seed + golden; len(noise) < poolBytes+*size; state += golden {
		noise = little.AppendUint64(noise, mix(state))
	}
	return noise
}

func (noise pool) value(number uint64) []byte { return noise[number*golden%poolBytes:][:*size] }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// persist tries until a cluster that is still forming lets the attempt succeed.
func persist(attempt func() error) {
	err := attempt()
	for end := time.Now().Add(patience); err != nil && time.Now().Before(end); err = attempt() {
		time.Sleep(100 * time.Millisecond)
	}
	check(err)
}

func main() {
	// The harness passes these to every driver. This one has no use for them.
	for _, unused := range []string{"in-flight-bytes", "mode"} {
		flag.String(unused, "", "ignored")
	}
	if len(os.Args) < 3 {
		log.Fatal("usage: driver nats|rabbitmq|iggy|stratalog ACTION [OPTIONS]")
	}
	// With a heap this small, the collector would otherwise run all the time.
	debug.SetGCPercent(1000)
	check(flag.CommandLine.Parse(os.Args[3:]))
	nodes := strings.Split(*servers, ",")
	target := map[string]broker{
		"nats":      jetStream{nodes},
		"rabbitmq":  rabbit{nodes},
		"iggy":      iggy{nodes[0]},
		"stratalog": stub{nodes[0]},
	}[os.Args[1]]

	var run tally
	var more map[string]any
	var written uint64
	noise := newPool()
	next := func() []byte {
		run.count()
		written++
		return noise.value(written - 1)
	}
	switch os.Args[2] {
	case "create-topic":
		persist(target.(peer).create)
	case "delete-topic":
		persist(target.(peer).remove)
	case "produce":
		target.produce(&run, next)
	case "latency":
		more = oneAtATime(&run, next, target.(peer).writer())
	case "consume":
		target.consume(&run)
	case "publish":
		target.(rabbit).publish(&run, next)
	case "request":
		more = target.(rabbit).request(&run, next)
	case "match":
		more = target.(rabbit).match()
	default:
		log.Fatalf("unknown action %s", os.Args[2])
	}
	seconds := time.Since(run.start).Seconds()
	for number := range written {
		run.checksum += digest(noise.value(number))
	}
	answer := map[string]any{
		"records":  run.records,
		"failed":   0,
		"seconds":  seconds,
		"checksum": fmt.Sprintf("%016x", run.checksum),
	}
	maps.Copy(answer, more)
	check(json.NewEncoder(os.Stdout).Encode(answer))
}
