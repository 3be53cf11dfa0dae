package main

import (
	"context"
	"log"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const consumerName = "bench"

// A jetStream topic is a stream with one durable consumer.
type jetStream struct{ nodes []string }

func connectNats(address string) jetstream.JetStream {
	return must(jetstream.New(must(nats.Connect(address)),
		jetstream.WithDefaultTimeout(2*time.Second),
		jetstream.WithPublishAsyncMaxPending(*inFlight),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) {
			log.Fatal(err)
		})))
}

// leader connects to the node that leads a stream or consumer, which saves a hop.
func (j jetStream) leader(cluster *jetstream.ClusterInfo) jetstream.JetStream {
	if len(j.nodes) == 1 {
		return connectNats(j.nodes[0])
	}
	return connectNats(j.nodes[must(strconv.Atoi(strings.TrimPrefix(cluster.Leader, "node-")))])
}

func (j jetStream) create() error {
	client := connectNats(j.nodes[0])
	defer client.Conn().Close()
	config := jetstream.StreamConfig{Name: *topic, Replicas: *replicas}
	stream, err := client.CreateStream(context.Background(), config)
	if err != nil {
		return err
	}
	_, err = stream.CreateConsumer(context.Background(), jetstream.ConsumerConfig{
		Durable:       consumerName,
		AckPolicy:     jetstream.AckExplicitPolicy,
		MaxAckPending: 2 * *inFlight,
	})
	return err
}

func (j jetStream) remove() error {
	return connectNats(j.nodes[0]).DeleteStream(context.Background(), *topic)
}

func (j jetStream) streamLeader() jetstream.JetStream {
	stream := must(connectNats(j.nodes[0]).Stream(context.Background(), *topic))
	return j.leader(stream.CachedInfo().Cluster)
}

func (j jetStream) writer() func(value []byte) {
	client := j.streamLeader()
	return func(value []byte) { must(client.Publish(context.Background(), *topic, value)) }
}

func (j jetStream) produce(run *tally, next func() []byte) {
	client := j.streamLeader()
	for run.wantsMore() {
		must(client.PublishAsync(*topic, next(), jetstream.WithStallWait(patience)))
	}
	<-client.PublishAsyncComplete()
}

func (j jetStream) consume(run *tally) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	consumer := must(connectNats(j.nodes[0]).Consumer(ctx, *topic, consumerName))
	consumer = must(j.leader(consumer.CachedInfo().Cluster).Consumer(ctx, *topic, consumerName))
	messages := must(consumer.Messages(jetstream.PullMaxMessages(*inFlight)))
	for run.wantsMore() {
		message := must(messages.Next())
		run.add(message.Data())
		if run.wantsMore() {
			check(message.Ack())
		} else {
			check(message.DoubleAck(ctx))
		}
	}
}
