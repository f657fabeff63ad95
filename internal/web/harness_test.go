package web_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/dashboard"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const examplesDirectory = "../../docs/examples/flows/"

// A testServer is a real coordinator with its dashboard, and an admin client.
type testServer struct {
	*client.Client
	t      *testing.T
	node   *coordinator.Coordinator
	origin string
}

// must panics on an error. It is for test setup.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startServer(t *testing.T) *testServer {
	return startServerWithConfig(t, coordinator.Config{HTTP: "127.0.0.1:0"})
}

func startServerWithConfig(t *testing.T, config coordinator.Config) *testServer {
	config.Dir, config.Dashboard = t.TempDir(), dashboard.New()
	node := must(coordinator.Start(config))
	t.Cleanup(func() { node.Close() })
	link := must(url.Parse(node.SignInLink()))
	s := &testServer{must(node.Connect()), t, node, link.Scheme + "://" + link.Host}
	t.Cleanup(func() { s.Close() })
	must(s.Queues().ListQueues(t.Context(), &pb.ListQueuesRequest{})) // waits for the election
	return s
}

// createSignInLink creates a token, and returns a sign-in link for it.
func (s *testServer) createSignInLink(name string, role pb.Role, queues ...string) string {
	token := must(s.Tokens().CreateToken(s.t.Context(), &pb.CreateTokenRequest{Name: name, Role: role, Queues: queues}))
	c := must(s.node.ConnectAs(token.Secret))
	defer c.Close()
	link := must(pb.NewDashboardServiceClient(c.Conn()).CreateSignInLink(s.t.Context(), &pb.CreateSignInLinkRequest{}))
	return link.Origin + link.Path
}

// runInBackground runs task until the test ends.
func (s *testServer) runInBackground(task func(context.Context) error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := task(s.t.Context()); err != nil && s.t.Context().Err() == nil {
			s.t.Error(err)
		}
	}()
	s.t.Cleanup(func() { <-done })
}

func (s *testServer) startAgent(queue string, handle func(context.Context, *agent.Record) agent.Outcome) {
	s.runInBackground(func(ctx context.Context) error {
		return agent.Run(ctx, s.Client, agent.Config{Queue: queue, Slots: 2}, agent.Each(handle))
	})
}

func (s *testServer) submitJob(queue string, recordCount int, opts ...client.SubmitOption) *client.Job {
	records := make([]map[string]int, recordCount)
	for i := range records {
		records[i] = map[string]int{"n": i + 1}
	}
	return must(client.SubmitSlice(s.t.Context(), s.Client, queue, records, opts...))
}

func (s *testServer) listJobs() []*pb.Job {
	return must(s.Jobs().ListJobs(s.t.Context(), &pb.ListJobsRequest{})).Jobs
}

func (s *testServer) applyExampleDefinitions() {
	must(s.Flows().ApplyDefinitions(s.t.Context(), &pb.ApplyDefinitionsRequest{Yaml: string(must(os.ReadFile(examplesDirectory + "flows.yaml")))}))
}

func (s *testServer) getDefinitions() *pb.GetDefinitionsResponse {
	return must(s.Flows().GetDefinitions(s.t.Context(), &pb.GetDefinitionsRequest{}))
}

// An httpSession is an HTTP client with a cookie jar, for tests that need no JavaScript.
type httpSession struct {
	http.Client
	*testServer
}

func (s *testServer) newSession() *httpSession {
	return &httpSession{http.Client{Jar: must(cookiejar.New(nil))}, s}
}

func (s *testServer) signIn(link string) *httpSession {
	session := s.newSession()
	session.expectStatus(http.StatusOK, "GET", strings.TrimPrefix(link, s.origin), "")
	return session
}

func (s *testServer) signInAsAdmin() *httpSession { return s.signIn(s.node.SignInLink()) }

// expectStatus sends a request, asserts its status and returns the response body. headers are name and value pairs.
func (session *httpSession) expectStatus(status int, method, path, body string, headers ...string) string {
	session.t.Helper()
	request := must(http.NewRequestWithContext(session.t.Context(), method, session.origin+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := session.Do(request)
	if err != nil {
		session.t.Fatal(err)
	}
	defer response.Body.Close()
	text := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != status {
		session.t.Fatalf("%s %s: status %d, expected %d\n%s", method, path, response.StatusCode, status, text)
	}
	return text
}

func (session *httpSession) getPage(path string) string {
	session.t.Helper()
	return session.expectStatus(http.StatusOK, "GET", path, "")
}

func (session *httpSession) postForm(status int, path string, form url.Values) string {
	session.t.Helper()
	return session.expectStatus(status, "POST", path, form.Encode(), "Content-Type", "application/x-www-form-urlencoded")
}

// uploadFile returns the path of the job's page.
func (session *httpSession) uploadFile(query, content string) string {
	session.t.Helper()
	var result struct{ Next string }
	if err := json.Unmarshal([]byte(session.expectStatus(http.StatusOK, "POST", "/upload?"+query, content)), &result); err != nil {
		session.t.Fatal(err)
	}
	return result.Next
}

func assertContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("expected %q in\n%s", substring, text)
		}
	}
}
