package main

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

func consumeWithSarama(ctx context.Context, o options) error {
	for ctx.Err() == nil {
		// This already connects, and so fails while the broker is away.
		group, err := sarama.NewConsumerGroup(o.brokers(), o["group"], saramaConfig(o))
		if err == nil {
			return runSaramaGroup(ctx, group, o["topic"])
		}
		if errors.As(err, new(sarama.ConfigurationError)) {
			return err
		}
		backOff(ctx, err)
	}
	return nil
}

func runSaramaGroup(ctx context.Context, group sarama.ConsumerGroup, topic string) error {
	go func() {
		for err := range group.Errors() {
			printError(err)
		}
	}()
	for ctx.Err() == nil {
		backOff(ctx, group.Consume(ctx, []string{topic}, printer{topic}))
	}
	return group.Close()
}

func saramaConfig(o options) *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Session.Timeout = sessionTimeout
	if id, given := o["client"]; given {
		config.ClientID = id
	}
	if o["reset"] == "earliest" {
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	if mechanism, given := o["sasl.mechanism"]; given {
		sasl := &config.Net.SASL
		sasl.Enable = true
		sasl.Mechanism = sarama.SASLMechanism(mechanism)
		sasl.User, sasl.Password = o["sasl.username"], o["sasl.password"]
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{} }
		if o["sasl.handshake"] == "0" {
			sasl.Version = sarama.SASLHandshakeV0
			// sarama refuses to combine the two.
			config.ApiVersionsRequest = false
		}
	}
	return config
}

type printer struct{ topic string }

func (p printer) Setup(session sarama.ConsumerGroupSession) error {
	printAssigned(session.Claims()[p.topic])
	return nil
}

func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		printRecord(int(message.Partition), message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}

type scramClient struct{ *scram.ClientConversation }

func (c *scramClient) Begin(user, password, authorizationID string) error {
	client, err := scram.SHA256.NewClient(user, password, authorizationID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}
