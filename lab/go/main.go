// Command consumer runs one of the Go libraries as a group consumer: consumer LIBRARY key=value...
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// kafka-go first sits out its fetch, which can take 10 s.
	timeToClose     = 20 * time.Second
	pauseAfterError = 250 * time.Millisecond
	commitInterval  = 100 * time.Millisecond
	// With sarama's 10 s, a busy machine gets it expelled before its first commit, and it resets once more.
	sessionTimeout = 30 * time.Second
)

// A library consumes until its context ends, then commits and leaves the group.
type library struct {
	consume   func(context.Context, options) error
	extraKeys []string
}

var libraries = map[string]library{
	"franz-go": {consume: consumeWithFranz},
	"kafka-go": {consume: consumeWithKafkaGo},
	"sarama":   {consumeWithSarama, []string{"sasl.mechanism", "sasl.username", "sasl.password", "sasl.handshake"}},
}

func main() {
	chosen := libraries[os.Args[1]]
	if err := chosen.consume(untilEOF(), parseOptions(os.Args[2:], chosen.extraKeys)); err != nil {
		log.Fatal(err)
	}
}

// untilEOF also ends a program that is stuck on a dead broker.
func untilEOF() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
		time.Sleep(timeToClose)
		log.Fatalf("still busy %v after the end of stdin", timeToClose)
	}()
	return ctx
}

func printRecord(partition int, offset int64) {
	fmt.Println("record", partition, offset)
}

func printAssigned(partitions []int32) {
	var indexes []string
	for _, partition := range slices.Sorted(slices.Values(partitions)) {
		indexes = append(indexes, fmt.Sprint(partition))
	}
	if len(indexes) > 0 {
		fmt.Println("assigned", strings.Join(indexes, ","))
	}
}

func printError(err error) {
	fmt.Println("error", strings.Join(strings.Fields(err.Error()), " "))
}

// backOff reports an error, unless it only says that the program is closing.
func backOff(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		printError(err)
		time.Sleep(pauseAfterError)
	}
}
