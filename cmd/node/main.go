// Command node is the Troupe command line. It is built as `troupe`.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/posener/complete"
	"github.com/willabides/kongplete"

	"github.com/alecthomas/kong"

	"troupe/client"
	"troupe/node"
)

type commands struct {
	Run        runCommand                   `cmd:"" help:"Run a node."`
	Demo       demoCommand                  `cmd:"" help:"Run a node with made-up orders, machines, video and OCR."`
	Check      checkCommand                 `cmd:"" help:"Check a configuration file."`
	Replay     replayCommand                `cmd:"" help:"Run one pipeline or alarm over a file, and print its results."`
	Send       sendCommand                  `cmd:"" help:"Send JSON Lines, a JSON array or CSV to a topic."`
	Tail       tailCommand                  `cmd:"" help:"Follow a topic or a live view."`
	Tree       treeCommand                  `cmd:"" help:"Print the actor tree."`
	Verify     verifyCommand                `cmd:"" help:"Compute a pipeline's retained windows again, and compare them with what was written."`
	Explain    explainCommand               `cmd:"" help:"List the buckets and source records behind one number."`
	Devices    devicesCommand               `cmd:"" help:"Look after the registry of devices."`
	Reload     reloadCommand                `cmd:"" help:"Have a node read its configuration again. A changed pipeline reaches the whole cluster."`
	Status     statusCommand                `cmd:"" help:"List the pipelines, with their lag and the progress of their rebuilds."`
	Cancel     cancelCommand                `cmd:"" help:"End a pipeline's rebuild, and keep the version that is serving."`
	Token      tokenCommand                 `cmd:"" help:"Make a client token, signed with TROUPE_SECRET."`
	Models     modelsCommand                `cmd:"" help:"Look after the detectors' weights."`
	Reset      resetCommand                 `cmd:"" help:"Compute a pipeline again from its retained input, and replace its state, results and rejects."`
	Backup     backupCommand                `cmd:"" help:"Save a running node's embedded log to a file."`
	Restore    restoreCommand               `cmd:"" help:"Make a data directory from a backup."`
	Migrate    migrateCommand               `cmd:"" help:"Copy a stopped node's embedded log to Kafka."`
	Schema     schemaCommand                `cmd:"" help:"Print the JSON Schema of the configuration."`
	Completion kongplete.InstallCompletions `cmd:"" help:"Print what sets up completion in your shell (bash, zsh or fish)."`
	Version    versionCommand               `cmd:"" help:"Print the version."`
}

var defaults = kong.Vars{
	"listen": node.DefaultListen, "heartbeat": node.DefaultHeartbeat.String(), "connect_rate": fmt.Sprint(node.DefaultConnectRate),
	"state_memory": fmt.Sprint(node.DefaultStateMemory>>20, "MiB"),
}

// remote is the flags of the commands that talk to a running node.
type remote struct {
	URL   string `default:"http://${listen}" help:"The node's address."`
	Token string `help:"A client token (default: with TROUPE_SECRET, one for everything)."`
}

func (r remote) client() *client.Client {
	c := client.New(r.URL)
	if c.Token = func(context.Context) (string, error) { return r.Token, nil }; r.Token == "" {
		c.Token = ownToken(os.Getenv("TROUPE_SECRET"), os.Getenv("TROUPE_TOKEN_ISSUER"), os.Getenv("TROUPE_TOKEN_AUDIENCE"))
	}
	return c
}

func main() { os.Exit(run()) }

func run() int {
	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	}
	parser := kong.Must(&commands{}, kong.Name("troupe"), kong.DefaultEnvars("TROUPE"), defaults,
		kong.Description("Troupe turns streams of events into live window aggregates."), kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	kongplete.Complete(parser, kongplete.WithPredictor("file", complete.PredictFiles("*")))
	command, err := parser.Parse(os.Args[1:])
	parser.FatalIfErrorf(err)
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "troupe:", err)
		return 1
	}
	return 0
}

// untilSignal ends at the first SIGINT or SIGTERM. A second one ends the process.
func untilSignal() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
