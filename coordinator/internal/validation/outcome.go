package validation

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/payload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxOutcomeBytes bounds the results and saves of one request, uncompressed and counted for each record that they apply to.
	maxOutcomeBytes = 32 << 20
	// A save is parsed and merged on every replica, so saves have lower limits: for a request, and for one record in it.
	maxSaveBytes, maxSavesPerRecord = 4 << 20, 4
	// MaxEmitWork bounds the emits of one commit, in writes: one for each record and one for each of its index entries.
	MaxEmitWork = 1 << 17
)

// OutcomeRules are the checks of outcomes that depend on their caller and cluster.
type OutcomeRules struct {
	ClusterID string
	// AuthorizeQueue rejects a queue that the caller may not emit to.
	AuthorizeQueue func(queue string) error
	// ReserveDisk rejects data for which the members have no disk space.
	ReserveDisk func(bytes int64) error
}

// An OutcomeDecoder converts the outcomes of one request to commands.
type OutcomeDecoder struct {
	validators *Cache
	rules      OutcomeRules

	fence                 uint64
	leaseValidator        *Validator // of the lease's queue, once needed
	emitValidator         *Validator // of the last emit's queue
	totalBytes, saveBytes int64
}

// NewOutcomeDecoder returns a decoder for one request.
func (c *Cache) NewOutcomeDecoder(rules OutcomeRules) *OutcomeDecoder {
	return &OutcomeDecoder{validators: c, rules: rules}
}

func (d *OutcomeDecoder) selectLease(id string) (err error) {
	d.fence, err = ids.ParseLease(d.rules.ClusterID, id)
	d.leaseValidator = nil
	return err
}

// DecodeRelease converts a call of Release. One invalid outcome rejects them all.
func (d *OutcomeDecoder) DecodeRelease(request *pb.ReleaseRequest) (*leasepb.Release, error) {
	if err := cmp.Or(d.selectLease(request.Lease), CheckDuration("busy", request.Busy), CheckRange("the number of outcomes", len(request.Outcomes), 0, limits.MaxLeaseRecords)); err != nil {
		return nil, err
	}
	release := &leasepb.Release{Fence: d.fence, HandlerNanos: int64(request.Busy.AsDuration())}
	emitWork := 0
	for _, in := range getOutcomes(request) {
		outcome, err := d.decodeOutcome(in)
		if err != nil {
			return nil, err
		}
		if emitWork += d.getEmitWork(outcome); emitWork > MaxEmitWork {
			return nil, apierror.LimitReached.Errorf("the emitted records of one Release, and their index entries, exceed %d; release fewer records at a time", MaxEmitWork)
		}
		release.Outcomes = append(release.Outcomes, outcome)
	}
	return release, nil
}

// getOutcomes returns a request's outcomes. Having none means releasing every record unchanged.
func getOutcomes(request *pb.ReleaseRequest) []*pb.Outcome {
	if len(request.Outcomes) == 0 {
		return []*pb.Outcome{{}}
	}
	return request.Outcomes
}

// DecodeRenew converts a call of Renew.
func (d *OutcomeDecoder) DecodeRenew(request *pb.RenewRequest) (*leasepb.Renew, error) {
	duration, err := ParseLeaseDuration(request.Duration, 0)
	if err := cmp.Or(d.selectLease(request.Lease), err, CheckRange("the number of saves", len(request.Saves), 0, limits.MaxLeaseRecords)); err != nil {
		return nil, err
	}
	renew := &leasepb.Renew{Fences: []uint64{d.fence}, Duration: int64(duration)}
	savesByRecord, maxSavesForOne, savesForAll := map[[2]int64]int{}, 0, 0
	for _, save := range request.Saves {
		outcome, err := d.decodeOutcome(&pb.Outcome{RecordId: save.RecordId, Save: save.Fields})
		if err != nil {
			return nil, err
		}
		if id := [2]int64{int64(outcome.Job), outcome.FirstRow}; outcome.Job == 0 {
			savesForAll++
		} else {
			savesByRecord[id]++
			maxSavesForOne = max(maxSavesForOne, savesByRecord[id])
		}
		if savesForAll+maxSavesForOne > maxSavesPerRecord {
			return nil, apierror.LimitReached.Errorf("more than %d saves in one Renew apply to the same record; merge their fields into one save", maxSavesPerRecord)
		}
		renew.Saves = append(renew.Saves, outcome)
	}
	return renew, nil
}

