package web_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var pagePaths = []string{
	"/", "/jobs", "/jobs?queue=q", "/jobs/1", "/jobs/1/blocks", "/jobs/1/records", "/jobs/1/records/1", "/jobs/1/results?format=csv",
	"/routes", "/routes/match?file=rx1.txt", "/definitions", "/definitions/edit?kind=schema&name=dental", "/files", "/cluster",
}

func TestPagesRequireSignIn(t *testing.T) {
	s := startServer(t)
	s.submitJob("q", 1)
	anonymous := s.newSession()
	for _, path := range pagePaths {
		assertContains(t, anonymous.expectStatus(http.StatusUnauthorized, "GET", path, ""), "sluice dashboard")
	}
	anonymous.postForm(http.StatusUnauthorized, "/jobs/1/cancel", nil)
	otherClusterLink := must(url.Parse(startServer(t).node.SignInLink()))
	assertContains(t, anonymous.expectStatus(http.StatusUnauthorized, "GET", otherClusterLink.RequestURI(), ""), "no longer works")

	admin := s.signInAsAdmin()
	admin.postForm(http.StatusOK, "/signout", nil)
	admin.expectStatus(http.StatusUnauthorized, "GET", "/", "")

	viewer := s.signIn(s.createSignInLink("ana", pb.Role_ROLE_VIEW))
	must(s.Tokens().RevokeToken(t.Context(), &pb.RevokeTokenRequest{Name: "ana"}))
	viewer.expectStatus(http.StatusUnauthorized, "GET", "/", "")
}

func TestViewTokenIsReadOnly(t *testing.T) {
	s := startServer(t)
	s.applyExampleDefinitions()
	s.submitJob("q", 3)
	admin, viewer := s.signInAsAdmin(), s.signIn(s.createSignInLink("ana", pb.Role_ROLE_VIEW))
	job, definitions := s.listJobs()[0], s.getDefinitions()
	for _, path := range pagePaths {
		if page := viewer.getPage(path); strings.Contains(page, "formaction") || strings.Contains(page, `href="/upload`) {
			t.Errorf("%s has a control that modifies state:\n%s", path, page)
		}
	}
	route := extractForm(admin.getPage("/routes/edit?name=audit"), "pattern", "x%", "flow", "audited")
	for path, form := range map[string]url.Values{
		"/jobs/1/pause": nil, "/jobs/1/resume": nil, "/jobs/1/cancel": nil, "/jobs/1/retry": nil, "/jobs/1/records/1/retry": nil,
		"/jobs/1/settings": {"rate": {"1/s"}}, "/upload?queue=q&file=a.csv": nil, "/upload/preview": nil, "/files/1/retry": nil,
		"/routes/save": route, "/routes/move": {"name": {"dental"}, "version": {"1"}}, "/definitions/delete": route,
		"/definitions/save": {"kind": {"target"}, "yaml": {"targets: {x: {path: x.csv}}"}},
	} {
		viewer.postForm(http.StatusForbidden, path, form)
	}
	if jobs := s.listJobs(); len(jobs) != 1 || !proto.Equal(jobs[0], job) || !proto.Equal(s.getDefinitions(), definitions) {
		t.Errorf("the view token modified state: %v\n%v", jobs, s.getDefinitions())
	}
}

func TestQueueScopedTokenHidesOtherQueues(t *testing.T) {
	s := startServer(t)
	s.submitJob("allowed", 1)
	s.submitJob("secret", 1)
	session := s.signIn(s.createSignInLink("ana", pb.Role_ROLE_SUBMIT, "allowed"))
	for _, path := range []string{"/", "/upload", "/jobs", "/jobs?queue=allowed", "/jobs/1"} {
		if page := session.getPage(path); !strings.Contains(page, "allowed") || strings.Contains(page, "secret") {
			t.Errorf("%s should list only the token's queue:\n%s", path, page)
		}
	}
	session.expectStatus(http.StatusForbidden, "GET", "/jobs/2/results?format=csv", "")
	session.expectStatus(http.StatusForbidden, "POST", "/upload?queue=secret&file=a.csv", "a\n1\n")
	session.uploadFile("queue=allowed&file=a.csv", "a\n1\n")
}

