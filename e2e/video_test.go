package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/video"
	"troupe/internal/models"
	"troupe/internal/testutil"
)

var makePictures = sync.OnceValues(func() (string, error) {
	samples, err := testutil.Script("samples")
	if err == nil {
		_, err = testutil.Script("python", "e2e/testdata/pictures.py", samples+"/Megamind.avi", scratch)
	}
	return samples, err
})

// sample returns the path of one of OpenCV's samples, or of what pictures.py has made.
func sample(t *testing.T, name string) string {
	samples, err := makePictures()
	must(t, err)
	if _, err := os.Stat(filepath.Join(samples, name)); err != nil {
		return filepath.Join(scratch, name)
	}
	return filepath.Join(samples, name)
}

func picture(t *testing.T, name string) []byte {
	data, err := os.ReadFile(sample(t, name+".jpg"))
	must(t, err)
	return data
}

func needWeights(t *testing.T) {
	if _, err := models.YuNet.In(testutil.Models()); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

func withVideo(n *node) *node {
	n.Env = append(testutil.VideoEnv(), "GOMAXPROCS=2")
	n.run()
	return n
}

// watcher is a socket on a video stream.
type watcher struct{ talk }

func (n *node) watch(stream, query string) watcher {
	n.t.Helper()
	options, _ := url.ParseQuery(n.expand(query))
	socket, err := n.DialStream(n.t.Context(), stream, options)
	must(n.t, err)
	n.t.Cleanup(func() { _ = socket.Close() })
	return watcher{talk{socket, n}}
}

func (w watcher) next() testutil.Result {
	w.n.t.Helper()
	must(w.n.t, w.SetDeadline(time.Now().Add(testTimeout)))
	r, err := testutil.NextResult(w.Socket)
	must(w.n.t, err)
	return r
}

func (w watcher) send(stamp int, jpeg []byte) {
	must(w.n.t, w.Send(video.Picture{Stamp: strconv.Itoa(stamp), JPEG: jpeg}.JSON("any")))
}

// ask sends a frame until a detector answers it.
func (w watcher) ask(jpeg []byte) (r testutil.Result) {
	w.n.t.Helper()
	waitUntil(w.n.t, func() error {
		stamp := int(names.Add(1))
		for w.send(stamp, jpeg); r.Timestamp != int64(stamp); {
			r = w.next()
		}
		return count(fmt.Sprint(r.Error), "unavailable", 0)
	})
	return r
}

func sameBoxes(t *testing.T, what string, got, want testutil.Result, overlap float32) {
	t.Helper()
	if len(got.Detections) != len(want.Detections) || slices.ContainsFunc(got.Detections, func(d testutil.Detection) bool { return d.Overlap(want.Detections) < overlap }) {
		t.Errorf("%s: got %+v %s, want %+v", what, got.Detections, got.Error, want.Detections)
	}
}

// process returns the id of the process that an actor runs.
func (n *node) process(actor string) (pid int) {
	waitUntil(n.t, func() (err error) {
		_, rest, _ := strings.Cut(n.get("/admin/actors?depth=0&path="+actor), `"process `)
		_, err = fmt.Sscanf(rest, "%d", &pid)
		return err
	})
	return pid
}

func TestBoxesAgreeWithPython(t *testing.T) {
	needWeights(t)
	t.Parallel()
	n := withVideo(newNode(t, "video:\n  detectors:\n    yunet: {kind: yunet, workers: 1}\n    objects: {kind: objects, workers: 1}\n"+
		"    squares: {kind: objects, workers: 1, classes: [red], model: "+sample(t, "squares.onnx")+", threshold: 0.65}"))
	pictures := []string{"plain", "phone", "messi5", "apple", "orange", "fruits", "leuvenA", "aloeL"}
	for detector, least := range map[string]int{"yunet": 3, "objects": 5} {
		args, found := []string{"bench/peers/python/models.py", detector, testutil.Models()}, 0
		for _, name := range pictures {
			args = append(args, sample(t, name+".jpg"))
		}
		lines, err := testutil.Script("python", args...)
		must(t, err)
		for i, line := range strings.Split(lines, "\n") {
			var want testutil.Result
			must(t, json.Unmarshal([]byte(line), &want))
			got := n.watch(detector+pictures[i], "detectors="+detector).ask(picture(t, pictures[i]))
			sameBoxes(t, detector+" on "+pictures[i], got, want, 0.85)
			if found += len(got.Detections); !t.Failed() && len(got.Detections) > 0 && math.Abs(got.Detections[0].Confidence-want.Detections[0].Confidence) > 0.01 {
				t.Errorf("the confidences differ: %+v, %+v", got, want)
			}
		}
		if found < least {
			t.Errorf("%s found only %d", detector, found)
		}
	}
	// The picture is scaled to half, and lies across the middle two rows of the model's grid.
	red := testutil.Result{Detections: []testutil.Detection{{ObjectType: "red", BoundingBox: [4]float32{128, 0, 192, 32}}, {ObjectType: "red", BoundingBox: [4]float32{128, 32, 192, 64}}}}
	sameBoxes(t, "YOLO", n.watch("red", "detectors=squares").ask(picture(t, "red")), red, 1)
}

func TestFramesGoodAndBad(t *testing.T) {
	needWeights(t)
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := withVideo(newNode(t, "video: {detectors: {$P: {kind: yunet, workers: 1}, $P-haar: {kind: cascade, workers: 1, gate: off}, moves: {kind: motion}}}", flags...))
		w, other, plain := n.watch("gate", ""), n.watch("gate", "detectors=$P-haar,moves&hints=true&preview=true"), picture(t, "plain")
		first := w.ask(plain)
		if first.Width != 720 || first.Height != 528 || len(first.Detections) == 0 || first.Reused || first.FPS != 0 || first.Detector != n.name {
			t.Fatalf("%+v", first)
		}
		for seen := map[string]bool{}; len(seen) < 2; {
			r := other.next()
			if seen[r.Detector] = true; r.FPS <= 0 || !bytes.Equal(r.FrameBase64, plain) || (r.Detector != "moves" && first.Detections[0].Overlap(r.Detections) < 0.3) {
				t.Fatalf("%s: %+v at %v fps", r.Detector, r.Detections, r.FPS)
			}
		}
		must(t, w.SendJPEG(plain))
		if again := w.next(); !again.Reused || again.Detections[0] != first.Detections[0] || time.Since(time.UnixMilli(again.Timestamp)) > testTimeout {
			t.Fatalf("%+v", again)
		}
		for _, name := range []string{"webcam", "padded", "progressive", "grey", "phone"} {
			sameBoxes(t, name, n.watch(name, "").ask(picture(t, name)), first, 0.85)
		}

		size := bytes.Index(plain, []byte{0xff, 0xc0}) + 5
		for want, bad := range map[string][]byte{
			"not a JPEG":        []byte("text"),
			"cut off":           plain[:len(plain)/2],
			"65000×65000":       slices.Concat(plain[:size], []byte{0xfd, 0xe8, 0xfd, 0xe8}, plain[size+4:]),
			"premature end":     slices.Concat(plain[:len(plain)/2], plain[len(plain)-2:]),
			"cannot be decoded": slices.Concat(plain[:size-1], []byte{7}, plain[size:]),
			"at most":           make([]byte, 17<<20),
		} {
			must(t, w.SendJPEG(bad))
			if r := w.next(); !strings.Contains(r.Error.Message, want) || r.Detections == nil || len(r.Detections) > 0 {
				t.Errorf("want %q: %+v", want, r)
			}
			sameBoxes(t, "after "+want, w.ask(plain), first, 1)
		}
		w.say(`{"timestamp":7,"frameBase64":"!"}`, `"timestamp":7,"detections":[],"error":{"code":"bad_request"`)

		must(t, syscall.Kill(n.process("/node/detectors/$P/0"), syscall.SIGKILL))
		sameBoxes(t, "after a crash", n.watch("later", "").ask(plain), first, 1)
		tree, _ := n.cli("tree")
		must(t, errors.Join(contains(tree, "gate  (stream,", "restarts 1"), contains(n.get("/metrics"), `outcome="reused"`, "troupe_video_refused_frames_total 5")))
		must(t, contains(n.get("/cv-stream/gate?detectors=move"), "404", `did you mean \"moves\"`))
		family := n.Family()
		n.Kill()
		for _, pid := range family {
			waitUntil(t, func() error {
				program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
				return count(string(program), "vision", 0)
			})
		}
	})
}

