package web

import (
	"context"
	"errors"
	"net/http"

	"github.com/sluice/sluice/client"
)

// writeError responds with an error page or, to a POST, with plain text for the form to show.
func (rc *requestContext) writeError(err error) {
	status, title, message := http.StatusBadRequest, "Request failed", capitalizeMessage(err.Error())
	switch {
	case errors.Is(err, client.ErrBadToken):
		status, title, message = http.StatusUnauthorized, "Sign in", "You are signed out. The command sluice dashboard prints a new link."
	case errors.Is(err, client.ErrNotPermitted):
		status, title = http.StatusForbidden, "Not permitted"
	case errors.Is(err, client.ErrNotFound):
		status, title = http.StatusNotFound, "Not found"
	case errors.Is(err, client.ErrConflict):
		status = http.StatusConflict
	case errors.Is(err, client.ErrOutcomeUnknown) && rc.r.Method == http.MethodPost:
		status = http.StatusServiceUnavailable
	case errors.Is(err, client.ErrUnreachable), errors.Is(err, client.ErrNoLeader), errors.Is(err, context.DeadlineExceeded):
		status, title = http.StatusServiceUnavailable, "Cluster unavailable"
		message = "No leader responded before the timeout. Check that a majority of the coordinators are running and can reach each other."
		rc.w.Header().Set("Refresh", "5") // reloads the page until the cluster is available
	}
	content := page{templateName: "error", Title: title, Data: message}
	if status == http.StatusUnauthorized {
		content = page{templateName: "signin", Title: title, Data: false}
	}
	if rc.r.Method == http.MethodPost || rc.renderPage(status, content) != nil {
		http.Error(rc.w, message, status)
	}
}
