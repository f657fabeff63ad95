package coordinator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// ErrHTTPAddress means that Start could not listen on Config.HTTP, and had no other effect.
var ErrHTTPAddress = errors.New("cannot serve HTTP")

// A Dashboard creates the handler of a node's web pages; New in package coordinator/dashboard returns one. api is an
// in-process connection to the node and carries no token, so the handler must send the signed-in user's.
type Dashboard func(api grpc.ClientConnInterface, sealer Sealer) http.Handler

// A Sealer encrypts and authenticates values, such as session cookies, with a key that every node of the cluster shares.
type Sealer = pki.Sealer

// An httpEndpoint is a node's HTTP listener and its configuration.
type httpEndpoint struct {
	listener  net.Listener
	origin    string      // scheme, host and port of sign-in links
	hosts     []string    // accepted host names, in lower case
	tlsConfig *tls.Config // nil on loopback
}

func (c *Coordinator) listenHTTP() (err error) {
	switch address := c.config.HTTP; {
	case address == "":
		return nil
	case c.config.Insecure && !pki.IsLoopback(address):
		return fmt.Errorf("--insecure disables TLS and tokens, so it serves HTTP only on loopback, not on %s", address)
	}
	if c.httpEndpoint.listener, err = net.Listen("tcp", c.config.HTTP); err != nil {
		return fmt.Errorf("%w: %w; choose another address with --http, or turn it off with --http off", ErrHTTPAddress, err)
	}
	return nil
}

// configureHTTPEndpoint determines the host names and the certificate of the port, once the key and Advertise are known.
func (c *Coordinator) configureHTTPEndpoint() (err error) {
	e := &c.httpEndpoint
	if e.listener == nil {
		return nil
	}
	host, _, _ := net.SplitHostPort(c.config.HTTP)
	_, port, _ := net.SplitHostPort(e.listener.Addr().String())
	if pki.IsLoopback(c.config.HTTP) {
		e.origin = "http://" + net.JoinHostPort(host, port)
		return nil
	}
	hostname, _ := os.Hostname()
	advertisedHost, _, _ := net.SplitHostPort(c.config.Advertise)
	for _, name := range append([]string{host, advertisedHost, hostname}, c.config.Hosts...) {
		if name != "" && !net.ParseIP(name).IsUnspecified() && !pki.IsLoopback(net.JoinHostPort(name, port)) {
			e.hosts = append(e.hosts, strings.ToLower(name))
		}
	}
	e.hosts = append(e.hosts, "localhost")
	e.origin, e.tlsConfig = "https://"+net.JoinHostPort(e.hosts[0], port), c.key.NewServerTLSConfig(e.hosts)
	if c.config.CertFile != "" {
		e.tlsConfig, err = pki.WithCertificate(e.tlsConfig, c.config.CertFile, c.config.CertKeyFile, c.logger)
	}
	return err
}

func (c *Coordinator) serveHTTP() error {
	if c.httpEndpoint.listener == nil {
		return nil
	}
	mux := http.NewServeMux()
	c.registerMonitoring(mux)
	if c.config.Dashboard != nil {
		api, err := c.dialInProcess("dashboard")
		if err != nil {
			return err
		}
		mux.Handle("/", c.httpEndpoint.rejectUnknownHosts(c.config.Dashboard(api, c.key.Sealer())))
	}
	server := &http.Server{
		Handler: mux, TLSConfig: c.httpEndpoint.tlsConfig, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return c.ctx },
		ErrorLog:    slog.NewLogLogger(c.logger.Handler(), slog.LevelDebug),
	}
	// Serving fails only when the listener closes, which is how the node stops.
	c.workers.Go(func() {
		defer server.Close()
		if c.httpEndpoint.tlsConfig != nil {
			_ = server.ServeTLS(c.httpEndpoint.listener, "", "")
		} else {
			_ = server.Serve(c.httpEndpoint.listener)
		}
	})
	return nil
}

func (e *httpEndpoint) close() {
	if e.listener != nil {
		e.listener.Close()
	}
}

// rejectUnknownHosts prevents DNS rebinding.
func (e *httpEndpoint) rejectUnknownHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		if !e.isKnownHost(strings.ToLower(host)) {
			http.Error(w, "This coordinator does not serve that host name. Use its address, or a name in its certificate.", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (e *httpEndpoint) isKnownHost(host string) bool {
	if host == "localhost" || net.ParseIP(host) != nil || slices.Contains(e.hosts, host) {
		return true
	}
	if e.tlsConfig == nil {
		return false
	}
	cert, err := e.tlsConfig.GetCertificate(&tls.ClientHelloInfo{ServerName: host})
	return err == nil && cert.Leaf.VerifyHostname(host) == nil
}

// SignInLink returns a link, valid for ten minutes, that signs a browser in to the node's dashboard as
// admin. It is empty for a node that serves no dashboard.
func (c *Coordinator) SignInLink() string {
	link := c.createSignInLink(c.key.AdminToken())
	if link.Origin == "" {
		return ""
	}
	return link.Origin + link.Path
}

func (c *Coordinator) createSignInLink(token string) *pb.CreateSignInLinkResponse {
	link := &pb.CreateSignInLinkResponse{Path: "/"}
	if c.config.Dashboard != nil {
		link.Origin = c.httpEndpoint.origin
	}
	if now := time.Now(); !c.config.Insecure {
		link.Path = pki.SignInPath + c.key.Sealer().Seal(pki.SignInLink, token, now)
		link.ExpireTime = timestamppb.New(now.Add(pki.SignInLink.Lifetime))
	}
	return link
}
