package web

import (
	"bytes"
	"html/template"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"sync"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A page is a template and its data. A page with no Title is an HTML fragment, rendered without the layout.
type page struct {
	templateName string
	Title        string
	Section      string // the path of the navigation link to highlight
	Data         any
}

// loadTemplates parses the templates on first use, so that they add nothing to the startup time of other commands.
var loadTemplates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("").Funcs(templateFunctions).ParseFS(assets, "templates/_*.html"))
	files, _ := fs.Glob(assets, "templates/[a-z]*.html")
	pages := map[string]*template.Template{}
	for _, file := range files {
		pages[strings.TrimSuffix(path.Base(file), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(assets, file))
	}
	return pages
})

// renderPage buffers the output, and writes nothing if the template fails.
func (rc *requestContext) renderPage(status int, content page) error {
	rootTemplate := "layout"
	if content.Title == "" {
		rootTemplate = "main"
	}
	var html bytes.Buffer
	err := loadTemplates()[content.templateName].ExecuteTemplate(&html, rootTemplate, struct {
		page
		Token       *pb.Token
		Permissions permissions
		HasSession  bool
		Query       url.Values
	}{content, rc.token, getPermissions(rc.token), len(rc.r.CookiesNamed(getCookieName(rc.r))) > 0, rc.r.URL.Query()})
	if err != nil {
		return err
	}
	rc.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	rc.w.WriteHeader(status)
	_, _ = html.WriteTo(rc.w) // fails only if the client has disconnected
	return nil
}