func TestCrossOriginAndUnknownHostAreRejected(t *testing.T) {
	s := startServer(t)
	job, session := s.submitJob("q", 1), s.signInAsAdmin()
	session.expectStatus(http.StatusForbidden, "POST", "/jobs/1/cancel", "", "Sec-Fetch-Site", "cross-site")
	session.expectStatus(http.StatusForbidden, "POST", "/jobs/1/cancel", "", "Sec-Fetch-Site", "same-site") // another port of this host
	session.expectStatus(http.StatusForbidden, "POST", "/jobs/1/cancel", "", "Origin", "http://other.test")
	session.expectStatus(http.StatusNotFound, "GET", "/jobs/1/cancel", "")
	session.expectStatus(http.StatusMisdirectedRequest, "GET", "/", "", "Host", "other.test")
	session.expectStatus(http.StatusOK, "GET", "/healthz", "", "Host", "other.test")
	if state := must(job.Status(t.Context())).State; state != pb.JobState_JOB_STATE_RUNNING {
		t.Errorf("job state is %s, expected running", state)
	}
}

func TestNonLoopbackRequiresTLS(t *testing.T) {
	keyFile, key := filepath.Join(t.TempDir(), "key"), pki.NewKey()
	if err := key.WriteFile(keyFile); err != nil {
		t.Fatal(err)
	}
	s := startServerWithConfig(t, coordinator.Config{HTTP: "0.0.0.0:0", Listen: "127.0.0.1:0", KeyFile: keyFile, New: true, Hosts: []string{"sluice.test"}})
	link := must(url.Parse(s.node.SignInLink()))
	if link.Scheme != "https" {
		t.Errorf("link is %s, expected https", link)
	}
	session, roots := s.newSession(), x509.NewCertPool()
	roots.AppendCertsFromPEM(key.CAPEM())
	session.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	s.origin = "http://127.0.0.1:" + link.Port()
	assertContains(t, session.expectStatus(http.StatusBadRequest, "GET", link.RequestURI(), ""), "HTTPS")
	s.origin = "https://127.0.0.1:" + link.Port()
	assertContains(t, session.getPage(link.RequestURI()), "No queues yet")
	session.expectStatus(http.StatusOK, "GET", "/static/icon.svg", "", "Host", "sluice.test")
	session.expectStatus(http.StatusMisdirectedRequest, "GET", "/static/icon.svg", "", "Host", "other.test")
}

func TestInsecureModeSkipsSignInAndRequiresLoopback(t *testing.T) {
	assertContains(t, startServerWithConfig(t, coordinator.Config{HTTP: "127.0.0.1:0", Insecure: true}).newSession().getPage("/"), "No queues yet")
	if node, err := coordinator.Start(coordinator.Config{Dir: t.TempDir(), HTTP: "0.0.0.0:0", Insecure: true}); err == nil {
		node.Close()
		t.Error("an insecure node served HTTP off loopback")
	}
}

func TestPortInUseCreatesNoFiles(t *testing.T) {
	dir := t.TempDir()
	_, err := coordinator.Start(coordinator.Config{Dir: dir, HTTP: strings.TrimPrefix(startServer(t).origin, "http://")})
	if entries := must(os.ReadDir(dir)); !errors.Is(err, coordinator.ErrHTTPAddress) || len(entries) > 0 {
		t.Errorf("got error %v and files %v, expected ErrHTTPAddress and no files", err, entries)
	}
}

func TestUserTextIsEscaped(t *testing.T) {
	const markup = `"><b id=injected>`
	s := startServer(t)
	session, csv := s.signInAsAdmin(), `"""><b id=injected>",b`+"\n"+`"""><b id=injected>",=1+1`+"\n"
	query := "queue=q&file=" + url.QueryEscape(markup+".csv")
	session.uploadFile(query, csv)
	if err := must(s.Lease(t.Context(), "q", client.Holder(markup))).Release(t.Context(), client.Outcome{Action: client.Fail, Error: "`" + markup + "`"}); err != nil {
		t.Fatal(err)
	}
	renderedPages := []string{session.expectStatus(http.StatusOK, "POST", "/upload/preview?"+query, csv)}
	for _, path := range []string{"/", "/jobs/1", "/jobs/1/records", "/jobs/1/records/1", "/jobs/1/records?where=" + url.QueryEscape(markup)} {
		renderedPages = append(renderedPages, session.getPage(path))
	}
	for _, page := range renderedPages {
		if strings.Contains(page, "<b id") || !strings.Contains(page, "&lt;b id=injected&gt;") {
			t.Errorf("the user's text is missing or unescaped:\n%s", page)
		}
	}
	assertContains(t, session.getPage("/jobs/1/results?format=csv"), "'=1+1")
}
