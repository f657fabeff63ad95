package lease

import "github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"

// MaxBlockSize bounds the rows that the admission of one block may have to read.
const MaxBlockSize = 100_000

// maxCanaryProbes bounds the rows that a canary tries for each sample. A row may be invalid, or have run in an earlier canary.
const maxCanaryProbes = 8

// CountInFlight returns the number that the watermark limits: the unfinished
// admitted records, including those in backoff but not those with an explicit delay.
func (j *Job) CountInFlight() int64 {
	return j.Counts.Ready + j.Counts.Leased + j.Timers[leasepb.Timer_TIMER_BACKOFF].Count
}

// IsAtWatermark reports whether the watermark blocks admission.
func (j *Job) IsAtWatermark() bool {
	return j.Settings.GetWatermark() > 0 && j.CountInFlight() >= int64(j.Settings.GetWatermark())
}

// GetNextBlockTime returns the wall time from which the block interval allows the next block.
func (j *Job) GetNextBlockTime() int64 {
	if intervalNanos := toNanos(j.Settings.BlockInterval); intervalNanos > 0 && j.LastBlockAt > 0 {
		return j.LastBlockAt + intervalNanos
	}
	return 0
}

func (j *Job) isThrottled() bool {
	return j.Settings.GetWatermark() > 0 || toNanos(j.Settings.BlockInterval) > 0
}

// getNextAdmissionTimes returns when the next block and the next delayed record can be admitted, or Never.
func (j *Job) getNextAdmissionTimes() (blockTime, delayedTime int64) {
	if j.State != Running || j.IsPreparing() || j.IsAtWatermark() {
		return Never, Never
	}
	blockTime = Never
	if j.Counts.Waiting > 0 && (j.Canary == nil || j.Canary.NextSample < j.Canary.Size) {
		blockTime = j.GetNextBlockTime()
	}
	return blockTime, j.getNextDueTime(leasepb.Timer_TIMER_DELAY)
}

// admitRecords admits the blocks and delayed records that the watermark and the interval allow. It runs in
// the command that freed the capacity, so nothing polls. A Step command continues where maxStepCost stops it.
func (m *Machine) admitRecords(j *Job) {
	blockSize := int64(j.Settings.GetBlockSize())
	for budget := int64(maxStepCost); budget > 0; {
		blockTime, delayedTime := j.getNextAdmissionTimes()
		isBlockDue, isDelayedDue := blockTime <= m.now.Wall, delayedTime <= m.now.Wall
		switch {
		case isDelayedDue && (j.AdmitsDelayedNext || !isBlockDue):
			maxRows := min(blockSize, budget)
			cost := m.enqueueDueRows(j, leasepb.Timer_TIMER_DELAY, leasepb.ReadyQueue_READY_QUEUE_RELEASED, maxRows)
			budget -= max(maxRows, cost)
			j.AdmitsDelayedNext = false
		case isBlockDue:
			cost, isAlreadyFinished := m.admitBlock(j, blockSize)
			budget -= 1 + cost
			// A block with no unfinished record, such as a cancelled one, does not consume an interval.
			if !isAlreadyFinished {
				j.AdmitsDelayedNext, j.LastBlockAt = true, m.now.Wall
			}
		default:
			return
		}
	}
}

// admitBlock admits the next block. Its cost is the number of rows that it reads or writes.
func (m *Machine) admitBlock(j *Job, blockSize int64) (cost int64, isAlreadyFinished bool) {
	if j.Canary != nil {
		return m.admitCanarySamples(j, blockSize), false
	}
	firstRow, lastRow := j.AdmittedThroughRow+1, j.Counts.Total
	if j.isThrottled() {
		lastRow = min(lastRow, (j.AdmittedThroughRow/blockSize+1)*blockSize)
	} else if j.TrackedWaitingCount > 0 {
		lastRow = min(lastRow, j.AdmittedThroughRow+MaxBlockSize)
	}
	j.AdmittedThroughRow = lastRow
	var trackedCount, finishedCount int64
	if j.TrackedWaitingCount > 0 {
		for r := range m.scanTrackedRows(j, firstRow, lastRow) {
			trackedCount++
			if r.Status == Waiting {
				m.admitRow(r)
			} else if r.Status >= Done {
				finishedCount++
			}
		}
	}
	rowCount := lastRow - firstRow + 1
	j.TrackedWaitingCount -= trackedCount
	j.TrackedAdmittedCount += trackedCount
	j.moveCounts(Waiting, Ready, rowCount-trackedCount)
	return trackedCount, finishedCount == rowCount
}

func (m *Machine) admitRow(r trackedRow) {
	m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
	m.writeRow(r)
}

// resetAdmission returns the untracked ready rows to Waiting, so that a new throttle or canary applies to them.
func (j *Job) resetAdmission() {
	j.moveCounts(Ready, Waiting, j.countUntrackedReady())
	j.AdmittedThroughRow = j.LeasedThroughRow
	j.TrackedWaitingCount += j.TrackedAdmittedCount
	j.TrackedAdmittedCount, j.LastBlockAt = 0, 0
}

// startCanary replaces any current canary with one of the size in the job's settings. A size of 0 only ends it.
func (j *Job) startCanary() {
	j.Canary = nil
	rowCount := j.Counts.Total - j.LeasedThroughRow
	if sampleCount := min(int64(j.Settings.GetCanary()), rowCount); sampleCount > 0 && !j.Standing {
		j.resetAdmission()
		j.Canary = &leasepb.Canary{AfterRow: j.LeasedThroughRow, RowCount: rowCount, Size: sampleCount}
	}
}

// admitCanarySamples admits up to maxSamples more samples. The canary's rows
// are divided into equal strata, and the sample of each is its first waiting row.
func (m *Machine) admitCanarySamples(j *Job, maxSamples int64) (sampleCount int64) {
	canary := j.Canary
	getStratumStart := func(sample int64) int64 { return canary.AfterRow + 1 + sample*canary.RowCount/canary.Size }
	for ; sampleCount < maxSamples && canary.NextSample < canary.Size; sampleCount++ {
		firstRow, endRow := getStratumStart(canary.NextSample), getStratumStart(canary.NextSample+1)
		for row := firstRow; row < min(endRow, firstRow+maxCanaryProbes); row++ {
			if r := m.trackRow(j, row); r.Status == Waiting {
				m.admitRow(r)
				break
			}
		}
		canary.NextSample++
	}
	if j.Counts.Waiting == 0 {
		canary.NextSample = canary.Size
	}
	return sampleCount
}
