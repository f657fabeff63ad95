package web_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/flow/remote"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// recordFile starts a run in the history, as a watcher would.
func (s *testServer) recordFile(f *pb.File) *pb.File {
	existingFiles := must(s.Flows().ListFiles(s.t.Context(), &pb.ListFilesRequest{})).Files
	f.Id, f.InboxId, f.State = fmt.Sprintf("20270101-000000-%010d", len(existingFiles)), "inbox", pb.FileState_FILE_STATE_RUNNING
	return must(s.Flows().RecordFile(s.t.Context(), &pb.RecordFileRequest{File: f})).File
}

func TestFilePageEscapesRejectedRows(t *testing.T) {
	s := startServer(t)
	file := s.recordFile(&pb.File{Name: "<i>.csv", Rejected: 1200, Rejects: []*pb.FileReject{{Line: 812, Field: "<u>", Cause: "<b> is not a date"}}})
	assertContains(t, s.signInAsAdmin().getPage("/files/"+file.Id), "the first 1 of 1,200", ">812<", "&lt;i&gt;.csv", "&lt;u&gt;", "&lt;b&gt; is not a date")
}

func TestResolvedFailureLinksToResolvingRun(t *testing.T) {
	s := startServer(t)
	recordEndedRun := func(sha256 string, state pb.FileState) string {
		f := s.recordFile(&pb.File{Name: "a.csv", Sha256: sha256})
		f.State, f.FinishTime = state, timestamppb.Now()
		return must(s.Flows().RecordFile(t.Context(), &pb.RecordFileRequest{File: f})).File.Id
	}
	session, failedID := s.signInAsAdmin(), recordEndedRun("1", pb.FileState_FILE_STATE_FAILED)
	assertContains(t, session.getPage("/files/"+failedID), "Retry with")
	link := `<a href="/files/` + recordEndedRun("2", pb.FileState_FILE_STATE_DONE) + `">`
	assertContains(t, session.getPage("/files/"+failedID), "Resolved by "+link, "Deliver again")
	assertContains(t, session.getPage("/files?state=failed"), "resolved by "+link)
}

func TestFilePagesReportMissingAgent(t *testing.T) {
	s := startServer(t)
	session, file := s.signInAsAdmin(), s.recordFile(&pb.File{Name: "a.csv"})
	if page := session.getPage("/files"); strings.Contains(page, "no agent") {
		t.Errorf("expected no warning while the flow queue is empty:\n%s", page)
	}
	s.submitJob(remote.Queue, 1)
	assertContains(t, session.getPage("/files"), "no agent maps them")
	assertContains(t, session.getPage("/files/"+file.Id), "sluice agent --flows")
}

func TestFileSearchEscapesWildcards(t *testing.T) {
	s := startServer(t)
	session, metacharacters := s.signInAsAdmin(), []string{"_", "%", "*", "?", `\`}
	for _, metacharacter := range metacharacters {
		s.recordFile(&pb.File{Name: "a" + metacharacter + "b.csv"})
	}
	for _, metacharacter := range metacharacters {
		if page := session.getPage("/files?name=" + url.QueryEscape("a"+metacharacter)); strings.Count(page, "b.csv") != 1 || !strings.Contains(page, metacharacter+"b.csv") {
			t.Errorf("expected only the name with %s:\n%s", metacharacter, page)
		}
	}
	session.expectStatus(http.StatusNotFound, "GET", "/files/20270101-000000-9999999999", "")
}
