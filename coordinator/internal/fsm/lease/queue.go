package lease

import (
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxQueues  = 10_000
	maxIndexes = 8
	// indexedChunkBytes is the chunk size of a queue with an index, where
	// reading one record should not require decompressing thousands.
	indexedChunkBytes = 8 << 10
	// partitionedChunkBytes is that of a partitioned queue, whose leases take a few records from each of many chunks.
	partitionedChunkBytes = 32 << 10
)

// A Queue is a named kind of work. Its Settings are immutable and are replaced on update, so a reader may retain them.
type Queue struct {
	*leasepb.QueueSpec
	*leasepb.QueueProgress

	sharedCap sharedCap
}

// GetQueue returns the queue called name.
func (s *State) GetQueue(name string) (*Queue, error) {
	if q := s.queues[name]; q != nil {
		return q, nil
	}
	return nil, cause.New(cause.QueueNotFound, name)
}

// ListQueues yields the queues in unspecified order.
func (s *State) ListQueues() iter.Seq[*Queue] { return maps.Values(s.queues) }

// IsQueueIdle reports whether a queue has no unfinished record and no upload in progress.
func (s *State) IsQueueIdle(name string) bool {
	q := s.queues[name]
	return q == nil || q.UploadCount == 0 && CountUnfinished(q.Counts) == 0
}

// getTargetChunkBytes returns the uncompressed size at which the queue's chunks are split.
func (q *Queue) getTargetChunkBytes() int {
	if len(q.Settings.Indexes) > 0 {
		return indexedChunkBytes
	}
	if q.IsPartitioned() {
		return partitionedChunkBytes
	}
	return chunk.TargetBytes
}

// checkQueueLimit returns an error if the queue does not exist and creating it would exceed maxQueues.
func (m *Machine) checkQueueLimit(name string) error {
	if m.queues[name] == nil && len(m.queues) >= maxQueues {
		return cause.New(cause.TooManyQueues, name, maxQueues)
	}
	return nil
}

// reserveQueue is checkQueueLimit for a command that can create several queues.
func (m *Machine) reserveQueue(name string, reserved *reservations) error {
	if m.version < Version2 || m.queues[name] != nil || reserved.queues[name] {
		return m.checkQueueLimit(name)
	}
	if len(m.queues)+len(reserved.queues) >= maxQueues {
		return cause.New(cause.TooManyQueues, name, maxQueues)
	}
	reserved.addQueue(name)
	return nil
}

func (m *Machine) getOrCreateQueue(name string) *Queue {
	if m.queues[name] == nil {
		q := &Queue{
			QueueSpec:     &leasepb.QueueSpec{Name: name, Settings: new(pb.QueueSettings)},
			QueueProgress: &leasepb.QueueProgress{Counts: new(pb.Counts)},
		}
		m.queues[name], m.dirtyQueues[name] = q, q
		m.writeMessage(encodeQueueSpecKey(name), q.QueueSpec)
	}
	return m.queues[name]
}

func (m *Machine) putQueue(c *leasepb.PutQueue) error {
	old, err := m.GetQueue(c.Name)
	switch {
	case c.Create && err == nil:
		return cause.New(cause.QueueExists, c.Name)
	case c.Create:
		old = &Queue{QueueSpec: new(leasepb.QueueSpec), QueueProgress: new(leasepb.QueueProgress)}
		err = m.checkQueueLimit(c.Name)
	}
	if err != nil {
		return err
	}
	settings := mergeQueueSettings(old.Settings, c.Settings)
	if m.version < Version2 {
		clearPartitionSettings(settings)
	}
	if len(settings.Indexes) > maxIndexes {
		return cause.New(cause.TooManyIndexes, c.Name, len(settings.Indexes), maxIndexes)
	}
	if settings.GetUnique() != old.Settings.GetUnique() && old.JobCount > 0 {
		return cause.New(cause.UniqueFieldFixed, c.Name)
	}

	if err := checkPartitionSettings(c.Name, old, settings); err != nil {
		return err
	}
	q := m.getOrCreateQueue(c.Name)
	if settings.GetPartitionKey() != q.Settings.GetPartitionKey() {
		q.PartitionKeyFields = c.PartitionKeyFields
	}
	if !proto.Equal(settings.Rate, q.Settings.Rate) {
		q.NextStartAt = m.clampNextStart(q.NextStartAt, settings.Rate)
	}
	q.Settings, q.Provisional = settings, false
	m.dirtyQueues[q.Name] = q
	m.writeMessage(encodeQueueSpecKey(q.Name), q.QueueSpec)
	if standingJob := m.jobs[q.StandingJob]; standingJob != nil {
		m.updateJobSettings(standingJob, c.Settings.GetDefaults())
	}
	for _, id := range slices.Sorted(maps.Keys(m.jobs)) {
		if j := m.jobs[id]; j.Queue == q && j.IsOpen() {
			m.markJobChanged(j)
		}
	}
	return nil
}

func mergeQueueSettings(base, patch *pb.QueueSettings) *pb.QueueSettings {
	merged := mergeSettings(base, patch)
	merged.Defaults = mergeSettings(base.GetDefaults(), patch.GetDefaults())
	removeNegativeOverrides(merged)
	// An index is identified by its position, so the list is append-only.
	merged.Indexes = slices.Clone(base.GetIndexes())
	for _, field := range append(slices.Clone(patch.GetIndexes()), merged.GetUnique()) {
		if field != "" && !slices.Contains(merged.Indexes, field) {
			merged.Indexes = append(merged.Indexes, field)
		}
	}
	return merged
}

func (m *Machine) deleteQueue(name string) error {
	q, err := m.GetQueue(name)
	if err != nil {
		return err
	}
	if q.JobCount > 0 {
		return cause.New(cause.QueueHasJobs, name, q.JobCount)
	}
	m.deleteEmptyQueue(name)
	return nil
}

func (m *Machine) deleteEmptyQueue(name string) {
	delete(m.queues, name)
	delete(m.dirtyQueues, name)
	m.kv.Delete(encodeQueueSpecKey(name))
	m.kv.Delete(encodeQueueProgressKey(name))
}