func TestExternalWorkers(t *testing.T) {
	t.Parallel()
	n := newNode(t, "video:\n  detectors:\n    haar: {kind: external, frames: $P.frames, results: $P.results}\n"+
		"    slow: {kind: external, gate: false, frames: $P.slow, results: $P.answers}", "--kafka", kafka(t))
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka(t)))
	must(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	_, err = admin.CreateTopic(t.Context(), 1, 1, nil, n.expand("$P.slow")) // as for a worker that starts first
	must(t, err)
	withVideo(n)
	waitUntil(t, func() error {
		ends, endsErr := admin.ListEndOffsets(t.Context(), n.expand("$P.slow"))
		configs, err := admin.DescribeTopicConfigs(t.Context(), n.expand("$P.slow"))
		described, _ := json.Marshal(configs)
		return errors.Join(endsErr, err, contains(fmt.Sprint(len(ends[n.expand("$P.slow")])), "24"), contains(string(described), `"retention.ms","Value":"30000"`))
	})
	example := testutil.Python("examples/video/worker.py", kafka(t), n.expand("$P.frames"), n.expand("$P.results"))
	must(t, example.Start())
	defer example.Kill()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range 4 {
		go func() {
			_ = testutil.SlowDetector(ctx, kafka(t), n.expand("$P.slow"), n.expand("$P.answers"), 200*time.Millisecond)
		}()
	}
	if r := n.watch("gate", "").ask(picture(t, "phone")); r.Width != 720 || r.Detector != "haar" || len(r.Detections) == 0 || r.Detections[0].Confidence != 1 {
		t.Fatalf("%+v\n%s", r, example.Output())
	}
	w, frame := n.watch("fast", "detectors=slow"), picture(t, "red")
	w.ask(frame)
	const frames = 150
	for stamp := 1; stamp <= frames; stamp++ {
		w.send(stamp, frame)
		time.Sleep(20 * time.Millisecond)
	}
	results := 0
	for last := int64(0); last < frames; results++ {
		r := w.next()
		if r.Timestamp <= last || r.Detections[0].ObjectType != fmt.Sprint(r.Timestamp) {
			t.Fatalf("after %d: %+v", last, r)
		}
		last = r.Timestamp
	}
	skipped, _ := strconv.Atoi(regexp.MustCompile(`"slow",outcome="skipped"} (\d+)`).FindStringSubmatch(n.get("/metrics"))[1])
	if skipped == 0 || results+skipped < frames-10 {
		t.Fatalf("%d results and %d skipped", results, skipped)
	}
}

