package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"log"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	patterns    = flag.String("patterns", "[]", "a JSON list of patterns to match")
	routingKeys = flag.String("routing-keys", "[]", "a JSON list of keys to match them with")
)

// publish fans records out to the quorum queues in --topic.
func (r rabbit) publish(run *tally, next func() []byte) {
	channel, queues := r.channel(), strings.Split(*topic, ",")
	exchange := "fan-out-" + queues[0]
	check(channel.ExchangeDeclare(exchange, "fanout", true, true, false, false, nil))
	for _, queue := range queues {
		check(channel.QueueBind(queue, "", exchange, false, nil))
	}
	send(channel, exchange, "", run, next)
}

// request makes one call at a time, through a quorum queue each way. Nobody waits for a confirmation.
func (r rabbit) request(run *tally, next func() []byte) map[string]any {
	caller, worker, replyQueue := r.channel(), r.channel(), *topic+"-replies"
	must(caller.QueueDeclare(replyQueue, true, false, false, false, quorum(len(r.nodes))))
	defer func() { must(caller.QueueDelete(replyQueue, false, false, false)) }()
	requests := must(worker.Consume(*topic, "", false, false, false, false, nil))
	replies := must(caller.Consume(replyQueue, "", true, false, false, false, nil))
	go func() {
		for request := range requests {
			reply := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: request.Body}
			check(worker.Publish("", request.ReplyTo, false, false, reply))
			check(request.Ack(false))
		}
	}()
	return oneAtATime(run, next, func(value []byte) {
		request := amqp.Publishing{DeliveryMode: amqp.Persistent, ReplyTo: replyQueue, Body: value}
		check(caller.Publish("", *topic, false, false, request))
		if reply := <-replies; !bytes.Equal(reply.Body, value) {
			log.Fatal("a request got another's reply")
		}
	})
}

// match binds a queue by each pattern, publishes each key's number, and says what each queue got.
func (r rabbit) match() map[string]any {
	var bound, keys, queues []string
	check(json.Unmarshal([]byte(*patterns), &bound))
	check(json.Unmarshal([]byte(*routingKeys), &keys))
	channel := r.channel()
	check(channel.Confirm(false))
	for _, pattern := range bound {
		queue := must(channel.QueueDeclare("", false, true, true, false, nil)).Name
		check(channel.QueueBind(queue, pattern, "amq.topic", false, nil))
		queues = append(queues, queue)
	}
	for number, key := range keys {
		confirm(channel, "amq.topic", key, amqp.Publishing{Body: []byte(strconv.Itoa(number))})
	}
	matches := make([][]int, len(queues))
	for place, queue := range queues {
		matches[place] = []int{}
		for {
			message, found, err := channel.Get(queue, true)
			check(err)
			if !found {
				break
			}
			matches[place] = append(matches[place], must(strconv.Atoi(string(message.Body))))
		}
	}
	return map[string]any{"matches": matches}
}
