package wire

import (
	"encoding/json"
	"testing"

	"troupe/codecs/stored"
)

func FuzzAnyRequestGetsAValidAnswer(f *testing.F) {
	for _, seed := range []string{`{"v":1,"type":"publish","id":"a\"","topic":"t","payload":[{}]}`, `{"v":2,"id":7}`, `{"channel":"\u0000","keys":[1],"seq":1e99`} {
		f.Add([]byte(seed))
	}
	f.Add(stored.Append(nil, &Frame{Type: "subscribe", Id: "1", Keys: [][]byte{[]byte(" 1")}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range []func([]byte) (Request, error){ParseRequest, ParseProtoRequest} {
			request, err := parse(data)
			answer := &Message{Type: "records", ID: request.ID, Channel: request.Channel, Records: [][]byte{AppendRecord(nil, data)}}
			if err != nil {
				answer = Error(request, err)
			}
			if text := answer.AppendJSON(nil); !json.Valid(text) || len(answer.Bytes(Proto)) == 0 {
				t.Fatalf("%s", text)
			}
		}
	})
}
