package camera

import (
	"strings"
	"testing"
)

func TestPasswordsAsPeopleTypeThem(t *testing.T) {
	const want = "rtsp://admin:p%40%3A%2F%23%25s@cam:554/live?channel=1"
	for _, typed := range [][3]string{{want}, {"RTSP://admin:p@:/#%s@cam:554/live?channel=1"}, {"rtsp://cam:554/live?channel=1", "admin", "p@:/#%s"}, {"rtsp://admin@cam:554/live?channel=1", "", "p@:/#%s"}} {
		if got, err := Address(typed[0], typed[1], typed[2]); got != want {
			t.Errorf("%q: %s, %v", typed, got, err)
		}
	}
	for _, typed := range []string{"rtsp://10.0.0.7:554/user=admin&password=p@ss&channel=1", "http://a:b@cam/video?user=me@example.com"} {
		if got, err := Address(typed, "", ""); got != typed {
			t.Errorf("%s: %s, %v", typed, got, err)
		}
	}
	if _, err := Address("rtsp://admin:hunter2@cam:port", "", ""); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}
