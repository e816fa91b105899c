package testutil

import (
	"os"
	"path/filepath"
	"regexp"
)

// Block is fenced code in a page of the docs.
type Block struct {
	// Before is the prose since the last block.
	Before, Language, Text string
}

var fenced = regexp.MustCompile("(?ms)(.*?)^```(\\w*)\n(.*?)^```$")

// Blocks returns those of a page, whose path starts from the checkout's directory.
func Blocks(page string) (blocks []Block, err error) {
	text, err := os.ReadFile(filepath.Join(Root(), page))
	for _, parts := range fenced.FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, Block{parts[1], parts[2], parts[3]})
	}
	return blocks, err
}
