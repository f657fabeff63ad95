// Package lease is the deterministic state machine of queues, jobs, records and
// leases: it applies commands and returns replies and events. It enforces the
// invariants that must survive failover (exclusive leases, fencing tokens,
// watermarks, caps, rates and key order). Package scheduler has the allocation policy.
//
// It reads no clock, starts no goroutine and opens no file, and every command does
// bounded work. Memory holds queues, live leases and active jobs. Everything that
// grows with the number of records is on disk; Job describes that layout.
package lease

import (
	"fmt"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// Time is the time of a command in nanoseconds, as recorded in its log entry.
type Time struct {
	// Clock is the cluster clock, for lease deadlines. It does not advance without a leader.
	Clock int64
	// Wall is the leader's Unix time, for delays, rates and intervals.
	Wall int64
}

// State is the read-only part of a Machine. A reader must not modify the values
// that it returns, or retain them once another command can be applied.
type State struct {
	kv         KV
	chunkCache *chunkCache

	counters      *leasepb.Counters
	queues        map[string]*Queue
	jobs          map[uint64]*Job // the active jobs, and changed ones until EvictInactiveJobs
	leases        map[uint64]*leasepb.Lease
	leasesByAgent map[string]*AgentLeases

	partitionCache partitionCache
}

// A Machine applies commands to a State. It allows either many readers or one writer.
type Machine struct {
	State
	// now and version are those of the command being applied.
	now     Time
	version uint32
	events  Events

	changedJobs []*Job // since the last EvictInactiveJobs
	// Flush writes these, so that many commands share one write.
	dirtyJobs   []*Job // may include jobs that EvictInactiveJobs has since written
	dirtyLeases map[uint64]struct{}
	dirtyQueues map[string]*Queue
	// No lease with a fence above flushedFence is on disk.
	flushedFence uint64
}

// Open loads the machine stored in kv.
func Open(kv KV) *Machine {
	m := &Machine{
		State: State{
			kv:            kv,
			chunkCache:    newChunkCache(),
			counters:      new(leasepb.Counters),
			queues:        map[string]*Queue{},
			jobs:          map[uint64]*Job{},
			leases:        map[uint64]*leasepb.Lease{},
			leasesByAgent: map[string]*AgentLeases{},

			partitionCache: newPartitionCache(),
		},
		dirtyLeases: map[uint64]struct{}{},
		dirtyQueues: map[string]*Queue{},
	}
	m.readMessage(key(countersKey), m.counters)
	m.flushedFence = m.counters.LastFence
	m.scanPrefix(key(queueSpecPrefix), func(_ key, value []byte) bool {
		q := &Queue{QueueSpec: codec.Decode(value, new(leasepb.QueueSpec)), QueueProgress: new(leasepb.QueueProgress)}
		m.readMessage(encodeQueueProgressKey(q.Name), q.QueueProgress)
		m.queues[q.Name] = q
		return true
	})
	m.scanPrefix(key(activeJobPrefix), func(k key, _ []byte) bool {
		j := m.loadJob(k.decodeLastID())
		m.jobs[j.Id] = j
		j.updateSharedCap()
		return true
	})
	m.scanPrefix(key(leasePrefix), func(_ key, value []byte) bool {
		l := codec.Decode(value, new(leasepb.Lease))
		m.registerLease(l)
		m.loadLeasedRows(l)
		return true
	})
	return m
}

// Apply runs one command with the behaviour of a command version. A command that returns an error has no effect.
func (m *Machine) Apply(version uint32, now Time, command *leasepb.Command) (reply *leasepb.Reply, err error) {
	m.version, m.now = version, now
	reply = new(leasepb.Reply)
	switch c := command.Command.(type) {
	case *leasepb.Command_SetClusterId:
		m.setClusterID(c.SetClusterId.Cluster)
	case *leasepb.Command_PutQueue:
		err = m.putQueue(c.PutQueue)
	case *leasepb.Command_DeleteQueue:
		err = m.deleteQueue(c.DeleteQueue)
	case *leasepb.Command_Begin:
		err = m.beginUpload(c.Begin, reply)
	case *leasepb.Command_Append:
		err = m.appendChunk(c.Append, reply)
	case *leasepb.Command_Commit:
		err = m.commitUpload(c.Commit, reply)
	case *leasepb.Command_Add:
		err = m.addRecords(c.Add, reply)
	case *leasepb.Command_Control:
		err = m.controlJob(c.Control)
	case *leasepb.Command_Edit:
		err = m.editRecord(c.Edit)
	case *leasepb.Command_Grant:
		m.grantLease(c.Grant, reply)
	case *leasepb.Command_Renew:
		err = m.renewLeases(c.Renew, reply)
	case *leasepb.Command_Release:
		err = m.releaseLease(c.Release, reply)
	case *leasepb.Command_Expire:
		m.expireLeases(c.Expire.Fences)
	case *leasepb.Command_Reclaim:
		m.reclaimLeases(c.Reclaim.Fences)
	case *leasepb.Command_Step:
		m.stepJob(c.Step)
	case *leasepb.Command_ExpirePartitions:
		m.expirePartitions()
	default:
		panic(fmt.Sprintf("unknown lease command in an entry of command version %d", version))
	}
	return reply, err
}

// EvictInactiveJobs writes the jobs that readers look up on disk: those with a new spec,
// and those that became inactive, which it also evicts. Call it between Apply and any read.
func (m *Machine) EvictInactiveJobs() {
	for _, j := range m.changedJobs {
		j.isChanged = false
		if j.isSpecDirty || j.isInactive() {
			m.flushJob(j)
		} else if !j.isProgressDirty {
			j.isProgressDirty = true
			m.dirtyJobs = append(m.dirtyJobs, j)
		}
	}
	m.changedJobs = nil
}

// Flush writes all in-memory changes to the KV. Neither the machine's behaviour nor
// the final stored state depends on how often Flush and EvictInactiveJobs are called.
func (m *Machine) Flush() {
	m.EvictInactiveJobs()
	for _, j := range m.dirtyJobs {
		if j.isProgressDirty {
			m.flushJob(j)
		}
	}
	for _, q := range m.dirtyQueues {
		m.writeMessage(encodeQueueProgressKey(q.Name), q.QueueProgress)
	}
	for fence := range m.dirtyLeases {
		if l := m.leases[fence]; l != nil {
			m.writeMessage(encodeLeaseKey(fence), l)
		} else {
			m.kv.Delete(encodeLeaseKey(fence))
		}
	}
	m.flushPartitions()
	m.writeMessage(key(countersKey), m.counters)
	m.flushedFence = m.counters.LastFence
	m.dirtyJobs = nil
	clear(m.dirtyQueues)
	clear(m.dirtyLeases)
}

// encodeError returns the string that the current command version stores for an error of package cause.
func (m *Machine) encodeError(err error) string { return cause.Encode(err, m.version) }
