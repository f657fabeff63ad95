package web_test

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// writeTwoSheetWorkbook writes a workbook whose sheets, North and South, each have one row that names them.
func writeTwoSheetWorkbook(t *testing.T) string {
	const namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	parts := map[string]string{"_rels/.rels": `<Relationships><Relationship Id="r" Type="` + namespace + `/officeDocument" Target="xl/workbook.xml"/></Relationships>`}
	var sheets, relationships string
	for _, name := range []string{"North", "South"} {
		sheets += fmt.Sprintf(`<sheet name="%s" r:id="%[1]s"/>`, name)
		relationships += fmt.Sprintf(`<Relationship Id="%s" Type="%s/worksheet" Target="%[1]s.xml"/>`, name, namespace)
		parts["xl/"+name+".xml"] = `<worksheet><sheetData><row r="1"><c r="A1" t="str"><v>area</v></c></row><row r="2"><c r="A2" t="str"><v>in the ` + name + `</v></c></row></sheetData></worksheet>`
	}
	parts["xl/workbook.xml"] = `<workbook xmlns:r="` + namespace + `"><sheets>` + sheets + `</sheets></workbook>`
	parts["xl/_rels/workbook.xml.rels"] = "<Relationships>" + relationships + "</Relationships>"
	var workbook strings.Builder
	archive := zip.NewWriter(&workbook)
	for name, content := range parts {
		must(must(archive.Create(name)).Write([]byte(content)))
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return writeFile(t, "areas.xlsx", workbook.String())
}

func TestBrowserDragAndDrop(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	tab := openTab(t, s.createSignInLink("partner", pb.Role_ROLE_SUBMIT, "areas"))
	tab.clickControl("Upload")
	tab.waitForText("drop it here")
	csvPath, workbook := writeFile(t, "a.csv", "name\nJos\xe9\n"), writeTwoSheetWorkbook(t)

	tab.dropFiles(csvPath, workbook)
	tab.waitForText("one file at a time")
	tab.dropFiles(filepath.Dir(csvPath))
	tab.waitForText("it is a directory")
	tab.dropFiles(csvPath)
	tab.waitForText("not valid UTF-8")
	tab.waitForText("Such as windows-1252") // the encoding field is now visible
	tab.fillField("encoding", "windows-1252")
	tab.waitForText("José")

	if err := errors.Join(os.WriteFile(csvPath, []byte("name\nAna\n"), 0o600), os.Chtimes(csvPath, time.Time{}, time.Unix(1e9, 0))); err != nil {
		t.Fatal(err)
	}
	tab.waitUntil(`document.querySelector("[name=queue]").value = "areas"`) // with no event, and so no preview
	tab.clickControl("Submit the job")
	tab.waitForText("has changed since it was chosen")

	// A rejected preview preserves the selected sheet.
	tab.fillField("encoding", "")
	tab.dropFiles(workbook)
	tab.waitForText("in the North")
	tab.fillField("sheet", "South")
	tab.waitForText("in the South")
	tab.fillField("queue", "other")
	tab.waitUntil(`document.querySelector("#preview .error")`)
	tab.fillField("queue", "areas")
	tab.waitForText("in the South")
	tab.focusAndType("queue", kb.Enter)
	tab.clickControl("Browse")
	tab.waitForText("in the South")
}

func TestBrowserKeyboardNavigation(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.applyExampleDefinitions()
	tab := openTab(t, s.node.SignInLink())
	tab.focusAndType("Upload", kb.Enter)
	tab.waitForText("drop it here")
	tab.runActions(chromedp.SetUploadFiles(chromedp.CSS("#file"), []string{writeFile(t, "a.csv", "a,b\n1,2\n3\n")}))
	tab.focusAndType("queue", "q")
	tab.focusAndType("Submit the job", kb.Enter)
	tab.waitForText("Nothing was stored")
	tab.waitUntil(`document.activeElement.textContent == "Submit the job"`)
	tab.focusAndType("skip-bad-rows", " "+kb.Enter)

	tab.focusAndType("Pause", kb.Enter)
	tab.waitUntil(`document.activeElement.textContent == "Resume"`)
	tab.focusAndType("Resume", kb.Enter)
	tab.focusAndType("rate", "5/s"+kb.Enter)
	tab.waitForText("The throttle is saved")
	tab.focusAndType("Cancel job", kb.Enter)
	tab.waitForText("Cancelled.")
	if job := s.listJobs()[0]; job.State != pb.JobState_JOB_STATE_CANCELLED || job.Settings.Rate.GetCount() != 5 {
		t.Errorf("expected a cancelled job with rate 5/s, got %v", job)
	}

	tab.focusAndType("Routes", kb.Enter)
	tab.focusAndType("Edit dental", kb.Enter)
	tab.focusAndType("max_rejects", "7"+kb.Enter)
	tab.waitForText("Route dental is saved")
	if route := s.getDefinitions().Routes[2]; route.MaxRejects != 7 {
		t.Errorf("expected max_rejects 7, got %v", route)
	}
}

func TestBrowserChartHistoryAndStaleBanner(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.submitJob("q", 5000, client.Rate(20, time.Second))
	s.startAgent("q", func(context.Context, *agent.Record) agent.Outcome { return agent.Outcome{} })
	tab := openTab(t, s.node.SignInLink())
	tab.waitUntil(`document.querySelector("#job-1").dataset.rate > 0 && !document.querySelector("#chart").hidden`)
	tab.clickControl("#1 ")
	tab.waitUntil(`document.querySelector("#job-controls") && !document.querySelector("#chart").hidden`)
	tab.clickControl("Queues")
	tab.waitForText("Unfinished jobs")
	// The tab stores its samples on pagehide. The job's series starts at the same time as the first page's.
	tab.waitUntil(`(rates => rates.get("job 1")[0][0] == rates.get("queues ")[0][0])(new Map(JSON.parse(sessionStorage.rates)))`)

	// Intercept all requests without responding, and divide the request timeout by 100.
	tab.waitUntil(`(({set}) => Object.defineProperty(XMLHttpRequest.prototype, "timeout", {set(millis) { set.call(this, millis / 100) }}))(Object.getOwnPropertyDescriptor(XMLHttpRequest.prototype, "timeout"))`)
	must(chromedp.Call(tab.ctx, fetch.Enable, fetch.EnableParams{}))
	tab.waitForText("This page is out of date. The request to the coordinator timed out.")
}

func TestBrowserNarrowViewportHasNoOverflow(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.applyExampleDefinitions()
	s.submitJob("q", 1)
	if err := must(s.Lease(t.Context(), "q")).Release(t.Context(), client.Outcome{Action: client.Fail, Error: strings.Repeat("long", 50)}); err != nil {
		t.Fatal(err)
	}
	file := s.recordFile(&pb.File{Name: strings.Repeat("long", 50) + ".csv", Rejected: 1, Rejects: []*pb.FileReject{{Line: 2, Field: "f", Cause: strings.Repeat("long", 50)}}})
	tab := openTab(t, s.node.SignInLink())
	tab.runActions(chromedp.EmulateViewport(360, 700))
	for _, path := range []string{"/", "/jobs/1", "/jobs/1/records/1", "/upload", "/routes", "/files", "/files/" + file.Id, "/cluster"} {
		tab.runActions(chromedp.Navigate(s.origin + path))
		if must(chromedp.Run(tab.ctx, chromedp.Evaluate[bool](`[...document.querySelectorAll("html, .table-wrapper")].some(e => e.scrollWidth > e.clientWidth)`))) {
			t.Errorf("%s overflows horizontally", path)
		}
	}
}
