package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"troupe/internal/testutil"
)

const cameraPassword = "p@:/#%word"

// after returns the first result for a frame that arrived after a time.
func (w watcher) after(at time.Time) (r testutil.Result) {
	w.n.t.Helper()
	for r.Timestamp <= at.UnixMilli() {
		r = w.next()
	}
	return r
}

func TestAnRTSPCamera(t *testing.T) {
	needWeights(t)
	t.Parallel()
	address := testutil.FreeAddress()
	server := &testutil.Process{Command: []string{"/usr/bin/python3", "testdata/rtsp.py", strings.TrimPrefix(address, "127.0.0.1:"), cameraPassword, sample(t, "plain.jpg")}}
	must(t, server.Start())
	defer server.Kill()
	waitUntil(t, func() error { return contains(server.Output(), "listening") })
	const config = "video:\n  detectors: {faces: {kind: yunet, workers: 1, gate: off}}\n  cameras: {door: {url: 'rtsp://admin:%s@%s/live', timeout: 6s}}"

	wrong := withVideo(newNode(t, fmt.Sprintf(config, cameraPassword+"x", address)))
	wrong.awaitText("/admin/actors", "401")
	must(t, count(wrong.Output()+wrong.get("/admin/actors"), "word", 0))
	wrong.Kill()

	n := withVideo(newNode(t, fmt.Sprintf(config, cameraPassword, address)))
	w, want := n.watch("door", ""), n.watch("still", "").ask(picture(t, "plain"))
	sameBoxes(t, "H.264", w.next(), want, 0.8)
	must(t, w.SendJPEG(picture(t, "plain")))
	w.say("", "come from its camera")

	// Key frames are 30 s apart, so a frame that was lost meanwhile would show.
	detector, camera, family := n.process("/node/detectors/faces/0"), n.process("/node/cameras/pulled/door"), len(n.Family())
	must(t, syscall.Kill(detector, syscall.SIGSTOP))
	time.Sleep(10 * time.Second)
	must(t, syscall.Kill(detector, syscall.SIGCONT))
	sameBoxes(t, "after the detector's stall", w.after(time.Now()), want, 0.8)
	if n.process("/node/cameras/pulled/door") != camera {
		t.Error("the camera's link did not survive the detector's stall")
	}

	server.Signal(syscall.SIGSTOP)
	n.awaitText("/admin/actors", "nothing came for 6s")
	server.Signal(syscall.SIGCONT)
	sameBoxes(t, "after the camera's return", w.after(time.Now()), want, 0.8)
	must(t, errors.Join(count(n.Output()+n.get("/admin/actors"), "word", 0), contains(fmt.Sprint(len(n.Family())), fmt.Sprint(family))))
}

func TestVisionNodesShareStreamsAndCamerasAndSurviveALoss(t *testing.T) {
	needWeights(t)
	t.Parallel()
	frame := picture(t, "webcam")
	mjpeg := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != cameraPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="camera"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "multipart/x-mixed-replace; boundary=frame")
		for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
			_, err = fmt.Fprintf(w, "--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n", len(frame), frame)
		}
	}))
	t.Cleanup(mjpeg.Close)
	c := newTroupe(t, "video:\n  detectors: {$P: {kind: yunet, workers: 1, gate: off}}\n  cameras: {yard: {fps: 2, user: admin, password: '"+cameraPassword+"', url: '"+mjpeg.URL+"'}}")
	front := withVideo(c.member("a", "--roles", "gateway"))
	b, d := withVideo(c.member("b", "--roles", "vision")), withVideo(c.member("d", "--roles", "vision"))
	viewer, sender := front.watch("yard", "preview=true"), front.watch("desk", "")
	want := sender.ask(frame)
	if r := viewer.next(); string(r.FrameBase64) != string(frame) {
		t.Errorf("the preview has %d bytes, and the camera's frame %d", len(r.FrameBase64), len(frame))
	}
	waitUntil(t, func() error {
		sender.ask(frame)
		return count(front.get("/admin/actors?path=/node/detectors/$P/0"), `"processed":0`, 0)
	})
	var cameras string
	waitUntil(t, func() error {
		cameras = front.get("/admin/actors?path=/node/cameras")
		return count(cameras, `"kind":"camera"`, 1)
	})
	if strings.Contains(cameras, `"kind":"camera","node":"d"`) {
		b = d
	}
	b.Kill()
	sameBoxes(t, "the camera, taken over", viewer.after(time.Now()), want, 0.99)
	sameBoxes(t, "the sender", sender.ask(frame), want, 1)
}

func TestTheExampleCountsPeopleInAZone(t *testing.T) {
	needWeights(t)
	t.Parallel()
	config, err := os.ReadFile(filepath.Join(testutil.Root(), "examples", "video", "people.yaml"))
	must(t, err)
	n := withVideo(newNode(t, strings.ReplaceAll(string(config), "${CAMERA}", sample(t, "vtest.avi"))))
	n.awaitText("/v1/views/visitors", `"streamId":"square","zone":"path","people":`)
	tracks, longest := map[string]int{}, 0
	for w := n.watch("square", ""); longest < 5; {
		for _, d := range w.next().Detections {
			tracks[d.TrackID]++
			longest = max(longest, tracks[d.TrackID])
			must(t, contains(d.ObjectType, "person"))
		}
	}
}

func TestAPhonesVideoIsUpright(t *testing.T) {
	needWeights(t)
	t.Parallel()
	n := withVideo(newNode(t, "video: {detectors: {faces: {kind: yunet, workers: 1}}, cameras: {phone: {file: "+sample(t, "phone.mp4")+"}}}"))
	sameBoxes(t, "the video", n.watch("phone", "").next(), n.watch("still", "").ask(picture(t, "plain")), 0.8)
}
