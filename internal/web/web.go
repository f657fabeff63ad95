// Package web implements the dashboard. It is stateless and has no credentials: every page is built from public API
// calls with the signed-in user's token.
//
// A GET renders a complete page, which live.js polls for updates. A POST responds with an actionResult as JSON, or with
// an error as plain text, which page.js shows in the form so that the user's input is preserved.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/pki"
)

//go:embed static all:templates
var assets embed.FS

const (
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
	// pageTimeout bounds the API calls of a page. It is longer than a leader election.
	pageTimeout = 8 * time.Second
)

type server struct {
	api    grpc.ClientConnInterface
	sealer pki.Sealer
}

// New returns the dashboard's handler. api must attach no token to calls; sealer encrypts tokens in links and cookies.
func New(api grpc.ClientConnInterface, sealer pki.Sealer) http.Handler {
	s := &server{api, sealer}
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(assets))
	mux.HandleFunc("GET /signin", s.signIn)
	mux.HandleFunc("POST /signout", signOut)
	mux.Handle("GET /jobs/{id}/results", s.authenticate(downloadResults))
	for pattern, buildPage := range map[string]func(*requestContext) (page, error){
		"/{$}":                     buildQueuesPage,
		"/jobs":                    buildJobsPage,
		"/jobs/{id}":               buildJobPage,
		"/jobs/{id}/blocks":        buildBlocksFragment,
		"/jobs/{id}/records":       buildRecordsPage,
		"/jobs/{id}/records/{row}": buildRecordPage,
		"/keys":                    buildKeysFragment,
		"/upload":                  buildUploadPage,
		"/routes":                  buildRoutesPage,
		"/routes/edit":             buildRoutePage,
		"/routes/match":            buildMatchFragment,
		"/definitions":             buildDefinitionsPage,
		"/definitions/edit":        buildDefinitionPage,
		"/files":                   buildFilesPage,
		"/files/{id}":              buildFilePage,
		"/cluster":                 buildClusterPage,
		"/":                        rejectUnknownPath,
	} {
		mux.Handle("GET "+pattern, s.newPageHandler(buildPage))
	}
	mux.Handle("POST /upload/preview", s.authenticate(previewUpload))
	for pattern, runAction := range map[string]func(*requestContext) (actionResult, error){
		"/jobs/{id}/pause":               pauseJob,
		"/jobs/{id}/resume":              resumeJob,
		"/jobs/{id}/cancel":              cancelJob,
		"/jobs/{id}/retry":               retryJob,
		"/jobs/{id}/settings":            updateJob,
		"/jobs/{id}/records/{row}/retry": retryRecord,
		"/upload":                        uploadFile,
		"/routes/save":                   saveRoute,
		"/routes/move":                   moveRoute,
		"/definitions/save":              saveDefinition,
		"/definitions/delete":            deleteDefinition,
		"/files/{id}/retry":              retryFile,
	} {
		mux.Handle("POST "+pattern, s.newActionHandler(runAction))
	}
	protectedHandler := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		protectedHandler.ServeHTTP(w, r)
	})
}

func rejectUnknownPath(rc *requestContext) (page, error) {
	return page{}, client.ErrNotFound.Errorf("page %q not found", rc.r.URL.Path)
}

func (s *server) newPageHandler(buildPage func(*requestContext) (page, error)) http.Handler {
	return s.authenticate(func(rc *requestContext) error {
		var cancel context.CancelFunc
		rc.ctx, cancel = context.WithTimeout(rc.ctx, pageTimeout)
		defer cancel()
		content, err := buildPage(rc)
		if err != nil {
			return err
		}
		return rc.renderPage(http.StatusOK, content)
	})
}

// An actionResult is the response to a successful form submission.
type actionResult struct {
	NextURL string `json:"next,omitempty"` // if empty, the browser refreshes the current page
	Notice  string `json:"notice,omitempty"`
}

func (s *server) newActionHandler(runAction func(*requestContext) (actionResult, error)) http.Handler {
	return s.authenticate(func(rc *requestContext) error {
		// FormValue ignores parse errors, so a truncated form would appear to have empty fields.
		if err := rc.r.ParseForm(); err != nil {
			return err
		}
		result, err := runAction(rc)
		if err == nil {
			writeActionResult(rc.w, result)
		}
		return err
	})
}

func writeActionResult(w http.ResponseWriter, result actionResult) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // fails only if the client has disconnected
}
