package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

var rewriteFormats = flag.Bool("rewrite-formats", false, "Write the stored state in testdata anew. Once a format is released, its files must stay as they are.")

func TestOpensFormat1Folder(t *testing.T) {
	t.Parallel()
	file, err := filepath.Abs(format1 + "log.tar.gz")
	must(t, err)
	if *rewriteFormats {
		p := newDeployment(t)
		p.run()
		p.fill()
		p.succeeds("backup " + file)
	}
	p := newDeployment(t)
	p.succeeds("restore " + file + " --data data")
	p.run()
	p.goOn()
}

func TestOpensFormat1Kafka(t *testing.T) {
	t.Parallel()
	const file = format1 + "kafka.json"
	if *rewriteFormats {
		address := ownBroker(t)
		p := newDeployment(t, "--kafka", address)
		p.run()
		p.fill()
		p.Stop(syscall.SIGTERM)
		text, err := json.Marshal(dumpKafka(t, address))
		must(t, err)
		must(t, os.WriteFile(file, text, 0o644))
	}
	text, err := os.ReadFile(file)
	must(t, err)
	var dump kafkaDump
	must(t, json.Unmarshal(text, &dump))
	address := ownBroker(t)
	dump.load(t, address)
	p := newDeployment(t, "--kafka", address)
	p.run()
	p.goOn()
}
