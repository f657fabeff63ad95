package web_test

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var inputTagPattern = regexp.MustCompile(`<input [^>]*?name="(\w+)" value="([^"]*)"`)

// extractForm returns the values of a page's inputs. changes are name and value pairs that override them.
func extractForm(page string, changes ...string) url.Values {
	form := url.Values{}
	for _, match := range inputTagPattern.FindAllStringSubmatch(page, -1) {
		form.Set(match[1], html.UnescapeString(match[2]))
	}
	for pair := range slices.Chunk(changes, 2) {
		form.Set(pair[0], pair[1])
	}
	return form
}

func TestFailedUploadCreatesNoJobOrQueue(t *testing.T) {
	s := startServer(t)
	session, rows := s.signInAsAdmin(), "a,b\n"+strings.Repeat("1,2\n", 200_000)
	assertContains(t, session.expectStatus(http.StatusBadRequest, "POST", "/upload?queue=q&file=a.csv", rows+"3\n"+rows), "a.csv:200002", "Nothing was stored")
	assertContains(t, session.expectStatus(http.StatusBadRequest, "POST", "/upload?queue=q&file=a.csv&rate=fast", rows), "Rate: expected an integer and a period")
	session.expectStatus(http.StatusBadRequest, "POST", "/upload?queue=q&file=a.xlsx", "PK\x03\x04 and no more")

	// The connection closes at a row boundary, so only Content-Length reveals the truncation.
	origin := must(url.Parse(s.origin))
	conn := must(net.Dial("tcp", origin.Host)).(*net.TCPConn)
	defer conn.Close()
	fmt.Fprintf(conn, "POST /upload?queue=q&file=a.csv HTTP/1.1\r\nHost: %s\r\nCookie: %s\r\nContent-Length: %d\r\n\r\n%s",
		origin.Host, session.Jar.Cookies(origin)[0], len(rows)+4, rows)
	if err := conn.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	assertContains(t, string(must(io.ReadAll(response.Body))), "truncated")

	if jobs, queues := s.listJobs(), must(s.Queues().ListQueues(t.Context(), &pb.ListQueuesRequest{})).Queues; len(jobs)+len(queues) > 0 {
		t.Errorf("expected no jobs or queues, got %v and %v", jobs, queues)
	}
}

func TestUploadIsIdempotent(t *testing.T) {
	s := startServer(t)
	session := s.signInAsAdmin()
	firstJobPath := session.uploadFile("queue=q&file=a.csv&key=tab1", "a,b\n1,2\n")
	if repeated := session.uploadFile("queue=q&file=b.tsv&key=tab2", "a\tb\n1\t2\n"); repeated != firstJobPath {
		t.Errorf("identical records created %s and %s, expected one job while it is unfinished", firstJobPath, repeated)
	}
	session.postForm(http.StatusOK, firstJobPath+"/cancel", nil)
	if repeated := session.uploadFile("queue=q&file=a.csv&key=tab1", "a,b\n1,2\n"); repeated != firstJobPath {
		t.Errorf("one idempotency key created %s and %s, expected one job even after it ended", firstJobPath, repeated)
	}
	if otherJobPath := session.uploadFile("queue=q&file=a.csv&key=tab1", "a,b\n1,3\n"); otherJobPath == firstJobPath {
		t.Error("different records were deduplicated")
	}
}

func TestUploadAppliesFormAndQueueSchema(t *testing.T) {
	s := startServer(t)
	must(s.Queues().CreateQueue(t.Context(), &pb.CreateQueueRequest{Name: "q", Settings: &pb.QueueSettings{Schema: new("fields: [{name: age, type: integer}]")}}))
	session := s.signInAsAdmin()
	form := url.Values{
		"queue": {"q"}, "file": {"a.csv"}, "encoding": {"windows-1252"}, "skip-bad-rows": {"on"},
		"window": {"22:00-06:00"}, "zone": {"Asia/Tokyo"}, "arg": {"a=1\r\n\r\nb=2"},
	}
	const file = "name,age\nJos\xe9,7\nAna,old\n"
	assertContains(t, session.expectStatus(http.StatusOK, "POST", "/upload/preview?"+form.Encode(), file), "José", "a.csv:3")
	page := session.uploadFile(form.Encode(), file)
	assertContains(t, session.getPage(page+"/results?format=jsonl"), `"name":"José","age":7`, "failed")
	if actual := s.listJobs()[0].Settings; actual.GetName() != "a.csv" || len(actual.Args) != 2 || actual.Args["b"] != "2" || actual.Windows.Windows[0] != "22:00-06:00 Asia/Tokyo" {
		t.Errorf("unexpected settings: %v", actual)
	}
}

