package scheduler

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxWaitSampleKeys bounds the keys that a job's wait reason is based on.
const maxWaitSampleKeys = 256

// A KeyWait is why one partition key cannot start a record.
type KeyWait struct {
	Key string
	// Limit is WAIT_REASON_CAP, _RATE, _HOLD or _KEY_BLOCKED, or _BEHIND for an earlier record of an ordered key.
	Limit pb.WaitReason
	// BlockingJob and BlockingRow identify the failed or earlier record.
	BlockingJob uint64
	BlockingRow int64
}

// getKeyWait returns the zero Wait if any of a job's first keys can start a record. The reason is KEY_BLOCKED only if
// all of those are blocked.
func (j *job) getKeyWait(state *lease.State, jobState *lease.Job, wall int64) (wait Wait) {
	// During a scan, the keys before its cursor may be millions of tombstones.
	if hasRunnableKeys := j.scan.isActive && j.scan.scannedAheadCount > 0; hasRunnableKeys || !jobState.IsPartitioned {
		return Wait{}
	}
	sampledCount := 0
	for key := range state.ScanBacklogKeys(jobState, "") {
		if sampledCount++; sampledCount > maxWaitSampleKeys {
			break
		}
		if state.CountUnfinishedInJob(jobState, key) == 0 {
			continue
		}
		p := state.GetPartition(lease.PartitionID{Queue: jobState.QueueName, Key: key})
		quota := state.GetPartitionQuota(jobState.Queue, p, wall)
		keyWait := KeyWait{Key: key, Limit: quota.Reason}
		switch {
		case quota.Reason == pb.WaitReason_WAIT_REASON_KEY_BLOCKED:
			if wait.Reason == 0 {
				keyWait.BlockingJob, keyWait.BlockingRow = p.BlockingJob, p.BlockingRow
				wait = Wait{Reason: quota.Reason, Key: keyWait}
			}
			continue
		case !jobState.IsOrdered && quota.Count > 0:
			return Wait{}
		case quota.Count > 0:
			first := state.FindFirstSubmitted(p)
			if first.Job == nil || first.Job == jobState && first.ReadyCount > 0 {
				return Wait{}
			}
			keyWait.Limit, keyWait.BlockingJob, keyWait.BlockingRow = pb.WaitReason_WAIT_REASON_BEHIND, first.Job.Id, first.Row
		}
		if wait.Reason != pb.WaitReason_WAIT_REASON_KEY_LIMIT {
			wait = Wait{Reason: pb.WaitReason_WAIT_REASON_KEY_LIMIT, Key: keyWait}
			if quota.Reason == pb.WaitReason_WAIT_REASON_HOLD {
				wait.Until = quota.Until
			}
		}
	}
	return wait
}
