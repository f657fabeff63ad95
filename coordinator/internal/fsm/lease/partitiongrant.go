package lease

import "slices"

// leaseByPartition leases the next record of the current job for each of some keys, where the key's limits and order
// allow. A key that occurs several times gets several records.
func (b *leaseBuilder) leaseByPartition(partitionKeys []string) {
	j := b.job
	var untrackedRows []int64
	for _, partitionKey := range partitionKeys {
		p := b.loadPartition(PartitionID{j.QueueName, partitionKey})
		if p == nil || b.GetPartitionQuota(j.Queue, p, b.now.Wall).Count == 0 {
			continue
		}
		var next NextRecord
		if j.IsOrdered {
			next = b.FindFirstSubmitted(p)
		} else {
			next = b.peekBacklog(j, p)
		}
		if next.Job != j || next.ReadyCount == 0 || !b.canLeaseFrom(next.ReadyQueue) || next.tracked == nil && next.Row > j.AdmittedThroughRow {
			continue
		}
		b.recordStart(j.Queue, p)
		if next.tracked != nil {
			b.leaseTrackedRow(trackedRow{next.tracked, j, next.Row})
			continue
		}
		backlog := p.lastBacklog
		if backlog == nil || backlog.job != j.Id {
			backlog = b.getBacklogForUpdate(j, partitionKey)
		}
		b.markBacklogDirty(backlog)
		b.removeUntrackedRow(backlog, next.Row)
		b.moveInBacklog(j, backlog, next.Row, Ready, Leased)
		untrackedRows, b.remainingCount = append(untrackedRows, next.Row), b.remainingCount-1
	}
	slices.Sort(untrackedRows)
	b.markConsumed(j, untrackedRows)
	j.TrackedAdmittedCount += int64(len(untrackedRows))
	var rows RowSet
	for _, row := range untrackedRows {
		rows = rows.With(row, row+1)
	}
	for first, end := range rows.Runs() {
		b.addUntrackedRun(first, end)
	}
}
