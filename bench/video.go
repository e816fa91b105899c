package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/internal/testutil"
)

const yunet = "video: {detectors: {faces: {kind: yunet}}}\n"

var frameSizes = [][2]int{{640, 480}, {1280, 720}}

// clip returns 200 frames: of a film with faces if `moving`, or else of a street camera that is `still`.
func (b *bench) clip(size [2]int, kind string) (frames [][]byte, err error) {
	samples, err := testutil.Script("samples")
	dir, failure := b.directory()
	if err = errors.Join(err, failure); err == nil {
		file := map[string]string{"moving": "Megamind.avi", "still": "vtest.avi"}[kind]
		_, err = testutil.Script("python", "bench/peers/python/frames.py", filepath.Join(samples, file), dir, fmt.Sprint(size[0]), fmt.Sprint(size[1]), kind)
	}
	for frames = make([][]byte, 0, 200); len(frames) < cap(frames) && err == nil; {
		var frame []byte
		frame, err = os.ReadFile(fmt.Sprintf("%s/%03d.jpg", dir, len(frames)))
		frames = append(frames, frame)
	}
	return frames, err
}

// analysis is an engine's speed on a clip, and its result for each frame.
type analysis struct {
	cost
	results []testutil.Result
	node    time.Duration // the CPU of the node that has the sockets
}

// analyse plays a clip on several streams, each sending a frame when it has the last one's result, and counts one process's CPU.
func analyse(n *testutil.Node, engine *testutil.Process, frames [][]byte, streams int) (a analysis, err error) {
	play := func(stream string, frames [][]byte) (results []testutil.Result, err error) {
		socket, err := n.DialStream(context.Background(), stream, nil)
		if err != nil {
			return nil, err
		}
		defer socket.Close()
		for _, frame := range frames {
			sent := socket.SendJPEG(frame)
			r, err := testutil.NextResult(socket)
			if err = errors.Join(sent, err); err != nil || r.Error.Code != "" {
				return nil, errors.Join(err, fmt.Errorf("%s\n%s", r.Error.Message, engine.Output()))
			}
			results = append(results, r)
		}
		return results, nil
	}
	if err := testutil.Await(time.Minute, func() error { _, err := play("warming", frames[:10]); return err }); err != nil {
		return a, err
	}
	var playing errgroup.Group
	all, before, nodeBefore := make([][]testutil.Result, streams), engine.CPU(), n.CPU()
	for i := range all {
		playing.Go(func() (err error) { all[i], err = play(fmt.Sprint("s", i), frames); return err })
	}
	err = playing.Wait()
	return analysis{cost{events: int64(streams * len(frames)), cpu: engine.CPU() - before}, all[0], n.CPU() - nodeBefore}, err
}

func (b *bench) troupeAnalyses(frames [][]byte, flags ...string) (analysis, error) {
	n, err := b.node(yunet, flags...)
	if err != nil {
		return analysis{}, err
	}
	defer n.Kill()
	return analyse(n, &n.Process, frames, 12)
}

// pythonAnalyses counts only the worker, and not the gateway that feeds it.
func (b *bench) pythonAnalyses(frames [][]byte, program string, streams int) (analysis, error) {
	name := b.name()
	n, err := b.node(fmt.Sprintf("video: {detectors: {faces: {kind: external, gate: false, frames: %s, results: %[1]s.results}}}", name), "--kafka", b.broker.Address)
	if err != nil {
		return analysis{}, err
	}
	defer n.Kill()
	worker := testutil.Python(program, b.broker.Address, name, name+".results")
	if err := worker.Start(); err != nil {
		return analysis{}, err
	}
	defer worker.Kill()
	return analyse(n, worker, frames, streams)
}

// fed is an external worker's speed from socket to result.
func (a analysis) fed() float64 { return float64(a.events) / (a.cpu + a.node).Seconds() }

// matched counts a's boxes, and those of them that `other` has too, in frames that both analysed or in all.
func (a analysis) matched(other analysis, overlap float32, reusedToo bool) (boxes, shared float64) {
	for i, r := range a.results {
		for _, d := range r.Detections {
			if reusedToo || (!r.Reused && !other.results[i].Reused) {
				if boxes++; d.Overlap(other.results[i].Detections) >= overlap {
					shared++
				}
			}
		}
	}
	return boxes, shared
}

func videoMoving(b *bench) error {
	broker, err := b.kafka()
	for _, size := range frameSizes {
		frames, failure := b.clip(size, "moving")
		if err = errors.Join(err, failure); err != nil {
			return err
		}
		embedded, embeddedErr := b.troupeAnalyses(frames)
		ours, oursErr := b.troupeAnalyses(frames, "--kafka", broker.Address)
		haar, haarErr := b.pythonAnalyses(frames, "examples/video/worker.py", 1)
		tuned, tunedErr := b.pythonAnalyses(frames, "bench/peers/python/tuned.py", 12)
		if err = errors.Join(embeddedErr, oursErr, haarErr, tunedErr); err != nil {
			return err
		}
		if boxes, shared := ours.matched(tuned, 0.9, false); shared < 0.98*boxes || boxes == 0 {
			return fmt.Errorf("the tuned worker has only %v of Troupe's %v boxes", shared, boxes)
		}
		theirs, shared := haar.matched(ours, 0.3, true)
		faces, _ := ours.matched(haar, 0.3, true)
		b.report(fmt.Sprintf("%d×%d: frames per CPU-second, embedded", size[0], size[1]), embedded.speed(), "", 0)
		b.report("on Kafka", ours.speed(), "", 0)
		b.report("the Haar worker", haar.speed(), "", 0)
		b.report("the tuned worker", tuned.speed(), "", 0)
		b.report("the tuned worker with the node that feeds it", tuned.fed(), "", 0)
		b.report("embedded, times the Haar worker", embedded.speed()/haar.speed(), "≥", 25)
		b.report("on Kafka, times the Haar worker", ours.speed()/haar.speed(), "≥", 25)
		b.report("embedded, times the tuned worker", embedded.speed()/tuned.speed(), "≥", 1)
		b.report("on Kafka, times the tuned worker", ours.speed()/tuned.speed(), "≥", 1)
		b.report(fmt.Sprintf("faces found, with %v of Haar's %v boxes among them", shared, theirs), faces, "≥", theirs)
	}
	return nil
}
