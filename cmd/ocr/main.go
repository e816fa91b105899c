//go:build native

// Command ocr is the process in which a node runs one OCR worker. It takes the messages of picture.proto on its input, and ends when that does.
package main

import (
	"bufio"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/protobuf/encoding/protodelim"

	"troupe/codecs/picture"
	"troupe/codecs/wire"
	"troupe/engine/ocr/native"
)

func main() {
	signal.Ignore(os.Interrupt, syscall.SIGTERM) // the node stops it, in its own order
	jobs, output := make(chan *picture.Job, 1), os.NewFile(3, "answers")
	go receive(jobs)
	reader, err := native.Open((<-jobs).Languages)
	for reading := (&picture.Reading{}); ; reading, err = reader.Read(<-jobs) {
		if err != nil {
			reading = &picture.Reading{Code: wire.AsAPIError(err).Code, Message: err.Error()}
		}
		if _, err := protodelim.MarshalTo(output, reading); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

func receive(jobs chan<- *picture.Job) {
	for input := bufio.NewReaderSize(os.Stdin, 64<<10); ; {
		job := &picture.Job{}
		if (protodelim.UnmarshalOptions{MaxSize: 2 * picture.MaxBytes}).UnmarshalFrom(input, job) != nil {
			os.Exit(0) // the node has gone
		}
		if native.SetCancelled(job.Cancel); !job.Cancel {
			jobs <- job
		}
	}
}
