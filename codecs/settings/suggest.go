package settings

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest ends a message about an unknown name with the nearest known one, or with all of them.
func Suggest(unknown string, known []string) string {
	unknown = strings.ToLower(unknown[:min(len(unknown), 100)])
	best, least := "", max(2, len(unknown)/3)+1
	for _, name := range known {
		if distance := levenshtein.ComputeDistance(unknown, strings.ToLower(name)); distance < least {
			best, least = name, distance
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(known) == 0:
		return "there are none"
	}
	return "choose from " + strings.Join(known, ", ")
}
