package client

import (
	"time"

	"github.com/sluice/sluice/internal/protocol/payload"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The values of Outcome.Action.
const (
	Release  = pb.Action_ACTION_RELEASE   // make the record leasable again, and reset its attempts
	Done     = pb.Action_ACTION_DONE      // the record succeeded
	Delete   = pb.Action_ACTION_DELETE    // the record succeeded; delete it
	Retry    = pb.Action_ACTION_RETRY     // this attempt failed
	Fail     = pb.Action_ACTION_FAIL      // the record failed permanently
	HandBack = pb.Action_ACTION_HAND_BACK // the record was not attempted; its attempt count is unchanged
)

// An Outcome tells [Lease.Release] what to do with a record. The zero value releases every record.
type Outcome struct {
	// RecordID selects one record. Empty selects every record that the lease still holds.
	RecordID string
	// Action is Release by default.
	Action pb.Action
	// Result, with Done, is stored as JSON.
	Result any
	// Error, with Retry or Fail, is the failure's message.
	Error string
	// Delay, with Release or Retry, prevents the record from being leased for this duration.
	Delay time.Duration
	// Hold prevents any record of the same job from starting for this duration.
	// In a queue with a partition key, it applies to the record's key instead.
	Hold time.Duration
	// HoldJob makes Hold apply to the whole job, even in a queue with a partition key.
	HoldJob bool
	// Save holds fields to merge into the record.
	Save any
	// Emit, with Release, Done or Delete of one record, adds records in the same commit.
	Emit []Emit
}

// An Emit is a record for a queue's standing job.
type Emit struct {
	Queue  string
	Record any
}

func (o Outcome) convertToProto() (encoded *pb.Outcome, err error) {
	encoded = &pb.Outcome{
		RecordId: rpc.ToValidUTF8(o.RecordID),
		Action:   o.Action,
		Error:    rpc.ToValidUTF8(o.Error),
		Delay:    rpc.NewOptionalDuration(o.Delay),
		Hold:     rpc.NewOptionalDuration(o.Hold),
		HoldJob:  o.HoldJob,
	}
	if o.Result != nil {
		if encoded.Result, err = encodeResult(o.Result); err != nil {
			return nil, err
		}
	}
	if o.Save != nil {
		if encoded.Save, err = encodeSave(o.Save); err != nil {
			return nil, err
		}
	}
	for i, emit := range o.Emit {
		record, err := encodeValue("the record for queue "+emit.Queue, emit.Record)
		if err == nil {
			record, err = payload.NormalizeEmit(i, emit.Queue, record, payload.NormalizeRecord)
		}
		if err != nil {
			return nil, err
		}
		encoded.Emit = append(encoded.Emit, &pb.Emit{Queue: rpc.ToValidUTF8(emit.Queue), Record: string(record)})
	}
	return encoded, nil
}

func encodeResult(result any) (string, error) {
	text, err := encodeValue("the result", result)
	if err == nil {
		text, err = payload.NormalizeResult(text)
	}
	return string(text), err
}

func encodeSave(fields any) (string, error) {
	text, err := encodeValue(`the value of "save"`, fields)
	if err == nil {
		text, err = payload.NormalizeSave(text, payload.NormalizeRecord)
	}
	return string(text), err
}
