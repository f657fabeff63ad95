package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
)

// runWithMonitoring calls agent.Run and logs the first connection. With --http it also
// serves /metrics, /healthz and /readyz.
func (a *agentCommand) runWithMonitoring(ctx context.Context, apiClient *client.Client, config agent.Config, handler agent.Handler) error {
	var stats atomic.Pointer[agent.Stats]
	stats.Store(new(agent.Stats))
	observe, hasLoggedConnection := config.Observe, false
	config.Observe = func(snapshot agent.Stats) {
		if snapshot.Connected && !hasLoggedConnection {
			hasLoggedConnection = true
			config.Logger.Info("agent connected", "queue", config.Queue, "slots", snapshot.Slots)
		}
		stats.Store(&snapshot)
		if observe != nil {
			observe(snapshot)
		}
	}
	if a.httpAddress == "" || a.httpAddress == notation.Off {
		return agent.Run(ctx, apiClient, config, handler)
	}
	listener, err := net.Listen("tcp", a.httpAddress)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --http", err)
	}
	server := &http.Server{Handler: newMonitoringHandler(config.Queue, stats.Load), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	var serverGroup sync.WaitGroup
	serverGroup.Go(func() { _ = server.Serve(listener) }) // returns on Close
	defer serverGroup.Wait()
	defer server.Close()
	return agent.Run(ctx, apiClient, config, handler)
}

func newMonitoringHandler(queue string, stats func() *agent.Stats) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registerer := prometheus.WrapRegistererWith(prometheus.Labels{"queue": queue}, prometheus.WrapRegistererWithPrefix("sluice_agent_", registry))
	addGauge := func(name, help string, getValue func() int) {
		registerer.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(getValue()) }))
	}
	addGauge("connected", "Whether the agent has a stream to the leader.", func() int {
		if stats().Connected {
			return 1
		}
		return 0
	})
	addGauge("slots", "Maximum number of records that the agent runs concurrently.", func() int { return stats().Slots })
	addGauge("busy_slots", "Slots with a handler running.", func() int { return stats().Busy })
	addGauge("queued_records", "Records leased but not started.", func() int { return stats().Queued })
	for outcome, getValue := range map[string]func() int64{
		"done":        func() int64 { return stats().Done },
		"failed":      func() int64 { return stats().Failed },
		"released":    func() int64 { return stats().Released },
		"handed_back": func() int64 { return stats().HandedBack },
	} {
		registerer.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "outcomes_total", Help: "Outcomes of attempts that the cluster has committed.", ConstLabels: prometheus.Labels{"outcome": outcome},
		}, func() float64 { return float64(getValue()) }))
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !stats().Connected {
			http.Error(w, "this agent is waiting for the cluster", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
