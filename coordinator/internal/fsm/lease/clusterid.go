package lease

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// GetClusterID returns the id that lease ids and uids contain.
func (s *State) GetClusterID() string { return s.counters.Cluster }

// GetLastIDs returns the last job id and the last fence that were issued.
func (s *State) GetLastIDs() (jobID, fence uint64) { return s.counters.LastJob, s.counters.LastFence }

// setClusterID gives a new or restored cluster its id. A restored state lacks whatever was issued after its backup, so:
//   - Fences restart at the Unix time in microseconds. No cluster issues a million a second, so that exceeds them all.
//   - Existing leases, whose ids are now invalid, are reclaimed without using an attempt.
//   - Jobs that can still grow get a new uid prefix for their next rows.
func (m *Machine) setClusterID(clusterID string) {
	if m.counters.Cluster == clusterID {
		return
	}
	m.counters.Cluster = clusterID
	m.counters.LastFence = max(m.counters.LastFence, uint64(m.now.Wall/int64(time.Microsecond)))
	m.reclaimLeases(slices.Sorted(maps.Keys(m.leases)))
	for _, id := range slices.Sorted(maps.Keys(m.jobs)) {
		if j := m.jobs[id]; !j.Deleted && (j.Standing || j.State == Uploading) {
			m.markJobChanged(j)
			j.UidEpochs = append(j.UidEpochs, &leasepb.UidEpoch{FirstRow: j.Counts.Total + 1, Prefix: formatUIDPrefix(clusterID, id)})
			j.isSpecDirty = true
		}
	}
}

func formatUIDPrefix(clusterID string, jobID uint64) string {
	return fmt.Sprintf("%s-%d-", clusterID, jobID)
}

// GetUIDPrefix returns the uid prefix of row: that of its epoch, or else initialPrefix. No chunk spans two epochs.
func GetUIDPrefix(initialPrefix string, epochs []*leasepb.UidEpoch, row int64) string {
	prefix := initialPrefix
	for _, epoch := range epochs {
		if row >= epoch.FirstRow {
			prefix = epoch.Prefix
		}
	}
	return prefix
}
