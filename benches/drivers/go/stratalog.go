package main

import (
	"context"
	"crypto/rand"
	"flag"
	"log"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "driver/stratalog/v1"
)

// The options are those that docs/grpc.md gives for speed.
const (
	readBufferBytes = 256 << 10
	windowBytes     = 4 << 20
	prefetch        = 500_000
	recordsPerAck   = 100_000
)

var (
	batchRecords = flag.Int("batch-records", 1, "records in a request")
	unary        = flag.Bool("unary", false, "call Produce, and not ProduceStream")
)

// A stub is Stratalog through nothing but generated code.
type stub struct{ node string }

func (s stub) connect() (context.Context, context.CancelFunc, *grpc.ClientConn) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	channel := must(grpc.NewClient(s.node,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithReadBufferSize(readBufferBytes),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
	))
	// A first call connects, off the clock.
	must(pb.NewRecordServiceClient(channel).Locate(ctx, &pb.LocateRequest{Topic: *topic}))
	return ctx, cancel, channel
}

// requests returns a function that fills its one request with the next records, or returns nil.
func requests(run *tally, next func() []byte) func() *pb.ProduceRequest {
	request := &pb.ProduceRequest{Topic: *topic, Batch: &pb.Batch{}}
	slots := make([]pb.Record, *batchRecords)
	return func() *pb.ProduceRequest {
		batch := request.Batch.Records[:0]
		for len(batch) < len(slots) && run.wantsMore() {
			slot := &slots[len(batch)]
			slot.Value = next()
			batch = append(batch, slot)
		}
		if request.Batch.Records = batch; len(batch) == 0 {
			return nil
		}
		return request
	}
}

func (s stub) produce(run *tally, next func() []byte) {
	ctx, cancel, channel := s.connect()
	defer cancel()
	if *unary {
		call(ctx, pb.NewRecordServiceClient(channel), run, next)
		return
	}
	stream := must(pb.NewRecordServiceClient(channel).ProduceStream(ctx))
	fill, id := requests(run, next), rand.Text()
	for sent, answered := 0, 0; run.wantsMore() || answered < sent; {
		if run.wantsMore() && sent-answered < *inFlight {
			request := fill()
			sent++
			request.ProducerId, request.Sequence = id, uint64(sent)
			check(stream.Send(&pb.ProduceStreamRequest{Request: request}))
		} else if failure := must(stream.Recv()).GetError(); failure == nil {
			answered++
		} else {
			log.Fatal(failure)
		}
	}
}

func call(ctx context.Context, client pb.RecordServiceClient, run *tally, next func() []byte) {
	var callers sync.WaitGroup
	var turn sync.Mutex
	for range *inFlight {
		callers.Go(func() {
			for fill := requests(run, next); ; {
				turn.Lock()
				request := fill()
				turn.Unlock()
				if request == nil {
					return
				}
				must(client.Produce(ctx, request))
			}
		})
	}
	callers.Wait()
}

func (s stub) consume(run *tally) {
	ctx, cancel, channel := s.connect()
	defer cancel()
	client := pb.NewGroupServiceClient(channel)
	join := &pb.SubscribeRequest{Group: *group, Topics: []string{*topic}, Prefetch: prefetch, ShortOffsets: true}
	replies := must(client.Subscribe(ctx, join))
	var acks sync.WaitGroup
	var done []*pb.Receipt
	for acked := uint64(0); run.wantsMore(); {
		reply := must(replies.Recv())
		// The first reply says that the consumer has joined.
		if run.start.IsZero() {
			run.start = time.Now()
		}
		for _, delivery := range reply.Deliveries {
			for _, record := range delivery.Batch.Records {
				run.add(record.Value)
			}
			done = append(done, delivery.Receipt)
		}
		if run.records-acked >= recordsPerAck || !run.wantsMore() {
			ack := &pb.AckRequest{Group: *group, Done: done}
			done, acked = nil, run.records
			acks.Go(func() { must(client.Ack(ctx, ack)) })
		}
	}
	acks.Wait()
}
