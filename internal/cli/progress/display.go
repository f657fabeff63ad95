// Package progress displays the progress of long-running commands on stderr:
// as a bar on a terminal, and as periodic lines elsewhere.
package progress

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	barRefreshInterval = 200 * time.Millisecond // also the delay before the first frame
	barWidth           = 24
	minLineInterval    = 5 * time.Second
)

// A Display renders one operation's progress at a time.
type Display struct {
	stderr io.Writer

	mu       sync.Mutex
	renderer *mpb.Progress // nil unless a bar is visible
}

// NewDisplay returns a Display that writes to stderr.
func NewDisplay(stderr io.Writer) *Display { return &Display{stderr: stderr} }

// Start polls getSnapshot from another goroutine and renders it, until stop is called. stop erases the bar.
func (d *Display) Start(getSnapshot func() Snapshot) (stop func()) {
	render := d.renderLines
	if terminal.IsTerminal(d.stderr) && os.Getenv("TERM") != "dumb" {
		render = d.renderBar
	}
	ctx, cancel := context.WithCancel(context.Background())
	var renderGroup sync.WaitGroup
	renderGroup.Go(func() { render(ctx, getSnapshot) })
	return func() {
		cancel()
		renderGroup.Wait()
	}
}

// renderLines increases its interval with the elapsed time, which bounds the log of a long job.
func (d *Display) renderLines(ctx context.Context, getSnapshot func() Snapshot) {
	startTime, previousText := time.Now(), ""
	for backoff.Sleep(ctx, minLineInterval+time.Since(startTime)/20) {
		if text := getSnapshot().Text; text != previousText && text != "" {
			fmt.Fprintln(d.stderr, terminal.EscapeControls(text))
			previousText = text
		}
	}
}

func (d *Display) renderBar(ctx context.Context, getSnapshot func() Snapshot) {
	if !backoff.Sleep(ctx, barRefreshInterval) {
		return
	}
	var snapshot Snapshot // mpb calls the decorator before the filler in each frame
	decorator := decor.Any(func(decor.Statistics) string {
		snapshot = getSnapshot()
		return terminal.FormatLine(snapshot.Text, 0)
	})
	style := mpb.BarStyle().Build()
	filler := mpb.BarFillerFunc(func(w io.Writer, statistics decor.Statistics) error {
		if snapshot.Total == 0 {
			return nil
		}
		statistics.Current, statistics.Total = snapshot.Completed, snapshot.Total
		return style.Fill(w, statistics)
	})

	d.mu.Lock()
	d.renderer = mpb.New(mpb.WithOutput(d.stderr), mpb.WithRefreshRate(barRefreshInterval))
	bar := d.renderer.New(0, mpb.NopStyle(), mpb.BarWidth(barWidth), mpb.AppendDecorators(decorator),
		mpb.BarFillerMiddleware(func(mpb.BarFiller) mpb.BarFiller { return filler }))
	d.mu.Unlock()

	<-ctx.Done()
	d.mu.Lock()
	defer d.mu.Unlock()
	bar.Abort(true)
	d.renderer.Wait()
	d.renderer = nil
}
