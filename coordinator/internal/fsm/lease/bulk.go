package lease

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// startBulkOperation begins a retry, or the cancellation of some blocks, and runs its first step.
func (m *Machine) startBulkOperation(j *Job, c *leasepb.Control) error {
	if j.BulkOperation != nil || j.IsPreparing() {
		return cause.New(cause.JobBulkInProgress, j.Id)
	}
	if c.Group != "" && m.kv.Get(j.encodeErrorGroupKey(c.Group)) == nil {
		return cause.New(cause.ErrorGroupNotFound, j.Id, c.Group)
	}
	operation := &leasepb.BulkOperation{Cancel: c.Verb == leasepb.Control_VERB_CANCEL, NextRow: 1, LastRow: j.Counts.Total, ErrorGroup: c.Group}
	if c.Blocks != nil {
		blockSize := int64(j.Settings.GetBlockSize())
		blockCount := (j.Counts.Total + blockSize - 1) / blockSize
		firstBlock, lastBlock := c.Blocks.First, cmp.Or(c.Blocks.Last, c.Blocks.First)
		if firstBlock < 1 || lastBlock < firstBlock || firstBlock > blockCount {
			return cause.New(cause.BlockOutOfRange, j.Id, blockCount, firstBlock, lastBlock)
		}
		operation.NextRow = (firstBlock-1)*blockSize + 1
		operation.LastRow = min(min(lastBlock, blockCount)*blockSize, j.Counts.Total)
		operation.RetryCancelled = c.Group == ""
	}
	j.BulkOperation = operation
	m.stepBulkOperation(j)
	m.updateJobState(j)
	return nil
}

func (m *Machine) stepBulkOperation(j *Job) {
	operation := j.BulkOperation
	if operation.Cancel {
		m.stepBulkCancel(j, operation)
	} else {
		m.stepBulkRetry(j, operation)
	}
	if operation.NextRow > operation.LastRow {
		j.BulkOperation, j.BulkChangedCount = nil, operation.ChangedCount
	}
}

func (m *Machine) stepBulkRetry(j *Job, operation *leasepb.BulkOperation) {
	cost := 0
	for r := range m.scanTrackedRows(j, operation.NextRow, operation.LastRow) {
		if cost >= maxStepCost {
			operation.NextRow = r.rowNumber
			return
		}
		cost += m.getRewriteCost(r)
		isInGroup := operation.ErrorGroup == "" || operation.ErrorGroup == r.ErrorGroup
		if r.Status == Failed && !r.Invalid && isInGroup || r.Status == Cancelled && operation.RetryCancelled {
			m.resetForRetry(r)
			operation.ChangedCount++
		}
	}
	operation.NextRow = operation.LastRow + 1
}

func (m *Machine) stepBulkCancel(j *Job, operation *leasepb.BulkOperation) {
	firstRow := operation.NextRow
	lastRow := m.limitRangeCost(j, firstRow, min(operation.LastRow, firstRow+maxStepCost-1))
	operation.NextRow = lastRow + 1
	var rows []trackedRow
	for row := range m.revokeRows(j, firstRow, lastRow+1).All() {
		rows = append(rows, j.newTrackedRow(row, Leased))
	}
	rows = slices.AppendSeq(rows, m.scanTrackedRows(j, firstRow, min(lastRow, j.LeasedThroughRow)))
	for row := max(firstRow, j.LeasedThroughRow+1); row <= lastRow; row++ {
		rows = append(rows, m.trackRow(j, row))
	}
	for _, r := range rows {
		if r.Status < Done {
			m.setRowStatus(r, Cancelled)
			m.writeRow(r)
			operation.ChangedCount++
		}
	}
}
