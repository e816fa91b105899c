package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"troupe/internal/models"
)

type modelsCommand struct {
	Pull pullCommand `cmd:"" help:"Get the detectors' weights from their makers, and check their hashes."`
}

type modelsFlag struct {
	Models string `placeholder:"DIR" predictor:"file" help:"The directory of detectors' weights (default: troupe/models in the user's cache)."`
}

func (f modelsFlag) dir() string { return cmp.Or(f.Models, models.DefaultDir()) }

type pullCommand struct {
	modelsFlag
	Mirror string `placeholder:"URL" help:"Use this in place of https://raw.githubusercontent.com."`
}

func (c *pullCommand) Run() error {
	ctx, cancel := context.WithTimeout(untilSignal(), 5*time.Minute)
	defer cancel()
	for _, file := range models.All {
		if _, err := file.In(c.dir()); err != nil {
			if err := file.Pull(ctx, cmp.Or(c.Mirror, models.Origin), c.dir()); err != nil {
				return err
			}
		}
		fmt.Printf("%s (%s) is in %s\n", file.Name(), file.Licence, c.dir())
	}
	return nil
}
