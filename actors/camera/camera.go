// Package camera is the actors that pull video from cameras and files, each on one node of a cluster.
package camera

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"troupe/actors/stream"
	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/engine/vision"
)

// Settings is a camera's configuration.
type Settings struct {
	Name string
	// Source is a file, or an address that may have a password in it.
	Source string
	// FPS is the most frames a second to take, or 0 for all.
	FPS float64
	// Timeout is how long it may be silent before it is connected anew.
	Timeout time.Duration
}

// An @ ends the user and password, unless it is in a setting after the host, as in ?pwd=a@b.
var userAndRest = regexp.MustCompile(`^(?:(.*?)@)??((?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?:[/?][^@]*(?:=.*)?)?)$`)

// Address returns an address with its user and password escaped. People type them as they are, or escaped already.
func Address(text, user, password string) (string, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	if parts := userAndRest.FindStringSubmatch(rest); parts != nil && parts[1] != "" {
		typedUser, typedPassword, _ := strings.Cut(parts[1], ":")
		if parsed, err := url.Parse("x://" + parts[1] + "@host"); err == nil && parsed.Host == "host" && !strings.Contains(parts[1], "@") {
			typedUser = parsed.User.Username()
			typedPassword, _ = parsed.User.Password()
		}
		user, password, rest = cmp.Or(user, typedUser), cmp.Or(password, typedPassword), parts[2]
	}
	address, err := url.Parse(scheme + "://" + rest)
	if err != nil || address.Host == "" || !slices.Contains([]string{"rtsp", "rtsps", "http", "https"}, address.Scheme) {
		return "", errors.New("write an address such as rtsp://HOST:554/PATH or http://HOST/PATH") // err would repeat the password
	}
	if user != "" {
		address.User = url.UserPassword(user, password)
	}
	return address.String(), nil
}

// Addresses can have secrets anywhere, so none is shown.
var addresses = regexp.MustCompile(`\w+://\S+|\[\w+ @ 0x\w+\] `)

type camera struct {
	Settings
	hub     *stream.Hub
	stream  *stream.Stream
	viewer  stream.Viewer
	process *worker.Process
}

func (m *camera) Start(c *tree.Context) (err error) {
	sometimes := &rate.Sometimes{Interval: time.Minute}
	m.viewer.Refuse = func(_ string, fault *wire.APIError) {
		sometimes.Do(func() { c.Logger().Warn("a frame got no result", "error", fault.Message) })
	}
	if m.stream, err = m.hub.Join(m.Name, &m.viewer); err != nil {
		return err
	}
	if m.process, err = worker.Start(c, m.hub.Program, worker.Low, &video.Setup{Kind: vision.Camera, Source: m.Source, Fps: m.FPS}, &video.Result{}); err != nil {
		return err
	}
	c.Note(fmt.Sprint("process ", m.process.PID()))
	c.Go(m.pull)
	return nil
}

// pull never waits for a detector, or the camera's link would back up and break.
func (m *camera) pull() error {
	timeout := m.Timeout
	if m.FPS > 0 {
		timeout += time.Duration(float64(time.Second) / m.FPS)
	}
	for {
		var frame video.Frame
		if err := m.process.Exchange(nil, &frame, timeout); err != nil {
			return errors.New(addresses.ReplaceAllString(err.Error(), ""))
		}
		if err := m.stream.Put(video.Picture{Stamp: video.StampAt(time.Now()), JPEG: frame.Jpeg}, &m.viewer); err != nil {
			m.viewer.Refuse("", wire.AsAPIError(err))
		}
	}
}

func (m *camera) Receive(*tree.Context, any) error { return nil }

func (m *camera) Stop() {
	if m.process.Close(); m.stream != nil {
		m.stream.Leave(&m.viewer)
	}
}
