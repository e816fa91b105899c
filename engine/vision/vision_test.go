package vision

import (
	"fmt"
	"testing"
	"time"

	"github.com/paulmach/orb"

	"troupe/codecs/video"
)

func boxes(found []*video.Detection) (text string) {
	for _, d := range found {
		text += fmt.Sprint(d.ObjectType, []float32{d.Confidence, d.X1, d.Y1, d.X2, d.Y2})
	}
	return text
}

func TestYOLOLayoutsAgree(t *testing.T) {
	r := Reading{Threshold: 0.3, Labels: []string{"cat", "dog"}}
	for _, output := range []Tensor{
		{[]int64{1, 6, 3}, []float32{20, 21, 90, 30, 30, 90, 10, 10, 5, 20, 20, 5, 0.1, 0, 0.2, 0.5, 0.4, 0}},
		{[]int64{1, 2, 7}, []float32{20, 30, 10, 20, 0.5, 0.1, 1, 90, 90, 5, 5, 0.2, 1, 0}},
		{[]int64{1, 2, 6}, []float32{15, 20, 25, 40, 0.5, 1, 0, 0, 0, 0, 0, 0}},
	} {
		if found, err := r.YOLO([]Tensor{output}); err != nil || boxes(found) != "dog[0.5 15 20 25 40]" {
			t.Errorf("%v: %s, %v", output.Shape, boxes(found), err)
		}
	}
	if _, err := r.YOLO([]Tensor{{Shape: []int64{1, 84, 8400}}}); err == nil {
		t.Error("80 classes were read with two labels")
	}
}

// look has a bright square of 2×2 at a column, on a background.
func look(column int, background byte) *video.Result {
	pixels := make([]byte, 200)
	for i := range pixels {
		if pixels[i] = background; i < 40 && (i%20 == column || i%20 == column+1) {
			pixels[i] = 200
		}
	}
	return &video.Result{Width: 160, Height: 80, Thumbnail: &video.Thumbnail{Width: 20, Pixels: pixels}}
}

func TestTheGate(t *testing.T) {
	var g Gate
	analysed := func(frames int, frame func(i int) *video.Result) (count int) {
		for i := range frames {
			if l := frame(i); !g.ShouldCheckMotion() {
				g.RecordResult(nil, l)
				count++
			} else if g.Reuse(l) == nil {
				g.RecordResult(l.Thumbnail, l)
				count++
			}
		}
		return count
	}
	noisy := analysed(100, func(i int) *video.Result { return look(0, byte(i%2*11)) })
	dawn := analysed(20, func(i int) *video.Result { return look(0, byte(20+i*3)) })
	moving := analysed(100, func(i int) *video.Result { return look(i%7*2, 0) })
	stopped := analysed(25, func(int) *video.Result { return look(17, 0) })
	if noisy != 4 || dawn != 5 || moving != 100 || stopped > 9 {
		t.Fatal(noisy, dawn, moving, stopped)
	}
}

func TestMotion(t *testing.T) {
	if got := boxes(Moved(look(1, 0), look(10, 5), 0).Detections); got != "motion[1 8 0 24 16]motion[1 80 0 96 16]" {
		t.Fatal(got)
	}
}

func TestTracksSurviveACrossingAndMissedFrames(t *testing.T) {
	tracks := Tracks{Zones: []Zone{{"right", orb.Ring{{0.6, 0}, {1, 0}, {1, 1}, {0.6, 1}}}}}
	events := map[string]int{}
	for i := range 40 {
		r := &video.Result{Width: 400, Height: 100, Detections: []*video.Detection{
			centred("person", 1, float32(10*i), 50, 30, 60), centred("person", 1, float32(395-10*i), 52, 30, 60),
		}}
		if i >= 19 && i <= 23 { // one hides the other
			r.Detections = r.Detections[:1]
		}
		tracks.Follow(r, time.UnixMilli(int64(100*i)), func(d *video.Detection, zone string) { events[d.Track+zone]++ })
		for n, d := range r.Detections {
			if d.Track != fmt.Sprint(n+1) {
				t.Fatalf("frame %d: person %d has track %s", i, n+1, d.Track)
			}
		}
	}
	if got := fmt.Sprint(events); got != "map[1:3 1right:2 2:3 2right:2]" {
		t.Fatal(got)
	}
}
