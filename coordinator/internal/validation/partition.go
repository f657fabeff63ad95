package validation

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxKeyFormulaBytes is small because each added or emitted record carries the formula in the log.
	maxKeyFormulaBytes = 256
	// partitionWrites is the most that a new key costs: its partition and its backlog, each created and then flushed.
	partitionWrites = 4
)

// CompilePartitionKey compiles the formula of a queue's partition key.
func CompilePartitionKey(source string) (*formula.PartitionKey, error) {
	if err := CheckRange("the length of the partition key's formula", len(source), 1, maxKeyFormulaBytes); err != nil {
		return nil, err
	}
	key, err := formula.CompilePartitionKey(source)
	if err != nil {
		return nil, apierror.InvalidFormula.Errorf("invalid partition key: %v", err)
	}
	return key, nil
}

// appendPartitionKey appends a normalized record's key, if the queue has a partition key. An error is a predicate.
func (v *Validator) appendPartitionKey(dst, record []byte) ([]byte, error) {
	if v.partitionKey == nil {
		return dst, nil
	}
	return v.partitionKey.AppendValidKey(dst, record)
}

// CheckKeyLimits validates the limits for each partition key and for named keys.
func CheckKeyLimits(settings *pb.QueueSettings) error {
	err := cmp.Or(CheckRange("max_active_per_key", settings.GetMaxActivePerKey(), 0, math.MaxInt32), CheckLimits(nil, settings.RatePerKey))
	for key := range settings.KeyMaxActive {
		err = cmp.Or(err, CheckRange("the length of a key in key_max_active", len(key), 1, formula.MaxPartitionKeyBytes))
	}
	for key, rate := range settings.KeyRates {
		if err = cmp.Or(err, CheckRange("the length of a key in key_rates", len(key), 1, formula.MaxPartitionKeyBytes)); rate.GetCount() >= 0 {
			err = cmp.Or(err, CheckLimits(nil, rate))
		}
	}
	return err
}

// CheckLeaseFilter rejects a filter on the leases of a partitioned queue. A key's next record that matched no filter
// would hide the records behind it.
func (v *Validator) CheckLeaseFilter(where string) error {
	if where != "" && v.partitionKey != nil {
		return apierror.InvalidRequest.Errorf("queue %q has a partition key, so it cannot be leased with a filter; submit each kind of record to a queue of its own", v.Queue)
	}
	return nil
}