// The demo has no weights here, so this is the cascade.
func TestPagesShowSteadyBoxes(t *testing.T) {
	t.Parallel()
	n := withVideo(&node{Node: testutil.NewNode(t.TempDir(), binary, "demo", "--rate", "0", "--models", "none"), t: t})
	must(t, contains(n.Output(), "troupe models pull"))
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/frame.jpg" {
			_, _ = w.Write(picture(t, "plain"))
			return
		}
		fmt.Fprintf(w, `<!doctype html><img src="frame.jpg"><canvas width="720" height="528"></canvas><script>
			const [sender, viewer] = [0, 1].map(() => new WebSocket("ws://%s/cv-stream/demo")), canvas = document.querySelector("canvas"), drawn = []
			sender.onmessage = viewer.onmessage = ({data}) => drawn.push(JSON.parse(data).detections?.map(d => d.boundingBox) ?? [])
			onload = () => setInterval(() => {
				canvas.getContext("2d").drawImage(document.querySelector("img"), 0, 0)
				sender.send(JSON.stringify({streamId: "demo", timestamp: Date.now(), frameBase64: canvas.toDataURL("image/jpeg").split(",")[1]}))
			}, 100)</script>`, n.Address)
	}))
	defer site.Close()
	a := app{t, browser(t)}
	must(t, chromedp.Do(a.page, chromedp.Navigate(site.URL)))
	waitUntil(t, func() error { return contains(a.run("drawn.length >= 70"), "true") })
	must(t, contains(a.run(`[new Set(drawn.map(String)).size, drawn[0].length > 0]`), "1,true"))

	must(t, chromedp.Do(a.page, chromedp.Navigate("http://"+n.Address+"/#page=video&stream=demo")))
	a.shows("Waiting for frames")
	n.watch("demo", "").ask(picture(t, "plain"))
	a.shows(" found")
}

func TestModelsArePulledAndChecked(t *testing.T) {
	needWeights(t)
	t.Parallel()
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/wrong") {
			http.ServeFile(w, r, filepath.Join(testutil.Models(), path.Base(r.URL.Path)))
		}
	}))
	defer mirror.Close()
	n := newNode(t, "video: {detectors: {faces: {kind: yunet}}}", "--models", "weights")
	output, _ := n.cli("run --config config.yaml --listen 127.0.0.1:0")
	must(t, contains(output, "video is not built in"))
	n.Env = testutil.VideoEnv()
	output, _ = n.cli("models pull --models weights --mirror " + mirror.URL + "/wrong")
	must(t, contains(output, "SHA-256"))
	output, _ = n.cli("run --config config.yaml --listen 127.0.0.1:0 --models weights")
	must(t, contains(output, "no such file", "troupe models pull"))
	output, err := n.cli("models pull --models weights --mirror " + mirror.URL)
	must(t, errors.Join(err, contains(output, "coco.names")))
	if r := withVideo(n).watch("s", "").ask(picture(t, "plain")); len(r.Detections) == 0 {
		t.Fatal(r)
	}
}

func TestAModelThatDoesNotFitIsNamed(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]string{"cascade": "is not a cascade", "objects": "cannot start"} {
		n := newNode(t, "video: {detectors: {d: {kind: "+kind+", workers: 1, model: config.yaml}}}")
		n.Env = testutil.VideoEnv()
		output, _ := n.cli("run --config config.yaml --listen 127.0.0.1:0")
		must(t, contains(output, want))
	}
}
