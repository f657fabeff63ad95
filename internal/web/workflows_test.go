package web_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/flow/remote"
	"github.com/sluice/sluice/internal/flow/watcher"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func writeWorkbook(t *testing.T, rowCount int) string {
	path := filepath.Join(t.TempDir(), "customers.xlsx")
	file := must(table.Create(path, table.WriteOptions{Columns: []string{"id", "name"}}))
	for i := 1; i <= rowCount; i++ {
		if err := file.Write(fmt.Appendf(nil, `{"id":%d,"name":"Customer %[1]d"}`, i)); err != nil {
			t.Fatal(err)
		}
	}
	if err := file.Commit(); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBrowserUploadsWorkbookAndDownloadsResults(t *testing.T) {
	t.Parallel()
	const rowCount = 100_000
	s := startServer(t)
	tab, downloadDirectory := openTab(t, s.node.SignInLink()), t.TempDir()
	must(chromedp.CallBrowser(tab.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloadDirectory}))

	tab.clickControl("Upload")
	tab.waitForText("Choose a file")
	tab.runActions(chromedp.SetUploadFiles(chromedp.CSS("#file"), []string{writeWorkbook(t, rowCount)}))
	tab.waitForText("Customer 8")
	tab.fillField("queue", "customers")
	tab.clickControl("Throttle and arguments")
	tab.fillField("canary", "10")
	tab.waitUntil(`!document.querySelector("[aria-busy]")`)
	tab.runActions(chromedp.DoubleClick(chromedp.CSS("button.primary")))
	tab.waitForText("0 of 100,000")
	tab.runActions(chromedp.Reload())
	tab.waitForText("agent serves the queue")

	s.startAgent("customers", func(_ context.Context, r *agent.Record) agent.Outcome {
		return agent.Outcome{Result: fmt.Appendf(nil, "%d", 2*gjson.GetBytes(r.JSON(), "id").Int())}
	})
	tab.clickControl("Approve the canary")
	tab.waitForText("100,000 of 100,000")
	tab.clickControl("Download Excel")

	resultsPath := filepath.Join(downloadDirectory, "job-1-results.xlsx")
	for tick := time.Tick(50 * time.Millisecond); tab.ctx.Err() == nil; <-tick {
		if info, err := os.Stat(resultsPath); err == nil && info.Size() > 0 {
			break
		}
	}
	// Without a header, the reader keeps the columns that a report adds.
	r, row := must(table.Open(resultsPath, table.Options{NoHeader: true})), 0
	defer r.Close()
	err := table.ForEachRow(r, func(actual table.Row) error {
		cells := gjson.GetBytes(actual.JSON, "[column_1,column_2,column_3,column_4]").Raw
		if expected := fmt.Sprintf(`[%d,"Customer %[1]d","done",%d]`, row, 2*row); row > 0 && cells != expected {
			return fmt.Errorf("got %s, expected %s", cells, expected)
		}
		row++
		return nil
	}, nil)
	if err != nil || row != 1+rowCount || len(s.listJobs()) != 1 {
		t.Errorf("%d lines from %d jobs: %v", row, len(s.listJobs()), err)
	}
}

