package lease

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxErrorGroups bounds a job's error groups. Further causes share one additional group.
const maxErrorGroups = 100

// ListErrorGroups returns the groups of a job's failed records, largest first.
func (s *State) ListErrorGroups(j *Job) (groups []*pb.ErrorGroup) {
	s.scanPrefix(encodeDataPrefix(j.Id, errorGroupKind), func(_ key, value []byte) bool {
		groups = append(groups, codec.Decode(value, new(pb.ErrorGroup)))
		return true
	})
	sortByDescendingCount(groups)
	return groups
}

func sortByDescendingCount(groups []*pb.ErrorGroup) {
	slices.SortStableFunc(groups, func(a, b *pb.ErrorGroup) int { return cmp.Compare(b.Count, a.Count) })
}

// normalizeCause returns the same text for a cause whichever command version stored it.
func (m *Machine) normalizeCause(groupCause string) string {
	if m.version < Version2 {
		return groupCause
	}
	return cause.FormatVersion1(groupCause)
}

func (m *Machine) computeGroupID(groupCause string) string {
	hash := fnv.New32a()
	hash.Write([]byte(m.normalizeCause(groupCause)))
	return fmt.Sprintf("%08x", hash.Sum32())
}

// failRow fails r permanently, and adds it to the error group of groupCause.
func (m *Machine) failRow(r trackedRow, groupCause string) {
	m.setRowStatus(r, Failed)
	j, group := r.job, new(pb.ErrorGroup)
	groupID := m.computeGroupID(groupCause)
	groupExists := m.readMessage(j.encodeErrorGroupKey(groupID), group)
	if !groupExists && j.ErrorGroupCount >= maxErrorGroups {
		groupCause = m.encodeError(cause.New(cause.OtherCauses))
		groupID = m.computeGroupID(groupCause)
		groupExists = m.readMessage(j.encodeErrorGroupKey(groupID), group)
	}
	if !groupExists {
		j.ErrorGroupCount++
		group = &pb.ErrorGroup{Id: groupID, Cause: groupCause, Example: r.Error, ExampleRow: r.rowNumber}
	}
	group.Count++
	r.ErrorGroup = groupID
	m.writeMessage(j.encodeErrorGroupKey(groupID), group)
}

func (m *Machine) removeFromErrorGroup(r trackedRow) {
	groupKey, group := r.job.encodeErrorGroupKey(r.ErrorGroup), new(pb.ErrorGroup)
	m.readMessage(groupKey, group)
	if group.Count--; group.Count > 0 {
		m.writeMessage(groupKey, group)
	} else {
		m.kv.Delete(groupKey)
		r.job.ErrorGroupCount--
	}
	r.ErrorGroup = ""
}