func TestRetryErrorGroup(t *testing.T) {
	s := startServer(t)
	job, session := s.submitJob("q", 3), s.signInAsAdmin()
	for _, cause := range []string{"no customer 1", "no customer 2", "disk full"} {
		if err := must(s.Lease(t.Context(), "q")).Release(t.Context(), client.Outcome{Action: client.Fail, Error: cause}); err != nil {
			t.Fatal(err)
		}
	}
	group := regexp.MustCompile(`name="group" value="(\w+)"`).FindStringSubmatch(session.getPage("/jobs/1"))[1]
	assertContains(t, session.postForm(http.StatusOK, "/jobs/1/retry", url.Values{"group": {group}}), "2 records will run again")
	if page := session.getPage("/jobs/1/records?status=failed"); !strings.Contains(page, "disk full") || strings.Contains(page, "records/1") {
		t.Errorf("only row 3 should be failed:\n%s", page)
	}
	if page := session.getPage("/jobs/1/records?where=n==2"); !strings.Contains(page, "records/2") || strings.Contains(page, "records/3") {
		t.Errorf("only row 2 should match:\n%s", page)
	}
	session.postForm(http.StatusOK, "/jobs/1/records/3/retry", nil)
	if counts := must(job.Status(t.Context())).Counts; counts.Failed != 0 {
		t.Errorf("unexpected counts: %v", counts)
	}
}

func TestConcurrentEditsConflict(t *testing.T) {
	s := startServer(t)
	s.applyExampleDefinitions()
	session := s.signInAsAdmin()
	route, target := session.getPage("/routes/edit?name=audit"), session.getPage("/definitions/edit?kind=target&name=warehouse")

	session.postForm(http.StatusOK, "/routes/save", extractForm(route, "pattern", "first%", "flow", "audited"))
	assertContains(t, session.postForm(http.StatusConflict, "/routes/save", extractForm(route, "pattern", "second%", "flow", "audited")), "route audit was modified")
	session.postForm(http.StatusConflict, "/definitions/delete", extractForm(route))
	session.postForm(http.StatusConflict, "/routes/move", url.Values{"name": {"dental"}, "version": {"1"}})

	// The route's edit does not conflict with an edit of a target.
	session.postForm(http.StatusOK, "/definitions/save", extractForm(target, "yaml", "targets: {warehouse: {path: first.tsv}}"))
	session.postForm(http.StatusConflict, "/definitions/save", extractForm(target, "yaml", "targets: {warehouse: {path: second.tsv}}"))
	assertContains(t, session.postForm(http.StatusConflict, "/definitions/save", extractForm(session.getPage("/definitions/edit?kind=target"), "yaml", "targets: {warehouse: {path: second.tsv}}")), "already exists")

	if text := s.getDefinitions().Yaml; !strings.Contains(text, "first%") || !strings.Contains(text, "first.tsv") || strings.Contains(text, "second") {
		t.Errorf("expected only the first edits, got\n%s", text)
	}
}

func TestExampleDefinitionsAreValid(t *testing.T) {
	s := startServer(t)
	session := s.signInAsAdmin()
	for _, kind := range []string{"schema", "mapping", "target", "flow"} {
		page := session.getPage("/definitions/edit?kind=" + kind)
		example := regexp.MustCompile(`(?s)<textarea.*?>(.*)</textarea>`).FindStringSubmatch(page)[1]
		assertContains(t, session.postForm(http.StatusOK, "/definitions/save", extractForm(page, "yaml", html.UnescapeString(example))), "added "+kind)
	}
}

func TestJobWithoutAgentsShowsReasonAndNoETA(t *testing.T) {
	s := startServer(t)
	s.submitJob("q", 5000, client.Rate(1, time.Second))
	session := s.signInAsAdmin()
	if page := session.getPage("/"); !strings.Contains(page, ">no agents<") || strings.Contains(page, "<td>in ") {
		t.Errorf("expected the reason and no ETA:\n%s", page)
	}
	assertContains(t, session.getPage("/jobs/1"), "No agent serves", "unknown")
	assertContains(t, session.expectStatus(http.StatusBadRequest, "POST", "/upload?queue=new+q&file=a.csv", "a\n1\n"), `queue name "new q"`)
}
