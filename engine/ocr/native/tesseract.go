//go:build native

// Package native reads text with Tesseract.
package native

/*
// Leptonica's library is liblept before 1.83, and libleptonica from then on.
#cgo pkg-config: lept
// tesseract.pc would also link libarchive and libcurl, which only a static build needs.
#cgo LDFLAGS: -ltesseract
#include <stdlib.h>
#include <leptonica/allheaders.h>
#include <tesseract/capi.h>

static _Atomic int cancelled;
static void setCancelled(int value) { cancelled = value; }
static bool isCancelled(void *unused, int words) { return cancelled; }

static int recognize(TessBaseAPI *api) {
	ETEXT_DESC *monitor = TessMonitorCreate();
	TessMonitorSetCancelFunc(monitor, isCancelled);
	int status = cancelled || TessBaseAPIRecognize(api, monitor);
	TessMonitorDelete(monitor);
	return status;
}
*/
import "C"

import (
	"fmt"
	"strings"
	"unsafe"

	"troupe/codecs/picture"
	"troupe/codecs/wire"
)

// Reader keeps a handle for each set of languages, since making one costs as much as reading a card.
type Reader map[string]*C.TessBaseAPI

// Open loads each set of languages.
func Open(sets []string) (Reader, error) {
	C.setMsgSeverity(C.L_SEVERITY_NONE)
	r := Reader{}
	for _, languages := range sets {
		api, name := C.TessBaseAPICreate(), C.CString(languages)
		failed := C.TessBaseAPIInit2(api, nil, name, C.OEM_LSTM_ONLY) != 0
		C.free(unsafe.Pointer(name))
		loaded := C.TessBaseAPIGetLoadedLanguagesAsVector(api)
		for i := range strings.Count(languages, "+") + 1 { // it goes on without those that it lacks
			failed = failed || unsafe.Slice(loaded, i+1)[i] == nil
		}
		if C.TessDeleteTextArray(loaded); failed {
			return nil, fmt.Errorf("Tesseract lacks one of the languages %s; on Debian, chi_sim is in the package tesseract-ocr-chi-sim", languages) //nolint:staticcheck // a name
		}
		set(api, "preserve_interword_spaces", "1") // or Chinese gets a space after each character
		r[languages] = api
	}
	return r, nil
}

// SetCancelled stops Read at its next word, from any goroutine, until it is unset.
func SetCancelled(cancelled bool) { C.setCancelled(map[bool]C.int{true: 1}[cancelled]) }

// Read returns a picture's text.
func (r Reader) Read(job *picture.Job) (*picture.Reading, error) {
	pix, scale, err := load(job)
	if err != nil {
		return nil, err
	}
	defer C.pixDestroy(&pix)
	api := r[job.Languages[0]]
	defer C.TessBaseAPIClear(api)
	set(api, "tessedit_do_invert", map[bool]string{true: "0", false: "1"}[job.Cheap]) // a second try at light text on dark
	C.TessBaseAPISetPageSegMode(api, C.TessPageSegMode(job.Layout))
	if C.TessBaseAPISetImage2(api, pix); C.recognize(api) != 0 {
		return nil, wire.Errorf(wire.Unavailable, "the reading was stopped")
	}
	reading := &picture.Reading{Text: strings.TrimSpace(take(C.TessBaseAPIGetUTF8Text(api)))}
	words := C.TessBaseAPIGetIterator(api)
	if words == nil {
		return reading, nil
	}
	defer C.TessResultIteratorDelete(words)
	for more := true; more; more = C.TessResultIteratorNext(words, C.RIL_WORD) != 0 {
		word := &picture.Word{Text: strings.TrimSpace(take(C.TessResultIteratorGetUTF8Text(words, C.RIL_WORD)))}
		var box [4]C.int
		if word.Text == "" || C.TessPageIteratorBoundingBox(C.TessResultIteratorGetPageIterator(words), C.RIL_WORD, &box[0], &box[1], &box[2], &box[3]) == 0 {
			continue
		}
		for _, edge := range box {
			word.Box = append(word.Box, int32(float32(edge)/scale+0.5))
		}
		word.Confidence, reading.Words = float32(int(C.TessResultIteratorConfidence(words, C.RIL_WORD)+0.5))/100, append(reading.Words, word)
	}
	return reading, nil
}

func set(api *C.TessBaseAPI, name, value string) {
	cName, cValue := C.CString(name), C.CString(value)
	C.TessBaseAPISetVariable(api, cName, cValue)
	C.free(unsafe.Pointer(cName))
	C.free(unsafe.Pointer(cValue))
}

func take(text *C.char) string {
	defer C.TessDeleteText(text)
	return strings.ToValidUTF8(C.GoString(text), "\ufffd")
}

// load returns the picture upright and in grey, and by how much it is scaled.
func load(job *picture.Job) (pix *C.PIX, scale float32, err error) {
	data, size := (*C.l_uint8)(unsafe.Pointer(unsafe.SliceData(job.Picture))), C.size_t(len(job.Picture))
	damaged := wire.Errorf(wire.BadRequest, "the picture is damaged, or of a kind that cannot be read")
	var format, width, height C.l_int32
	if C.pixReadHeaderMem(data, size, &format, &width, &height, nil, nil, nil) != 0 {
		return nil, 0, damaged
	} else if err := picture.CheckSize(int(width), int(height)); err != nil {
		return nil, 0, err
	}
	if job.Picture[0] == 'I' || job.Picture[0] == 'M' {
		if C.readHeaderMemTiff(data, size, 1, &width, &height, nil, nil, nil, nil, nil) == 0 {
			return nil, 0, wire.Errorf(wire.BadRequest, "the TIFF has several pages; send each by itself")
		}
	}
	pix = C.pixReadMem(data, size)
	step := func(change func(*C.PIX) *C.PIX) {
		if before := pix; before != nil {
			pix = change(before)
			C.pixDestroy(&before)
		}
	}
	step(func(p *C.PIX) *C.PIX { return C.pixRemoveAlpha(p) })
	step(func(p *C.PIX) *C.PIX { return C.pixConvertTo8(p, 0) })
	if turn := job.Orientation; turn >= 2 && turn <= 8 {
		step(func(p *C.PIX) *C.PIX {
			return C.pixRotateOrth(p, [...]C.l_int32{3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}[turn])
		})
		if turn == 2 || turn == 4 || turn == 5 || turn == 7 {
			step(func(p *C.PIX) *C.PIX { return C.pixFlipLR(nil, p) })
		}
	}
	const leastShrunk = 800 // pixels a side, below which text would be lost
	if scale = 1; job.Cheap && pix != nil && max(C.pixGetWidth(pix), C.pixGetHeight(pix)) > leastShrunk {
		scale = max(0.5, leastShrunk/float32(max(C.pixGetWidth(pix), C.pixGetHeight(pix))))
		step(func(p *C.PIX) *C.PIX { return C.pixScaleGeneral(p, C.l_float32(scale), C.l_float32(scale), 0, 0) })
	}
	if pix == nil {
		return nil, 0, damaged
	}
	return pix, scale, nil
}
