//go:build native

package native

// #include "opencv.h"
import "C"

import (
	"errors"
	"os"
	"strings"
	"time"
	"unsafe"

	"gocv.io/x/gocv"

	"troupe/codecs/video"
)

// Film sends a camera's frames as JPEGs until something fails. A file plays at its own speed, over and over.
func Film(setup *video.Setup, send func(jpeg []byte) error) error {
	gocv.SetNumThreads(1)
	// Over UDP, a lost packet smears every frame up to the next key frame.
	if err := os.Setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp|analyzeduration;1000000"); err != nil {
		return err
	}
	c := camera{source: C.CString(setup.Source), file: !strings.Contains(setup.Source, "://"), picture: gocv.NewMat(), send: send}
	if setup.Fps > 0 {
		c.every = time.Duration(float64(time.Second) / setup.Fps)
	}
	for {
		if frames, err := c.play(); err != nil {
			return err
		} else if frames == 0 || !c.file {
			return errors.New("the video ended")
		}
	}
}

type camera struct {
	source  *C.char
	file    bool
	every   time.Duration
	due     time.Time
	picture gocv.Mat
	send    func([]byte) error
}

func (c *camera) play() (frames int, err error) {
	capture := C.capture_open(c.source)
	if capture == nil {
		return 0, errors.New("the video cannot be opened")
	}
	defer C.capture_close(capture)
	encoded, fps := C.capture_pass_jpeg(capture) != 0, min(max(float64(C.capture_fps(capture)), 1), 240)
	for began := time.Now(); err == nil && C.capture_grab(capture) != 0; frames++ {
		if now := time.Now(); !now.Before(c.due) && C.capture_retrieve(capture, unsafe.Pointer(c.picture.Ptr())) != 0 {
			if c.due = c.due.Add(c.every); c.due.Before(now) {
				c.due = now.Add(c.every / 2)
			}
			// Short of CPU, it leaves at least half its time to decoding, or the video would back up.
			if err = c.emit(encoded); c.due.Sub(now) < 2*time.Since(now) {
				c.due = now.Add(2 * time.Since(now))
			}
		}
		if c.file {
			time.Sleep(time.Until(began.Add(time.Duration(float64(frames+1) / fps * float64(time.Second)))))
		}
	}
	return frames, err
}

func (c *camera) emit(encoded bool) error {
	if encoded {
		return c.send(c.picture.ToBytes())
	}
	jpeg, err := gocv.IMEncodeWithParams(gocv.JPEGFileExt, c.picture, []int{gocv.IMWriteJpegQuality, 85})
	if err != nil {
		return err
	}
	defer jpeg.Close()
	return c.send(jpeg.GetBytes())
}
