package testutil

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/client"
	"troupe/codecs/video"
	"troupe/engine/vision"
	"troupe/internal/models"
)

// VideoEnv lets a node find what `make native` has built, and the weights, which are not in the checkout.
func VideoEnv() []string {
	return []string{"TROUPE_LIB=" + filepath.Join(Root(), "lib", "troupe"), "TROUPE_MODELS=" + Models()}
}

// Models returns the directory of weights: TROUPE_MODELS, or else one beside the checkout, or else where `troupe models pull` puts them.
func Models() string {
	beside := filepath.Join(Root(), "..", "shared", "models")
	if _, err := os.Stat(beside); err != nil {
		beside = models.DefaultDir()
	}
	return cmp.Or(os.Getenv("TROUPE_MODELS"), beside)
}

// Script runs one of the checkout's scripts, and returns what it printed.
func Script(name string, args ...string) (string, error) {
	var complaints strings.Builder
	command := exec.Command(filepath.Join(Root(), "scripts", name), args...)
	command.Dir, command.Stderr = Root(), &complaints
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %v: %w\n%s", name, args, err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}

// Python returns a process that runs a program of the checkout.
func Python(program string, args ...string) *Process {
	return &Process{
		Command: append([]string{filepath.Join(Root(), "scripts", "python"), program}, args...), Dir: Root(),
		Env: append(VideoEnv(), "PYTHONPATH=examples/video", "OPENCV_FOR_THREADS_NUM=1", "OPENBLAS_NUM_THREADS=1"),
	}
}

// SlowDetector is an external worker that takes a fixed time, and finds one box whose type is the frame's timestamp.
func SlowDetector(ctx context.Context, broker, frames, results string, work time.Duration) error {
	worker, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(frames), kgo.ConsumerGroup(frames), kgo.DefaultProduceTopic(results),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(250*time.Millisecond), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer worker.Close()
	for ctx.Err() == nil {
		worker.PollRecords(ctx, 1).EachRecord(func(r *kgo.Record) {
			time.Sleep(work)
			picture, _ := video.ParsePicture(r.Value, time.Time{})
			worker.Produce(ctx, kgo.SliceRecord(fmt.Appendf(nil, `{"streamId":%q,"timestamp":%s,"detections":[{"objectType":"%[2]s","boundingBox":[1,2,3,4]}]}`, r.Key, picture.Stamp)), nil)
		})
	}
	return nil
}

// NextResult returns the next message on a video stream's socket.
func NextResult(socket *client.Socket) (r Result, err error) {
	data, err := socket.ReceiveRaw()
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	return r, err
}

// Result is a message on a video stream.
type Result struct {
	Detector      string
	Timestamp     int64
	Width, Height int
	Detections    []Detection
	Reused        bool
	FPS           float64
	FrameBase64   []byte
	Error         struct{ Code, Message string }
}

// Detection is one box of a Result.
type Detection struct {
	ObjectType, TrackID string
	Confidence          float64
	BoundingBox         [4]float32
}

// Overlap returns the intersection over the union of d's box and the nearest of the same type.
func (d Detection) Overlap(others []Detection) (most float32) {
	box := func(b [4]float32) *video.Detection { return &video.Detection{X1: b[0], Y1: b[1], X2: b[2], Y2: b[3]} }
	for _, other := range others {
		if other.ObjectType == d.ObjectType {
			most = max(most, vision.Overlap(box(d.BoundingBox), box(other.BoundingBox)))
		}
	}
	return most
}
