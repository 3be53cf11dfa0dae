package main

import (
	"errors"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The other clients merge neighbouring acknowledgements by themselves; here the driver does.
const acknowledgementsMerged = 200

// A rabbit topic is a quorum queue, led by the first node since that is where it is declared.
type rabbit struct{ nodes []string }

func (r rabbit) channel() *amqp.Channel {
	return must(must(amqp.Dial("amqp://" + r.nodes[0])).Channel())
}

func quorum(replicas int) amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-quorum-initial-group-size": replicas}
}

func (r rabbit) create() error {
	arguments := quorum(*replicas)
	if _, err := r.channel().QueueDeclare(*topic, true, false, false, false, arguments); err != nil {
		return err
	}
	// A node that has not joined the others yet would not know the queue.
	for _, node := range r.nodes[1:] {
		other := rabbit{[]string{node}}.channel()
		if _, err := other.QueueDeclarePassive(*topic, true, false, false, false, nil); err != nil {
			return errors.Join(err, r.remove())
		}
	}
	return nil
}

func (r rabbit) remove() error {
	_, err := r.channel().QueueDelete(*topic, false, false, false)
	return err
}

func (r rabbit) produce(run *tally, next func() []byte) {
	send(r.channel(), "", *topic, run, next)
}

func (r rabbit) writer() func(value []byte) {
	channel := r.channel()
	check(channel.Confirm(false))
	return func(value []byte) {
		confirm(channel, "", *topic, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: value})
	}
}

func confirm(channel *amqp.Channel, exchange, key string, message amqp.Publishing) {
	if !must(channel.PublishWithDeferredConfirm(exchange, key, false, false, message)).Wait() {
		log.Fatal("a write was refused")
	}
}

func send(channel *amqp.Channel, exchange, key string, run *tally, next func() []byte) {
	check(channel.Confirm(false))
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, *inFlight))
	for confirmed := uint64(0); run.wantsMore() || confirmed < run.records; {
		if run.wantsMore() && run.records-confirmed < uint64(*inFlight) {
			message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: next()}
			check(channel.Publish(exchange, key, false, false, message))
		} else if (<-confirms).Ack {
			confirmed++
		} else {
			log.Fatal("a write was refused")
		}
	}
}

func (r rabbit) consume(run *tally) {
	channel := r.channel()
	check(channel.Qos(*inFlight, 0, false))
	for delivery := range must(channel.Consume(*topic, "bench", false, false, false, false, nil)) {
		run.add(delivery.Body)
		if run.records%acknowledgementsMerged == 0 || !run.wantsMore() {
			check(delivery.Ack(true))
		}
		if !run.wantsMore() {
			break
		}
	}
	// AMQP confirms no acknowledgement, but the queue answers this after it has taken them all.
	check(channel.Cancel("bench", false))
}
