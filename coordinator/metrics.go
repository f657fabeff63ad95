package coordinator

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/coordinator/internal/api"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// The queues with the most unfinished records each get a label; the rest share one that is not a valid
	// queue name.
	maxQueueLabels   = 100
	otherQueuesLabel = "(other)"
)

// eventMetrics count events. Every other metric is read when it is scraped.
type eventMetrics struct {
	callCounts      *prometheus.CounterVec
	commitDurations prometheus.Histogram
}

func newEventMetrics() eventMetrics {
	return eventMetrics{
		callCounts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_calls_total", Help: "Calls and streams that this node served as leader, by method and status code.",
		}, []string{"method", "code"}),
		commitDurations: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "sluice_commit_seconds", Help: "Time from proposing a commit until it is synced on a majority and applied.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 13),
		}),
	}
}

func (m eventMetrics) countCall(method string, err error) {
	callStatus, ok := status.FromError(err)
	if !ok {
		callStatus = status.FromContextError(err) // as gRPC does: a cancelled call is not an unknown error
	}
	m.callCounts.WithLabelValues(path.Base(method), callStatus.Code().String()).Inc()
}

// A nodeCollector reads a node's gauges. Only the leader reports those of the cluster, so a sum counts them once.
type nodeCollector struct{ *Coordinator }

// Describe sends no descriptors, because the set of metrics depends on the node's role.
func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(metrics chan<- prometheus.Metric) {
	sink := metricSink(metrics)
	term, _ := c.currentTerm.get()
	stats := c.node.Stats()
	sink.add("build_info", "The version of this binary.", 1, "version", c.config.Version)
	sink.add("command_version", "The cluster's command version, which increases once every coordinator is upgraded.", float64(c.state.GetCommandVersion()))
	sink.add("is_leader", "Whether this node is the leader.", boolToFloat(term != nil))
	sink.add("has_leader", "Whether this node knows a leader.", boolToFloat(c.node.Leader() != ""))
	sink.add("raft_term", "The Raft term, which increases with each election.", float64(stats.Term))
	sink.add("raft_applied_index", "The index of the last log entry that this node applied.", float64(stats.AppliedIndex))
	sink.add("raft_log_bytes", "The size of the entries in this node's log.", float64(stats.LogBytes))
	sink.add("raft_snapshots_installed_total", "Snapshots received from a leader.", float64(stats.SnapshotsInstalled))
	sink.add("disk_free_bytes", "Free space on the data disk.", float64(stats.DiskFreeBytes))
	sink.add("disk_size_bytes", "The size of the data disk.", float64(stats.DiskTotalBytes))
	if term == nil {
		return
	}
	sink.add("disk_low", "Whether the cluster rejects new records because disk space is low.", boolToFloat(term.disk.CheckRecordsAllowed() != nil))
	if members := term.disk.members.Load(); members != nil {
		sink.addMembers(*members)
	}
	for name, q := range measureQueues(term.leader) {
		for s := lease.Waiting; s <= lease.Cancelled; s++ {
			statusName := strings.ToLower(strings.TrimPrefix(s.String(), "RECORD_STATUS_"))
			sink.add("queue_records", "Records in a queue's jobs, by status.", float64(*lease.GetStatusCounter(q.counts, s)), "queue", name, "status", statusName)
		}
		sink.add("queue_agents", "Agents that serve a queue.", q.agentCount, "queue", name)
		sink.add("queue_slots", "Total slots of the agents that serve a queue.", q.slotCount, "queue", name)
		sink.add("queue_paused_jobs", "Jobs that are paused.", q.pausedJobCount, "queue", name)
	}
}

type queueMetrics struct {
	counts                                *pb.Counts
	agentCount, slotCount, pausedJobCount float64
}

// measureQueues returns metrics by label.
func measureQueues(l *leader.Leader) map[string]*queueMetrics {
	metricsByLabel := map[string]*queueMetrics{}
	getMetrics := func(queue string) *queueMetrics {
		return cmp.Or(metricsByLabel[queue], metricsByLabel[otherQueuesLabel], new(queueMetrics))
	}
	_ = l.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		for i, q := range slices.SortedFunc(v.ListQueues(), compareByBacklog) {
			if i < maxQueueLabels {
				metricsByLabel[q.Name] = &queueMetrics{counts: new(pb.Counts)}
			} else if i == maxQueueLabels {
				metricsByLabel[otherQueuesLabel] = &queueMetrics{counts: new(pb.Counts)}
			}
			for s := lease.Waiting; s <= lease.Cancelled; s++ {
				*lease.GetStatusCounter(getMetrics(q.Name).counts, s) += *lease.GetStatusCounter(q.Counts, s)
			}
		}
		for j := range v.ListActiveJobs() {
			getMetrics(j.QueueName).pausedJobCount += boolToFloat(j.IsOpen() && j.State == lease.Paused)
		}
		for _, agent := range schedule.ListAgents() {
			q := getMetrics(agent.Queue)
			q.agentCount, q.slotCount = q.agentCount+1, q.slotCount+float64(agent.Slots)
		}
		return nil
	})
	return metricsByLabel
}

func compareByBacklog(a, b *lease.Queue) int {
	return cmp.Or(cmp.Compare(lease.CountUnfinished(b.Counts), lease.CountUnfinished(a.Counts)), cmp.Compare(a.Name, b.Name))
}

type metricSink chan<- prometheus.Metric

// add sends a counter if name ends in "_total", and otherwise a gauge. labels alternates names and values.
func (s metricSink) add(name, help string, value float64, labels ...string) {
	valueType, labelValues := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		valueType = prometheus.CounterValue
	}
	for pair := range slices.Chunk(labels, 2) {
		labelValues[pair[0]] = pair[1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("sluice_"+name, help, nil, labelValues), valueType, value)
}

func (s metricSink) addMembers(members []raftnode.Member) {
	s.add("failures_tolerated", "How many more voters can fail before writes stop.", float64(api.CountToleratedFailures(members)))
	for _, m := range members {
		s.add("member_healthy", "Whether a coordinator responds and knows a leader.", boolToFloat(m.Healthy), "member", m.Address, "id", m.ID)
		s.add("member_lag_entries", "Log entries that a coordinator is behind.", float64(m.Lag), "member", m.Address, "id", m.ID)
	}
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
