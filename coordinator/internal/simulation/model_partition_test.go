package simulation

import (
	"cmp"
	"encoding/json/v2"
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A partitioning is a partition key's formula, and the same function in Go. In a world that has one, every queue does.
type partitioning struct {
	formula string
	getKey  func(fields) string
}

type modelKey struct {
	// records are those of committed jobs, in submission order.
	records    []*record
	startTimes []int64
	holdUntil  int64
	blocker    *record
}

func (w *world) setPartitioning(p partitioning) {
	if w.partitioning = p; w.model != nil {
		w.model.partitioning = p
	}
}

// addPartitionKeys computes the keys of a command's records, as package validation does for a request.
func (w *world) addPartitionKeys(command *leasepb.Command) {
	if w.partitioning.formula == "" {
		return
	}
	computeKey := func(text []byte) *leasepb.ComputedKey {
		var f fields
		w.requireNoError(json.Unmarshal(text, &f))
		return &leasepb.ComputedKey{Formula: w.partitioning.formula, Key: w.partitioning.getKey(f)}
	}
	switch c := command.GetCommand().(type) {
	case *leasepb.Command_Append:
		items, err := chunk.Decode(c.Append.Chunk)
		w.requireNoError(err)
		var keys chunk.Builder
		for i := range items.Len() {
			if slices.ContainsFunc(c.Append.BadRows, func(badRow *leasepb.BadRow) bool { return badRow.Row == c.Append.FirstRow+int64(i) }) {
				keys.Add(nil, 0)
			} else {
				keys.Add([]byte(computeKey(items.At(i)).Key), 0)
			}
		}
		c.Append.PartitionKeys = keys.Finish()
	case *leasepb.Command_Add:
		c.Add.Keys = nil
		for _, record := range c.Add.Records {
			c.Add.Keys = append(c.Add.Keys, computeKey(record))
		}
	case *leasepb.Command_Edit:
		if len(c.Edit.Fields) > 0 {
			c.Edit.Key = computeKey(c.Edit.Fields)
		}
	case *leasepb.Command_Release:
		for _, o := range c.Release.Outcomes {
			o.EmitKeys = map[int32]*leasepb.ComputedKey{}
			for i, emit := range o.Emit {
				o.EmitKeys[int32(i)] = computeKey([]byte(emit.Record))
			}
		}
	}
}

// getKey returns the state of a record's key, or nil if its queue has no partition key.
func (m *model) getKey(r *record) *modelKey {
	q := r.job.queue
	if q.settings.GetPartitionKey() == "" {
		return nil
	}
	name := m.partitioning.getKey(r.base)
	if q.keys[name] == nil {
		q.keys[name] = new(modelKey)
	}
	return q.keys[name]
}

func (m *model) submitToKeys(records ...*record) {
	for _, r := range records {
		if key := m.getKey(r); key != nil {
			key.records = append(key.records, r)
		}
	}
}

func (k *modelKey) hasBlocker() bool {
	return k.blocker != nil && k.blocker.status == lease.Failed && !k.blocker.job.deleted && !k.blocker.job.cancelled
}

func (k *modelKey) countLeased() (leasedCount int) {
	for _, r := range k.records {
		if r.status == lease.Leased {
			leasedCount++
		}
	}
	return leasedCount
}

// getKeyViolation returns why the cap, hold or order of its key does not let r start, or "".
func (m *model) getKeyViolation(r *record) string {
	key, settings := m.getKey(r), r.job.queue.settings
	if key == nil {
		return ""
	}
	limit, isOverridden := settings.KeyMaxActive[m.partitioning.getKey(r.base)]
	if !isOverridden {
		limit = settings.GetMaxActivePerKey()
	}
	switch {
	case m.wall < key.holdUntil:
		return "its key is on hold"
	case settings.GetOrdered() && key.hasBlocker() && !settings.GetContinueAfterFailure():
		return "its key is blocked"
	case settings.GetOrdered() && key.records[slices.IndexFunc(key.records, (*record).isUnfinished)] != r:
		return "its key has an earlier record"
	case (settings.GetOrdered() || limit > 0) && key.countLeased() >= int(cmp.Or(limit, 1)):
		return "its key is at its cap"
	}
	return ""
}

// startWithKey requires that the limits of its key let r start.
func (m *model) startWithKey(r *record) {
	key, settings := m.getKey(r), r.job.queue.settings
	if key == nil {
		return
	}
	violation := m.getKeyViolation(r)
	m.require(violation == "", "%v was leased, although %s", r, violation)
	rate, isOverridden := settings.KeyRates[m.partitioning.getKey(r.base)]
	if !isOverridden {
		rate = settings.RatePerKey
	}
	key.startTimes = m.recordStart(key.startTimes, rate)
}

func (m *model) blockKey(r *record) {
	settings := r.job.queue.settings
	if key := m.getKey(r); settings.GetOrdered() && !settings.GetContinueAfterFailure() && !key.hasBlocker() {
		key.blocker = r
	}
}

func (m *model) unblockKey(r *record) {
	if key := m.getKey(r); key != nil && key.blocker == r {
		key.blocker = nil
	}
}

// updateKeyLimits applies the maps of patch, which overlayFields would replace.
func (q *modelQueue) updateKeyLimits(old, patch *pb.QueueSettings) {
	q.settings.KeyMaxActive, q.settings.KeyRates = map[string]int32{}, map[string]*pb.Rate{}
	for _, from := range []*pb.QueueSettings{old, patch} {
		maps.Copy(q.settings.KeyMaxActive, from.KeyMaxActive)
		maps.Copy(q.settings.KeyRates, from.KeyRates)
	}
	maps.DeleteFunc(q.settings.KeyMaxActive, func(_ string, limit int32) bool { return limit < 0 })
	maps.DeleteFunc(q.settings.KeyRates, func(_ string, rate *pb.Rate) bool { return rate.Count < 0 })
	if patch.RatePerKey != nil || len(patch.KeyRates) > 0 {
		for _, key := range q.keys {
			key.startTimes = nil
		}
	}
}

// compareKeys checks the counts and the blocker of each key of a queue.
func (m *model) compareKeys(v fsm.View, q *lease.Queue) {
	for name, key := range m.getQueue(q.Name).keys {
		var expected, actual lease.PartitionCounts
		for _, r := range key.records {
			switch {
			case r.status == lease.Leased:
				expected.Leased++
			case r.status == statusPending && r.observedStatus == lease.Delayed:
				expected.Delayed++
			case r.status == statusPending:
				expected.Ready++
			}
		}
		p := v.GetPartition(lease.PartitionID{Queue: q.Name, Key: name})
		if p != nil {
			actual = v.CountPartitionRecords(p)
		}
		if p == nil && key.holdUntil <= m.wall {
			key.holdUntil = 0 // the hold of a deleted key does not return if the wall clock is set back
		}
		m.require(actual == expected, "key %s of queue %s has %+v, expected %+v", name, q.Name, actual, expected)
		isBlocked := key.hasBlocker() && !q.Settings.GetContinueAfterFailure()
		m.require(isBlocked == (p != nil && v.IsBlocked(q, p)), "key %s of queue %s is %v, but its blocker is %v", name, q.Name, p, key.blocker)
	}
}

// isKeyRunnable reports whether the key of r, if it has one, lets r start now.
func (w *world) isKeyRunnable(r *record) bool {
	if w.model.getKey(r) == nil {
		return true
	}
	v := w.getView()
	q, err := v.GetQueue(r.job.queue.name)
	w.requireNoError(err)
	quota := v.GetPartitionQuota(q, v.GetPartition(lease.PartitionID{Queue: q.Name, Key: w.partitioning.getKey(r.base)}), w.wall)
	isRateLimited := quota.Reason == pb.WaitReason_WAIT_REASON_RATE
	return !isRateLimited && w.model.getKeyViolation(r) == ""
}

// checkNoKeyRemains runs when every record has ended. Only a key with a failed blocker may still have state.
func (w *world) checkNoKeyRemains() {
	v := w.getView()
	for q := range v.ListQueues() {
		for name := range v.ScanQueueKeys(q, "") {
			w.model.require(w.model.getQueue(q.Name).keys[name].hasBlocker(), "key %s of queue %s remains without a record", name, q.Name)
		}
	}
}