// decodeOutcome returns an outcome as the log holds it. With an error, the outcome
// still identifies its records, or is nil if record_id is what is invalid.
func (d *OutcomeDecoder) decodeOutcome(in *pb.Outcome) (outcome *leasepb.Outcome, err error) {
	outcome = &leasepb.Outcome{Action: cmp.Or(in.Action, pb.Action_ACTION_RELEASE), ExitStatus: in.ExitStatus, Hold: int64(in.Hold.AsDuration()), HoldJob: in.HoldJob}
	if in.RecordId != "" {
		outcome.Job, outcome.FirstRow, err = ids.ParseRecord(in.RecordId)
		if err := cmp.Or(err, CheckRange("the job", int64(outcome.Job), 1, 1<<62)); err != nil {
			return nil, err
		}
		outcome.Count = 1
		if err := CheckRange("count", in.Count, 0, limits.MaxLeaseRecords); err != nil {
			return outcome, err
		}
		outcome.Count = int64(max(in.Count, 1))
	}
	if err := cmp.Or(checkFieldsMatchAction(in, outcome.Action), CheckDuration("delay", in.Delay), CheckDuration("hold", in.Hold), d.reserveBytes(in, outcome)); err != nil {
		return outcome, err
	}
	if in.Delay != nil {
		outcome.Delay = new(int64(in.Delay.AsDuration()))
	}
	if isFailure(outcome.Action) {
		outcome.Error = NormalizeError(in.Error)
		outcome.Cause = extractCause(outcome.Error)
	}
	return outcome, cmp.Or(d.decodeSave(in, outcome), d.decodeEmits(in, outcome), decodeResults(in, outcome))
}

func isFailure(action pb.Action) bool {
	return action == pb.Action_ACTION_RETRY || action == pb.Action_ACTION_FAIL
}

// checkFieldsMatchAction rejects fields that an action would otherwise drop silently.
func checkFieldsMatchAction(in *pb.Outcome, action pb.Action) error {
	var unusedField string
	switch {
	case pb.Action_name[int32(action)] == "":
		return apierror.InvalidRequest.Errorf("%d is not an action", action)
	case len(in.Result)+len(in.Results) > 0 && action != pb.Action_ACTION_DONE && action != pb.Action_ACTION_DELETE:
		unusedField = "a result"
	case in.Error != "" && !isFailure(action):
		unusedField = "an error"
	case in.Delay.AsDuration() > 0 && action != pb.Action_ACTION_RELEASE && action != pb.Action_ACTION_RETRY:
		unusedField = "a delay"
	case len(in.Emit) > 0 && (isFailure(action) || action == pb.Action_ACTION_HAND_BACK):
		unusedField = "records to emit"
	default:
		return nil
	}
	return apierror.InvalidRequest.Errorf("an outcome with %v cannot have %s", action, unusedField)
}

// reserveBytes counts the bytes that an outcome makes every replica write.
func (d *OutcomeDecoder) reserveBytes(in *pb.Outcome, outcome *leasepb.Outcome) error {
	recordCount := outcome.Count
	if len(in.Result)+len(in.Save)+len(in.Error) > 0 && outcome.Job == 0 {
		d.validators.state.Read(func(v fsm.View) { recordCount = lease.CountRecords(v.GetLease(d.fence)) })
	}
	// The state machine rejects an outcome with more than chunk.MaxBytes.
	saveBytes := min(int64(len(in.Save))*recordCount, chunk.MaxBytes)
	bytes := min(saveBytes+int64(len(in.Result))*recordCount, chunk.MaxBytes)
	if len(in.Results) > 0 {
		_, uncompressedBytes, _ := chunk.ReadCountAndSize(in.Results) // decodeResults reports an invalid chunk
		bytes += int64(uncompressedBytes)
	}
	if d.saveBytes+saveBytes > maxSaveBytes {
		return apierror.LimitReached.Errorf("the saves of one request exceed %d MiB, counted for each record that they apply to; send fewer at a time", maxSaveBytes>>20)
	}
	if d.totalBytes+bytes > maxOutcomeBytes {
		return apierror.LimitReached.Errorf("the results and saves of one request exceed %d MiB uncompressed; send fewer outcomes at a time", maxOutcomeBytes>>20)
	}
	d.totalBytes, d.saveBytes = d.totalBytes+bytes, d.saveBytes+saveBytes
	bytes += int64(min(len(in.Error), limits.MaxErrorBytes)) * recordCount
	for _, emit := range in.Emit {
		bytes += int64(len(emit.Record))
	}
	if bytes == 0 {
		return nil
	}
	if err := d.rules.ReserveDisk(bytes); err != nil {
		return diskFullError{err}
	}
	return nil
}

