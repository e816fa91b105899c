package stored

import (
	"bytes"
	"encoding/base64"
	"strings"

	"google.golang.org/protobuf/proto"
)

// scopeSeparator stands between a sender's name and its KeyScope.
const scopeSeparator = "\x1f"

// JoinSender returns a record's sender: a name, followed by the keys to which its token is limited unless scope is nil.
func JoinSender(name string, scope *KeyScope) string {
	name = strings.ReplaceAll(name, scopeSeparator, " ")
	if scope == nil {
		return name
	}
	return name + scopeSeparator + base64.RawStdEncoding.EncodeToString(Append(nil, scope))
}

// SenderName returns the name in what JoinSender returned.
func SenderName(sender []byte) string {
	name, _, _ := bytes.Cut(sender, []byte(scopeSeparator))
	return string(name)
}

// SenderScope returns the scope in what JoinSender returned, or nil. One that is damaged allows no key.
func SenderScope(sender []byte) *KeyScope {
	_, encoded, found := bytes.Cut(sender, []byte(scopeSeparator))
	if !found {
		return nil
	}
	scope := &KeyScope{}
	data, err := base64.RawStdEncoding.AppendDecode(nil, encoded)
	if err != nil || proto.Unmarshal(data, scope) != nil {
		return &KeyScope{}
	}
	return scope
}
