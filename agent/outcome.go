package agent

import (
	"encoding/json"

	"time"
)

// An Outcome is the result of processing a record. The zero value marks the record as done.
//
// If Err is set, the attempt failed. Otherwise Delete deletes the record; Release, Delay or Hold
// releases it for another lease; and any other value marks it as done.
type Outcome struct {
	// Result is stored with a done record: any JSON value of at most 1 MiB.
	Result json.RawMessage
	// Err fails the attempt. The record is retried if it has attempts remaining.
	Err error
	// Permanent, with Err, fails the record without a retry.
	Permanent bool
	// ExitStatus is the command's exit status, if a command ran.
	ExitStatus *int
	// Delay prevents the record from being leased for this duration. With Err it replaces the backoff.
	Delay time.Duration
	// Hold prevents any record of the same job from starting for this duration, as after an HTTP 429.
	// In a queue with a partition key, it applies to the record's key instead.
	Hold time.Duration
	// HoldJob makes Hold apply to the whole job, even in a queue with a partition key.
	HoldJob bool
	// Release makes the record leasable again and resets its attempts.
	Release bool
	// Delete counts the record as done and deletes it.
	Delete bool
	// Save is a JSON object to merge into the record.
	Save json.RawMessage
	// Emit adds records in the same commit, unless the attempt failed.
	Emit []Emit
}

// An Emit is a record for a queue's standing job.
type Emit struct {
	Queue  string
	Record json.RawMessage
}
