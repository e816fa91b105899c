//go:build native

// Command vision is the process in which a node runs one detector's worker, one decoder or one camera.
// It takes the messages of video.proto on its input, and ends when that does.
package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/jpeg"
	"troupe/codecs/video"
	"troupe/engine/vision"
	"troupe/engine/vision/native"
)

var (
	input  = bufio.NewReaderSize(os.Stdin, 256<<10)
	output = bufio.NewWriterSize(os.NewFile(3, "answers"), 64<<10) // libraries may print to the standard output
)

func main() {
	signal.Ignore(os.Interrupt, syscall.SIGTERM) // the node stops it, in its own order
	if err := run(); err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func receive(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: 2 * jpeg.MaxBytes}.UnmarshalFrom(input, m)
}

func send(m proto.Message) error {
	_, err := protodelim.MarshalTo(output, m)
	return cmp.Or(err, output.Flush())
}

func run() error {
	var setup video.Setup
	if err := receive(&setup); err != nil {
		return err
	}
	if setup.Kind == vision.Camera {
		go func() { // a camera that is silent would keep it from noticing that the node has gone
			_, _ = input.WriteTo(io.Discard)
			os.Exit(0)
		}()
		if err := send(&video.Result{}); err != nil {
			return err
		}
		return native.Film(&setup, func(data []byte) error { return send(&video.Frame{Jpeg: data}) })
	}
	analyse, err := native.Open(&setup, cmp.Or(os.Getenv("TROUPE_ONNXRUNTIME"), filepath.Join(filepath.Dir(os.Args[0]), "libonnxruntime.so")))
	if err != nil {
		return send(video.Failed(err))
	}
	for result := (&video.Result{}); ; {
		var frame video.Frame
		if err := cmp.Or(send(result), receive(&frame)); err != nil {
			return err
		}
		began := time.Now()
		if result, err = analyse(frame.Jpeg); err != nil {
			result = video.Failed(err)
		}
		result.WorkNs = int64(time.Since(began))
	}
}
