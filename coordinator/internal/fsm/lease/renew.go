package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// maxLeaseSavedBytes bounds the total size of the saved fields of a lease's records,
// because one command can rewrite all of them.
const maxLeaseSavedBytes = 16 << 20

// renewLeases extends the deadlines of leases. Their fences do not change, because downstream writes already carry them.
func (m *Machine) renewLeases(c *leasepb.Renew, reply *leasepb.Reply) error {
	for _, fence := range c.Fences {
		l, err := m.getLiveLease(fence)
		if err != nil {
			reply.EndedFences = append(reply.EndedFences, fence)
			continue
		}
		if err := m.applySaves(l, c.Saves); err != nil {
			return err
		}
		if c.Duration > 0 {
			l.Duration = c.Duration
		}
		l.Deadline = m.now.Clock + l.Duration
		m.dirtyLeases[fence] = struct{}{}
	}
	return nil
}

// applySaves saves fields in records that stay leased.
func (m *Machine) applySaves(l *leasepb.Lease, saves []*leasepb.Outcome) error {
	if err := m.checkSaves(l, saves); err != nil {
		return err
	}
	if err := m.reserveSavedBytes(l, saves); err != nil {
		return err
	}
	for _, save := range saves {
		for _, part := range selectRows(l.Parts, save) {
			j := m.jobs[part.Job]
			m.markJobChanged(j)
			for _, row := range listRows(part) {
				r := m.trackRow(j, row)
				m.saveFields(r, save.Save)
				m.writeRow(r)
			}
		}
	}
	return nil
}

// checkSaves returns an error unless each save is valid, both alone and merged with earlier saves for the same record.
func (m *Machine) checkSaves(l *leasepb.Lease, saves []*leasepb.Outcome) error {
	type recordID struct {
		jobID uint64
		row   int64
	}
	reserved, mergedFields := new(reservations), map[recordID][]byte{}
	for _, save := range saves {
		if err := m.checkHeldOutcome(l.Fence, l.Parts, save, reserved); err != nil {
			return err
		}
		for _, part := range selectRows(l.Parts, save) {
			for _, row := range listRows(part) {
				id := recordID{part.Job, row}
				earlierFields := mergedFields[id]
				mergedFields[id] = MergeFields(earlierFields, save.Save)
				if earlierFields == nil {
					continue
				}
				if err := m.checkSavedFields(m.jobs[part.Job], row, mergedFields[id]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// reserveSavedBytes adds the size of saves to l.SavedBytes, or returns an error if that would exceed maxLeaseSavedBytes.
func (m *Machine) reserveSavedBytes(l *leasepb.Lease, saves []*leasepb.Outcome) error {
	if m.version < Version2 || len(saves) == 0 {
		return nil
	}
	var addedBytes int64
	for _, save := range saves {
		addedBytes += int64(len(save.Save)) * countRows(selectRows(l.Parts, save)...)
	}
	totalBytes := l.SavedBytes + addedBytes
	if totalBytes > maxLeaseSavedBytes {
		// SavedBytes is an upper bound that includes overwritten fields and released records.
		totalBytes = m.measureSavedBytes(l) + addedBytes
	}
	if totalBytes > maxLeaseSavedBytes {
		return cause.New(cause.LeaseSavesTooLarge, l.Fence, maxLeaseSavedBytes>>20)
	}
	l.SavedBytes = totalBytes
	return nil
}

func (m *Machine) measureSavedBytes(l *leasepb.Lease) (totalBytes int64) {
	for _, part := range l.Parts {
		for row := range RowSet(part.Tracked).All() {
			r, _ := m.readTrackedRow(m.jobs[part.Job], row)
			totalBytes += int64(len(r.Saved))
		}
	}
	return totalBytes
}