// diskFullError marks an outcome that is valid, but cannot be stored now.
type diskFullError struct{ error }

func (e diskFullError) Unwrap() error { return e.error }

func (d *OutcomeDecoder) getEmitValidator(queue string) (*Validator, error) {
	if d.emitValidator == nil || d.emitValidator.Queue != queue {
		validator, err := d.validators.Get(queue)
		if err := cmp.Or(d.rules.AuthorizeQueue(queue), err); err != nil {
			return nil, err
		}
		d.emitValidator = validator
	}
	return d.emitValidator, nil
}

// getEmitWork returns a decoded outcome's share of MaxEmitWork.
func (d *OutcomeDecoder) getEmitWork(outcome *leasepb.Outcome) (work int) {
	for _, emit := range outcome.Emit {
		if validator, err := d.getEmitValidator(emit.Queue); err == nil {
			work += 1 + len(validator.Settings.GetIndexes())
			if validator.partitionKey != nil {
				work += partitionWrites
			}
		}
	}
	return work
}

func (d *OutcomeDecoder) decodeSave(in *pb.Outcome, outcome *leasepb.Outcome) (err error) {
	if in.Save == "" {
		return nil
	}
	if d.leaseValidator == nil {
		var queue string
		d.validators.state.Read(func(v fsm.View) { queue = v.GetLease(d.fence).GetQueue() })
		if queue == "" {
			return nil // the state machine rejects the command, or recognizes it as a retry
		}
		if d.leaseValidator, err = d.validators.Get(queue); err != nil {
			return err
		}
	}
	outcome.Save, err = d.leaseValidator.NormalizeSave(in.Save)
	return err
}

func (d *OutcomeDecoder) decodeEmits(in *pb.Outcome, outcome *leasepb.Outcome) error {
	if err := CheckRange("the number of emitted records", len(in.Emit), 0, chunk.MaxItems); err != nil {
		return err
	}
	for i, emit := range in.Emit {
		validator, err := d.getEmitValidator(emit.Queue)
		if err != nil {
			return err
		}
		var key *leasepb.ComputedKey
		record, err := payload.NormalizeEmit(i, emit.Queue, []byte(emit.Record), func(text []byte) (record []byte, err error) {
			record, key, err = validator.NormalizeRecord(text)
			return record, err
		})
		if err != nil {
			return err
		}
		outcome.Emit = append(outcome.Emit, &pb.Emit{Queue: emit.Queue, Record: string(record)})
		if key != nil {
			if outcome.EmitKeys == nil {
				outcome.EmitKeys = make(map[int32]*leasepb.ComputedKey, len(in.Emit))
			}
			outcome.EmitKeys[int32(i)] = key
		}
	}
	return nil
}

// invalidResultError marks an error in one result of a chunk.
type invalidResultError struct{ error }

func (e invalidResultError) Unwrap() error { return e.error }

var itemsPool = sync.Pool{New: func() any { return new(chunk.Items) }}

func decodeResults(in *pb.Outcome, outcome *leasepb.Outcome) (err error) {
	if outcome.Result, err = payload.NormalizeResult([]byte(in.Result)); err != nil || len(in.Results) == 0 {
		return err
	}
	items := itemsPool.Get().(*chunk.Items)
	defer itemsPool.Put(items)
	if items.Load(in.Results) != nil || int64(items.Len()) != outcome.Count {
		return apierror.InvalidRequest.Errorf("results must be a chunk with an item for each of the outcome's %d rows", outcome.Count)
	}
	outcome.Results = in.Results
	isUnchanged := true
	for i := range items.Len() {
		result, err := payload.NormalizeResult(items.At(i))
		if err != nil {
			return invalidResultError{fmt.Errorf("row %d: %w", outcome.FirstRow+int64(i), err)}
		}
		isUnchanged = isUnchanged && len(result) == len(items.At(i))
	}
	if !isUnchanged {
		var builder chunk.Builder
		for i := range items.Len() {
			builder.Add(chunk.RemoveLineBreaks(items.At(i)), 0)
		}
		outcome.Results = builder.Finish()
	}
	return nil
}
