// Orders creates a topic, produces keyed and delayed records, and consumes them in a group.
//
// Usage: orders ADDRESS[,ADDRESS..] TOPIC. It needs only grpc-go and the generated stubs.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	pb "orders/stratalog/v1"
)

const timeout, tries = 30 * time.Second, 100

var (
	nodes    []*grpc.ClientConn
	me       = rand.Text()
	sequence uint64
)

// retry makes a call that is safe to repeat, at one node after another.
func retry(call func(node *grpc.ClientConn, trailer grpc.CallOption) error) {
	for attempt := 1; ; attempt++ {
		var trailer metadata.MD
		err := call(nodes[0], grpc.Trailer(&trailer))
		if err == nil {
			return
		}
		// A failure without this trailer is gRPC's own, such as a broken connection.
		if attempt == tries || slices.Contains(trailer.Get("stratalog-retry-safe"), "false") {
			log.Fatal(err)
		}
		nodes = append(nodes[1:], nodes[0])
		time.Sleep(200 * time.Millisecond)
	}
}

// unary retries a call with one answer, and gives each try a deadline.
func unary[Client, Request, Response any](
	newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) {
	retry(func(node *grpc.ClientConn, trailer grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		_, err := method(newClient(node), ctx, request, trailer)
		return err
	})
}

func produce(request *pb.ProduceRequest, records ...*pb.Record) {
	// Every try has the same producer id and sequence, so the records are stored once.
	sequence++
	request.ProducerId, request.Sequence = me, sequence
	request.Batch = &pb.Batch{Records: records}
	unary(pb.NewRecordServiceClient, pb.RecordServiceClient.Produce, request)
}

func ack(request *pb.AckRequest) {
	unary(pb.NewGroupServiceClient, pb.GroupServiceClient.Ack, request)
}

func consume(topic, group string, left int) {
	retry(func(node *grpc.ClientConn, trailer grpc.CallOption) error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		request := &pb.SubscribeRequest{Group: group, Topics: []string{topic}, Consumer: me}
		stream, err := pb.NewGroupServiceClient(node).Subscribe(ctx, request, trailer)
		if err != nil {
			return err
		}
		for left > 0 {
			reply, err := stream.Recv()
			if err != nil {
				return err
			}
			for _, delivery := range reply.Deliveries {
				for _, record := range delivery.Batch.Records {
					fmt.Printf("%s %s\n", record.Key, record.Value)
					left--
				}
				ack(&pb.AckRequest{Group: group, Done: []*pb.Receipt{delivery.Receipt}})
			}
		}
		ack(&pb.AckRequest{Group: group, Consumer: me, Leave: true})
		return nil
	})
}

func order(key, value string) *pb.Record {
	return &pb.Record{Key: []byte(key), Value: []byte(value)}
}

func main() {
	addresses, topic := os.Args[1], os.Args[2]
	for address := range strings.SplitSeq(addresses, ",") {
		node, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			log.Fatal(err)
		}
		defer node.Close()
		nodes = append(nodes, node)
	}

	create := &pb.CreateTopicRequest{Name: topic, Partitions: 2, IfNotExists: true}
	unary(pb.NewTopicServiceClient, pb.TopicServiceClient.CreateTopic, create)
	produce(&pb.ProduceRequest{Topic: topic}, order("alice", "two pizzas"), order("bob", "a salad"))
	produce(&pb.ProduceRequest{Topic: topic, DelayMs: new(uint64(1000))}, order("alice", "coffee, a second later"))
	consume(topic, topic+"-kitchen", 3)
}
