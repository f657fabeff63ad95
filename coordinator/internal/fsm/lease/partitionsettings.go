package lease

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// MaxKeyOverrides bounds each of a queue's maps of limits for named keys.
const MaxKeyOverrides = 1000

// removeNegativeOverrides deletes the overrides that an update set to a negative count. settings owns its maps.
func removeNegativeOverrides(settings *pb.QueueSettings) {
	maps.DeleteFunc(settings.KeyMaxActive, func(_ string, limit int32) bool { return limit < 0 })
	maps.DeleteFunc(settings.KeyRates, func(_ string, rate *pb.Rate) bool { return rate.GetCount() < 0 })
}

// clearPartitionSettings removes the fields that version 1 drops as unknown. A leader of that version may propose them.
func clearPartitionSettings(settings *pb.QueueSettings) {
	settings.PartitionKey, settings.Ordered, settings.ContinueAfterFailure = nil, nil, nil
	settings.MaxActivePerKey, settings.RatePerKey, settings.KeyMaxActive, settings.KeyRates = nil, nil, nil, nil
}

// checkPartitionSettings rejects new settings that the queue's jobs, or each other, would contradict.
func checkPartitionSettings(name string, old *Queue, settings *pb.QueueSettings) error {
	hasLimits := settings.GetMaxActivePerKey() > 0 || settings.RatePerKey.GetCount() > 0 || len(settings.KeyMaxActive)+len(settings.KeyRates) > 0
	caps := append(slices.Collect(maps.Values(settings.KeyMaxActive)), settings.GetMaxActivePerKey())
	switch {
	case old.JobCount > 0 && (settings.GetPartitionKey() != old.Settings.GetPartitionKey() || settings.GetOrdered() != old.Settings.GetOrdered()):
		return cause.New(cause.PartitionKeyFixed, name)
	case settings.GetPartitionKey() == "" && (hasLimits || settings.GetOrdered()):
		return cause.New(cause.NoPartitionKey, name)
	case settings.GetContinueAfterFailure() && !settings.GetOrdered():
		return cause.New(cause.QueueNotOrdered, name)
	case settings.GetOrdered() && slices.Max(caps) > 1:
		return cause.New(cause.OrderedConcurrency, name)
	case max(len(settings.KeyMaxActive), len(settings.KeyRates)) > MaxKeyOverrides:
		return cause.New(cause.TooManyKeyOverrides, name, MaxKeyOverrides)
	}
	return checkAdmissionSettings(name, settings, settings.Defaults)
}

// checkAdmissionSettings rejects the job settings that admit rows by their number. In a partitioned queue they would
// hide one key's records behind another's, or run a key's records out of order.
func checkAdmissionSettings(queue string, queueSettings *pb.QueueSettings, settings *pb.JobSettings) error {
	if queueSettings.GetPartitionKey() != "" && (settings.GetWatermark() > 0 || toNanos(settings.GetBlockInterval()) > 0 || settings.GetCanary() > 0) {
		return cause.New(cause.AdmissionWithPartitionKey, queue)
	}
	return nil
}

// checkPartitionedUpload rejects an upload that the partition key of a queue, which may be nil, does not allow.
func checkPartitionedUpload(q *Queue, c *pb.BeginUploadRequest) error {
	if q == nil {
		return nil
	}
	if c.Upsert && slices.ContainsFunc(q.PartitionKeyFields, func(name string) bool { return name != q.Settings.GetUnique() }) {
		return cause.New(cause.UpsertWithPartitionKey, q.Name)
	}
	return checkAdmissionSettings(q.Name, q.Settings, c.Settings)
}

// checkKeyFormula rejects keys that the leader computed before the formula of a queue, which may be nil, changed.
func checkKeyFormula(q *Queue, name string, computed *leasepb.ComputedKey) error {
	var current string
	if q != nil {
		current = q.Settings.GetPartitionKey()
	}
	if computed.GetFormula() != current {
		return cause.New(cause.PartitionKeyReplaced, name)
	}
	return nil
}

// getComputedKey returns the key of a command's record, or nil if no record of the command has one.
func getComputedKey(keys []*leasepb.ComputedKey, index int) *leasepb.ComputedKey {
	if len(keys) == 0 {
		return nil
	}
	return keys[index]
}

// checkKeyFieldsUnchanged rejects saved fields that would change an input of a record's partition key.
func (m *Machine) checkKeyFieldsUnchanged(r trackedRow, fields []byte) error {
	for _, name := range r.job.Queue.PartitionKeyFields {
		if getField(fields, name).Exists() && GetUniqueValue(fields, name) != GetUniqueValue(m.readRecord(r.job, r.rowNumber, r.Row).JSON(), name) {
			return cause.New(cause.PartitionKeyFieldChanged, name, r.job.QueueName)
		}
	}
	return nil
}
