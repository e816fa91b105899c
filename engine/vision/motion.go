package vision

import "troupe/codecs/video"

const (
	// A picture has changed if so many of its thumbnail's pixels differ by so many grey levels.
	changedPixels, changedLevels = 3, 12
	// A result is reused for at most this many frames, since a change can be too slight for the gate.
	mostReuses = 25
	// Once this many looks in a row have seen a change, only some frames are looked at.
	steadyAfter, steadyLookEvery = 16, 4
	thumbnailScale               = 8
)

// differs does not ask which is greater, which in a sensor's noise no processor can predict.
func differs(a, b byte) bool { d := int(a) - int(b); return d*d >= changedLevels*changedLevels }

func sameSize(a, b *video.Thumbnail) bool {
	return a != nil && b != nil && a.Width == b.Width && len(a.Pixels) == len(b.Pixels)
}

func changed(a, b *video.Thumbnail) bool {
	if !sameSize(a, b) {
		return true
	}
	count := 0
	for i, pixel := range a.Pixels {
		if differs(pixel, b.Pixels[i]) {
			if count++; count == min(changedPixels, len(a.Pixels)) {
				return true
			}
		}
	}
	return false
}

// Gate spares a detector the frames of one stream that look like the last that it analysed.
type Gate struct {
	analysed, seen  *video.Thumbnail
	result          *video.Result
	reuses, changes int
}

// ShouldCheckMotion is false for most frames of a video that never stands still, where looking only costs.
func (g *Gate) ShouldCheckMotion() bool {
	if g.changes < steadyAfter || g.changes%steadyLookEvery == 0 {
		return true
	}
	g.changes++
	return false
}

// Reuse returns the earlier result that holds for a frame, or nil if it must be analysed.
func (g *Gate) Reuse(look *video.Result) *video.Result {
	if g.changes++; !changed(g.seen, look.Thumbnail) {
		g.changes = 0
	}
	g.seen = look.Thumbnail
	if g.reuses++; g.reuses > mostReuses || changed(g.analysed, look.Thumbnail) || g.result.Width != look.Width || g.result.Height != look.Height {
		return nil
	}
	return g.result
}

// RecordResult notes an analysed frame. Its thumbnail is nil if it was not looked at.
func (g *Gate) RecordResult(thumbnail *video.Thumbnail, result *video.Result) {
	g.analysed, g.result, g.reuses = thumbnail, result, 0
}

// Moved returns a box around each patch that differs between two looks at a stream. Its confidence is the share of it that differs.
func Moved(before, after *video.Result, threshold float32) *video.Result {
	result := &video.Result{Width: after.Width, Height: after.Height}
	a, b := before.GetThumbnail(), after.Thumbnail
	if !sameSize(a, b) {
		return result
	}
	const reach = 2 // a moving thing of one colour shows only at its edges
	width, height, taken := int(b.Width), len(b.Pixels)/int(b.Width), make([]bool, len(b.Pixels))
	var patch []int
	take := func(i int) {
		if !taken[i] && differs(a.Pixels[i], b.Pixels[i]) {
			taken[i], patch = true, append(patch, i)
		}
	}
	for first := range taken {
		patch = patch[:0]
		take(first)
		left, top, right, bottom := width, height, 0, 0
		for i := 0; i < len(patch); i++ {
			x, y := patch[i]%width, patch[i]/width
			left, top, right, bottom = min(left, x), min(top, y), max(right, x+1), max(bottom, y+1)
			for row := max(y-reach, 0); row <= min(y+reach, height-1); row++ {
				for column := max(x-reach, 0); column <= min(x+reach, width-1); column++ {
					take(row*width + column)
				}
			}
		}
		if share := float32(len(patch)) / float32((right-left)*(bottom-top)); len(patch) >= changedPixels && share >= threshold {
			result.Detections = append(result.Detections, &video.Detection{
				ObjectType: Motion, Confidence: share, X1: float32(left), Y1: float32(top), X2: float32(right), Y2: float32(bottom),
			})
		}
	}
	result.Detections = Suppress(result.Detections, objectOverlap)
	Fit(result, thumbnailScale, thumbnailScale)
	return result
}
