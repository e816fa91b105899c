package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	"troupe/actors/worker"
	"troupe/codecs/stored"
	"troupe/config"
	"troupe/docs"
	"troupe/node"
)

type checkCommand struct {
	File string `arg:"" predictor:"file"`
}

func (c *checkCommand) Run() error {
	parsed, err := config.Load(c.File, config.Extensions{})
	if err != nil {
		return err
	}
	fmt.Printf("%s is valid.\n", c.File)
	for _, flow := range parsed.Flows() {
		fmt.Println(" ", flow)
	}
	return nil
}

type devicesCommand struct {
	Import importCommand `cmd:"" help:"Add or change the devices in a file: CSV, JSON or JSON Lines."`
}

type importCommand struct {
	File     string `arg:"" optional:"" predictor:"file" help:"The list (default: standard input)."`
	Protocol string `help:"The protocol of rows that name none."`
	remote
}

func (c *importCommand) Run() error {
	input, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer input.Close()
	list, err := io.ReadAll(input)
	var answer struct{ Imported int }
	if err == nil {
		err = c.client().Call(context.Background(), http.MethodPost, "/admin/devices?protocol="+url.QueryEscape(c.Protocol), list, &answer)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", input.Name(), err)
	}
	fmt.Printf("Imported %d devices.\n", answer.Imported)
	return nil
}

type backupCommand struct {
	File string `arg:"" predictor:"file" help:"The archive to write, such as troupe.tar.gz."`
	remote
}

// Run replaces the file only once the backup is whole.
func (c *backupCommand) Run() error {
	backup, err := c.client().Do(untilSignal(), http.MethodPost, "/admin/backup", nil)
	if err != nil {
		return err
	}
	defer backup.Close()
	file, err := os.CreateTemp(filepath.Dir(c.File), ".backup-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	size, err := io.Copy(file, backup)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("the backup failed: %w", err)
	} else if err := os.Rename(file.Name(), c.File); err != nil {
		return err
	}
	fmt.Printf("Saved %d bytes to %s.\n", size, c.File)
	return nil
}

type restoreCommand struct {
	File string `arg:"" predictor:"file"`
	Data string `required:"" placeholder:"DIR" predictor:"file" help:"The new data directory."`
}

func (c *restoreCommand) Run() error {
	backup, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer backup.Close()
	if err := node.Restore(node.Options{Data: c.Data}, backup); err != nil {
		return err
	}
	fmt.Printf("Restored. Run the node with --data %s.\n", c.Data)
	return nil
}

type migrateCommand struct {
	Config string `required:"" placeholder:"FILE" predictor:"file" help:"The node's configuration, which tells inputs from results."`
	logFlags
}

func (c *migrateCommand) Run() error {
	parsed, err := config.Load(c.Config, config.Extensions{})
	if err != nil {
		return err
	}
	options, err := c.options()
	if err == nil {
		err = node.Migrate(untilSignal(), parsed, options, func(topic string, records int) { fmt.Printf("%s: %d records\n", topic, records) })
	}
	if err == nil {
		fmt.Println("Copied. Run the node with --kafka, and it computes its results again from these inputs.")
	}
	return err
}

type schemaCommand struct{}

func (schemaCommand) Run() error {
	_, err := os.Stdout.Write(docs.ConfigSchema)
	return err
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Printf("troupe %s, %s, %s/%s, stored format %d\n", node.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH, stored.Version)
	for _, program := range []string{"vision", "ocr"} {
		if _, missing := worker.Find(program); missing != nil {
			fmt.Println(missing)
		}
	}
	return err
}
