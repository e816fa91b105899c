package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"troupe/internal/testutil"
)

func browser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(testTimeout),
		chromedp.WindowSize(1440, 1000), chromedp.Flag("use-fake-device-for-media-stream", true), chromedp.Flag("use-fake-ui-for-media-stream", true))
	if path := os.Getenv("CHROME"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	return ctx
}

func TestTheConsoleShowsEventsFromKafkaAsText(t *testing.T) {
	t.Parallel()
	n := &node{Node: testutil.NewNode(t.TempDir(), binary, "demo", "--data", "data", "--kafka", kafka(t), "--rate", "0", "--machines", "0"), t: t}
	n.run()
	must(t, contains(n.Output(), "Open http://"+n.Address))
	a := app{t, browser(t)}
	must(t, chromedp.Do(a.page, chromedp.Navigate("http://"+n.Address+"/#page=pipelines")))
	for sent := 1; sent <= 3; sent++ {
		kcat(t, event(time.Now(), `"region":"<b>north</b>","price":9.5,"qty":2`)+"\n", "-t", "orders")
		a.showsIn("Live view", fmt.Sprintf("<b>north</b> %d %d ", sent, 19*sent))
	}
	output, _ := n.cli("tree")
	must(t, contains(output, "(connection,", "(channel,", "(shard,", "(bucket,"))
}
