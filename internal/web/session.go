package web

import (
	"net"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/pki"
)

func (s *server) signIn(w http.ResponseWriter, r *http.Request) {
	token, ok := s.sealer.Open(pki.SignInLink, r.FormValue("ticket"), time.Now())
	if !ok {
		_ = (&requestContext{w: w, r: r}).renderPage(http.StatusUnauthorized, page{templateName: "signin", Title: "Sign in", Data: true})
		return
	}
	setCookie(w, r, s.sealer.Seal(pki.Cookie, token, time.Now()), int(pki.Cookie.Lifetime.Seconds()))
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

func signOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, "", -1)
	writeActionResult(w, actionResult{NextURL: "/"})
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, maxAgeSeconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: getCookieName(r), Value: value, Path: "/", MaxAge: maxAgeSeconds,
		HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
}

// getCookieName includes the port, because a browser shares cookies between all ports of a host.
func getCookieName(r *http.Request) string {
	_, port, _ := net.SplitHostPort(r.Host)
	return "sluice" + port
}
