package video

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestPicturesAsClientsWriteThem(t *testing.T) {
	for text, stamp := range map[string]string{
		`{"streamId":"s","timestamp":5,"frameBase64":"/9j/2Q=="}`:            "5",
		`{"timestamp":1798761600.125,"frameBase64":"\/9j\/\n2Q==\n"}`:        "1798761600.125",
		`{"timestamp":"noon","frameBase64":"data:image/jpeg;base64,/9j/2Q"}`: `"noon"`,
		`{"frameBase64":"/9j/2Q=="}`:                                         "7",
	} {
		if p, err := ParsePicture([]byte(text), time.UnixMilli(7)); err != nil || p.Stamp != stamp || string(p.JPEG) != "\xff\xd8\xff\xd9" {
			t.Errorf("%s: %+v, %v", text, p, err)
		}
	}
}

func TestExternalAnswers(t *testing.T) {
	for rest, want := range map[string]string{
		`"detections":[{"objectType":"face","confidence":null,"boundingBox":[1,2.4,3,4]}]`: `"confidence":1,"boundingBox":[1,2,3,4]`,
		`"detections":[{"boundingBox":[1]}]`:                                               "a boundingBox is",
		`"detections":[],"error":"out of memory"`:                                          "says: out of memory",
	} {
		stream, stamp, r, err := ParseAnswer([]byte(`{"streamId":"s","timestamp":5.0,` + rest + "}"))
		if got := string(r.JSON(stream, stamp, "d", false)) + r.Message; err != nil || stamp != "5" || !strings.Contains(got, want) {
			t.Errorf("%s: %s, %v", rest, got, err)
		}
	}
}

func FuzzWhateverIsReadIsWrittenAsJSON(f *testing.F) {
	f.Add([]byte(`{"streamId":"s","timestamp":5,"frameBase64":"/9j/","detections":[{"objectType":"a","confidence":0.5,"boundingBox":[1,2,3,4]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, _ := ParsePicture(data, time.Unix(0, 0))
		out := p.JSON("s")
		if stream, _, r, err := ParseAnswer(data); err == nil {
			out = r.JSON(stream, p.Stamp, "d", true)
		}
		if !json.Valid(out) {
			t.Fatalf("%s", out)
		}
	})
}
