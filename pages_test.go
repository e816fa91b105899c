package troupe_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"troupe"
	"troupe/internal/testutil"
)

func TestTheConfigurationsInTheDocsAreValid(t *testing.T) {
	dir := t.TempDir()
	orders, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{
		{Name: new("orders.proto"), Package: new("shop"), MessageType: []*descriptorpb.DescriptorProto{{Name: new("Order")}}},
	}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "orders.desc"), orders, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "sites.geojson"), []byte(`{"type":"Polygon","coordinates":[[[0,0],[1,0],[1,1]]]}`), 0o600))
	pages, err := filepath.Glob("docs/*.md")
	must(t, err)
	ours := regexp.MustCompile(`(?m)^(topics|sources|pipelines|sinks|alarms|devices|video|ocr):`) // as against another program's
	checked := 0
	for _, page := range append(pages, "README.md") {
		blocks, err := testutil.Blocks(page)
		must(t, err)
		var extensions []troupe.Extension
		if page == "docs/go.md" {
			extensions = []troupe.Extension{longest, carts, lamp, lines}
		}
		for _, block := range blocks {
			if block.Language != "yaml" || !ours.MatchString(block.Text) {
				continue
			}
			for _, variable := range regexp.MustCompile(`\$\{(\w+)}`).FindAllStringSubmatch(block.Text, -1) {
				t.Setenv(variable[1], "secret")
			}
			if _, err := troupe.ParseConfig(filepath.Join(dir, "block"), []byte(block.Text), extensions...); err != nil {
				t.Errorf("%s: %v\n%s", page, err, block.Text)
			}
			checked++
		}
	}
	if checked == 0 {
		t.Fatal("no configuration was found")
	}
}
