// Package saved writes a test's text again as editors and spreadsheets do.
package saved

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// Ways returns, by name, the files that must be read just as the text is.
func Ways(text string) map[string][]byte {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(crlf)) // any UTF-8 encodes
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	return map[string][]byte{
		"plain": []byte(text), "byte-order mark": []byte("\ufeff" + text), "CRLF": []byte(crlf), "UTF-16LE": little, "UTF-16BE": big,
		"empty rows": []byte("\n" + strings.ReplaceAll(text, "\n", "\n\n")), "no last newline": []byte(strings.TrimSuffix(text, "\n")),
	}
}