func TestBrowserRouteEditsApplyToNewFiles(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.applyExampleDefinitions()
	tab, inbox, outputDirectory := openTab(t, s.node.SignInLink()), t.TempDir(), t.TempDir()
	endedRuns := make(chan *pb.File, 8)
	s.runInBackground(func(ctx context.Context) error {
		return watcher.Watch(ctx, watcher.NewClusterBackend(s.Client), watcher.Config{
			Inbox: inbox, OutputDirectory: outputDirectory, SettleTime: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler), OnRunEnded: func(f *pb.File) { endedRuns <- f },
		})
	})
	s.runInBackground(func(ctx context.Context) error {
		return agent.Run(ctx, s.Client, agent.Config{Queue: remote.Queue}, remote.NewHandler(s.Client))
	})
	waitForRun := func() *pb.File {
		select {
		case f := <-endedRuns:
			return f
		case <-tab.ctx.Done():
			return new(pb.File)
		}
	}
	deliverFile := func(name, expectedRoute string) {
		t.Helper()
		stagedPath := filepath.Join(t.TempDir(), name)
		if err := errors.Join(os.WriteFile(stagedPath, must(os.ReadFile(examplesDirectory+"files/clinic-january.csv")), 0o600), os.Rename(stagedPath, filepath.Join(inbox, name))); err != nil {
			t.Fatal(err)
		}
		if f := waitForRun(); f.Name != name || f.Route != expectedRoute || (f.State == pb.FileState_FILE_STATE_DONE) != (expectedRoute != "") {
			t.Fatalf("expected route %q, got %v", expectedRoute, f)
		}
	}

	tab.clickControl("Routes")
	tab.clickControl("Add a route")
	for field, value := range map[string]string{"name": "north", "pattern": "north%.csv", "flow": "standard", "mapping": "clinic-to-common", "max_rejects": "5"} {
		tab.fillField(field, value)
	}
	tab.clickControl("Save the route")
	tab.waitUntil(`document.querySelector(".form-error").textContent.includes("source_schema")`)
	tab.fillField("source_schema", "clinic") // the other fields keep their values
	tab.clickControl("Save the route")
	tab.waitForText("Route north is saved")
	tab.fillField("file", "NORTH-1.csv")
	tab.waitForText("NORTH-1.tsv")
	deliverFile("north-1.csv", "north")
	if actual, expected := string(must(os.ReadFile(filepath.Join(outputDirectory, "north-1.tsv")))), string(must(os.ReadFile(examplesDirectory+"expected/clinic-january.tsv"))); actual != expected {
		t.Errorf("got\n%s\nexpected\n%s", actual, expected)
	}

	tab.clickControl("Move north up")
	tab.waitUntil(`document.querySelector("tbody tr:nth-child(4)").id == "route-north" && document.activeElement.id == "up-north"`)
	tab.clickControl("Edit north")
	tab.fillField("pattern", "south%.csv")
	tab.clickControl("Save the route")
	tab.waitForText("south%.csv")
	deliverFile("south-1.csv", "north")

	tab.clickControl("Edit north")
	tab.clickControl("Delete")
	tab.waitForText("Deleted route north")
	deliverFile("south-2.csv", "")

	tab.clickControl("Files")
	tab.clickControl("north-1.csv")
	tab.waitForText("north-1.rejects.csv")
	tab.waitUntil(`/^4\s+service_date\s.*02.31.2027/.test(document.querySelector("#rejects tbody").innerText)`)
	tab.clickControl("Files")
	tab.clickControl("south-2.csv")
	tab.clickControl("Retry with the current definitions")
	if f := waitForRun(); f.Name != "south-2.csv" {
		t.Errorf("expected a retry of south-2.csv, got %v", f)
	}

	tab.clickControl("Definitions")
	tab.clickControl("clinic-to-common")
	tab.fillField("yaml", "mappings:\n  clinic-to-common:\n    claim: uper(claim_id)\n")
	tab.clickControl("Save the mapping")
	tab.waitUntil(`(e => e.value.slice(e.selectionStart, e.selectionEnd).trim() == "claim: uper(claim_id)")(document.querySelector("textarea"))`)
	tab.fillField("yaml", "mappings:\n  clinic-to-common:\n\n    claim: a ? b : c\n")
	tab.clickControl("Save the mapping")
	tab.waitUntil(`(e => e.value.slice(e.selectionStart, e.selectionEnd).trim() == "claim: a ? b : c")(document.querySelector("textarea"))`)
}

func TestBrowserControlsJob(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	job := s.submitJob("q", 2000, client.Watermark(450))
	tab := openTab(t, s.node.SignInLink())
	tab.clickControl("#1 ")
	tab.waitUntil(`document.querySelectorAll(".block-map .ready").length == 1 && document.querySelectorAll(".block-map .waiting").length == 3`)
	tab.clickControl("Pause")
	tab.clickControl("Resume")

	// Unsaved input survives a refresh, and saving it preserves a concurrent change to other settings.
	tab.fillField("rate", "30/m")
	tab.fillField("watermark", "")
	must(s.Jobs().UpdateJob(t.Context(), &pb.UpdateJobRequest{Id: job.ID, Settings: &pb.JobSettings{Name: new("renamed"), Priority: client.High}}))
	tab.waitForText("renamed")
	tab.clickControl("Save the throttle")
	tab.waitForText("The throttle is saved")
	if actual := must(job.Status(t.Context())).Settings; actual.Rate.GetCount() != 30 || actual.GetWatermark() != 0 || actual.Priority != client.High {
		t.Errorf("unexpected settings: %v", actual)
	}

	tab.clickControl("Cancel job")
	tab.waitUntil(`document.querySelector("h1 .cancelled") && !document.querySelector("#job-controls")`)
	if actual := must(job.Status(t.Context())).Counts; actual.Cancelled != 2000 {
		t.Errorf("unexpected counts: %v", actual)
	}

	// The search continues beyond the scan limit of one request.
	largeJob := s.submitJob("large", 250_000)
	tab.runActions(chromedp.Navigate(s.origin + "/jobs/" + largeJob.ID + "/records?where=n>249999"))
	tab.waitForText("250000")

	tab.clickControl("Queues")
	tab.waitForText("Unfinished jobs")
	s.node.Close()
	tab.waitForText("This page is out of date")
}
