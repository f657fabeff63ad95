package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/internal/protocol/rpc"
)

// registerMonitoring serves /metrics, and /healthz and /readyz, which need no token.
func (c *Coordinator) registerMonitoring(mux *http.ServeMux) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(nodeCollector{c}, c.metrics.callCounts, c.metrics.commitDurations,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux.Handle("GET /metrics", c.requireClusterReader(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	mux.Handle("GET /healthz", probeHandler(func() error { return context.Cause(c.ctx) }))
	mux.Handle("GET /readyz", probeHandler(c.checkReady))
}

// requireClusterReader allows callers that may read the cluster's status. It authenticates locally, because
// metrics matter most when there is no leader.
func (c *Coordinator) requireClusterReader(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch caller, err := c.getAuthenticator().Authenticate(r.Header.Values(rpc.AuthorizationHeader)); {
		case err != nil:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, `metrics need the header "Authorization: Bearer TOKEN", with a valid token of the role view`, http.StatusUnauthorized)
		case !caller.CanReadCluster():
			http.Error(w, fmt.Sprintf("token %q may not read metrics; create one with --role view and no --queue", caller.Name), http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

type probeHandler func() error

func (p probeHandler) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := p(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// checkReady returns nil once the node is a voter, knows a leader and has caught up, so that a rolling
// restart may continue with the next node.
func (c *Coordinator) checkReady() error {
	switch {
	case c.node.Leader() == "":
		return errors.New("this coordinator knows no leader")
	case !c.node.IsVoter():
		return errors.New("this coordinator is catching up, or was removed")
	case !c.node.IsCaughtUp():
		return errors.New("this coordinator is catching up")
	}
	return nil
}
