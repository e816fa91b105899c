package troupe_test

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"log"
	"strings"
	"time"

	"troupe"
	"troupe/codecs/tracker"
	"troupe/troupetest"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// longest is the longest text, or of several as long, the first in order.
var longest = troupe.Aggregate[string]{
	Name:   "longest",
	Add:    func(state string, v troupe.Value) string { return longer(state, v.Text()) },
	Merge:  longer,
	Result: troupe.Text,
}

func longer(a, b string) string {
	if len(a) > len(b) || (len(a) == len(b) && a < b) {
		return a
	}
	return b
}

func ExampleAggregate() {
	fmt.Println(troupetest.Aggregate(longest, troupe.Text("fig"), troupe.Text("plum"), troupe.Text("pear")))

	config, err := troupe.ParseConfig("fruit.yaml", []byte(`
pipelines:
  fruit: {from: orders, time: ts, window: {size: 1m}, aggregate: {name: longest(item)}}
`), longest)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(troupetest.Replay(config, "fruit", "ts,item\n2027-01-02 12:00:05,fig\n2027-01-02 12:00:40,quince\n"))
	// Output:
	// "pear" <nil>
	// [{"window_start":"2027-01-02T12:00:00Z","window_end":"2027-01-02T12:01:00Z","revision":0,"name":"quince"}] <nil>
}

type cart struct{ Items []string }

type click struct {
	User string `json:"user"`
	Item string `json:"item,omitempty"`
	Paid bool   `json:"paid,omitempty"`
}

// carts tells of each cart that is left alone for half an hour.
var carts = troupe.Actor[cart, click]{
	Name: "carts", From: "clicks", To: "abandoned", Key: []string{"user"},
	OnEvent: func(turn *troupe.Turn[cart], c click) error {
		switch {
		case c.Paid:
			turn.Forget()
		case c.Item == "":
			return errors.New("it has no item")
		default:
			turn.State.Items = append(turn.State.Items, c.Item)
			turn.SetTimer(turn.Now.Add(30 * time.Minute))
		}
		return nil
	},
	OnTimer: func(turn *troupe.Turn[cart]) {
		turn.Emit(map[string]any{"user": turn.Key, "items": turn.State.Items, "at": turn.Now})
		turn.Forget()
	},
}

func ExampleActor() {
	shop, err := troupetest.NewActor(carts, noon)
	if err != nil {
		log.Fatal(err)
	}
	shop.Send(click{User: "u1", Item: "fig"}, click{User: "u2", Item: "plum"})
	shop.Advance(20 * time.Minute)
	shop.Send(click{User: "u1", Item: "pear"}, click{User: "u2", Paid: true})
	if err := shop.Restart(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(shop.State("u1"), shop.State("u2"))
	shop.Advance(time.Hour)
	fmt.Println(shop.Output())
	// Output:
	// &{[fig pear]} <nil>
	// [{"at":"2027-01-02T12:50:00Z","items":["fig","pear"],"user":"u1"}]
}

// lamp puts one box around all that is bright.
var lamp = troupe.Detector{Kind: "lamp", Detect: func(frame image.Image) ([]troupe.Detection, error) {
	var box image.Rectangle
	for y := range frame.Bounds().Dy() {
		for x := range frame.Bounds().Dx() {
			if color.GrayModel.Convert(frame.At(x, y)).(color.Gray).Y > 200 {
				box = box.Union(image.Rect(x, y, x+1, y+1))
			}
		}
	}
	if box.Empty() {
		return nil, nil
	}
	return []troupe.Detection{{Type: "lamp", Confidence: 1, Box: box}}, nil
}}

func night(lit image.Rectangle) image.Image {
	picture := image.NewGray(image.Rect(0, 0, 64, 48))
	draw.Draw(picture, lit, image.White, image.Point{}, draw.Src)
	return picture
}

func ExampleDetector() {
	fmt.Println(troupetest.Detect(lamp, night(image.Rect(16, 8, 40, 24))))
	// Output: [{lamp 1 (16,8)-(40,24)}] <nil>
}

// lines is a protocol of lines: "HELLO id code", then "AT lat lon", and "SAY text" to answer a command.
var lines = troupe.Protocol{Name: "lines", New: func(link tracker.Link) tracker.Codec { return &lineCodec{link: link} }}

type lineCodec struct {
	link     tracker.Link
	rest     []byte
	loggedIn bool
}

func (c *lineCodec) Read(data []byte) error {
	for c.rest = append(c.rest, data...); ; {
		line, rest, whole := bytes.Cut(c.rest, []byte{'\n'})
		if len(line) > 200 {
			return errors.New("the line is too long")
		} else if !whole {
			return nil
		}
		if c.rest = rest; !c.take(string(line)) {
			return errors.New("the device has not logged in")
		}
	}
}

func (c *lineCodec) take(line string) (ok bool) {
	var id, code string
	var lat, lon float64
	if _, err := fmt.Sscanf(line, "HELLO %s %s", &id, &code); err == nil {
		c.loggedIn = c.link.Login(id, []byte(code))
	} else if !c.loggedIn {
		return false
	} else if _, err := fmt.Sscanf(line, "AT %f %f", &lat, &lon); err == nil {
		r := c.link.NewReport()
		r.Time, r.Positioned, r.Valid, r.Lat, r.Lon = r.Arrival, true, true, int64(lat*tracker.Degree), int64(lon*tracker.Degree)
		c.link.Add(r)
		c.link.Acknowledge([]byte("OK\n"))
	} else if text, isAnswer := strings.CutPrefix(line, "SAY "); isAnswer {
		c.link.Answer(tracker.Answer{Result: "ok", Text: text})
	} else {
		c.link.Drop("malformed")
	}
	return c.loggedIn
}

func (c *lineCodec) Command(command tracker.Command) error {
	c.link.Reply([]byte(command.Text + "\n"))
	return nil
}

func ExampleProtocol() {
	device := troupetest.NewDevice(lines, noon, map[string]string{"crane-1": "1234"})
	received, err := device.Send([]byte("HELLO crane-1 1234\nAT 54.5 25.25\nnonsense\n"))
	fmt.Printf("%q %v %v\n%.96s\n", received, err, device.Dropped, device.Reports[0])
	// Output:
	// "OK\n" <nil> [malformed]
	// {"device":"crane-1","protocol":"lines","time":"2027-01-02T12:00:00Z","lat":54.5,"lon":25.25,"alt
}
