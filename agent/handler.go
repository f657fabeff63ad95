// Package agent serves a queue: it leases records from the cluster, runs a [Handler] on them
// concurrently, renews their leases and reports their outcomes.
package agent

import (
	"context"
	"iter"
)

// A Handler processes records. Most programs get one from [Func], [Each] or [Batch], and add middleware with [Wrap].
//
// A handler that also has the method MaxBatch() int receives up to that many records per call when it
// is fast, and should iterate over them with [InTurn]. Any other handler receives one record per call,
// as does every handler when the job has a timeout.
type Handler interface {
	// Handle processes records, which belong to one job, in order. It calls report as each record finishes,
	// from one goroutine at a time and before it returns. Unreported records are handed back without
	// using an attempt. report copies the data that it retains. Handle may retain the records, but not the slice.
	//
	// ctx is cancelled by a timeout, a lost lease, a cancelled job or a forced shutdown. slot is 0-based.
	// Calls for the same slot overlap only if an earlier call ignores its ctx.
	Handle(ctx context.Context, slot int, records []*Record, report func(i int, o Outcome))
}

// InTurn yields the records of a Handle call, and marks each as started. It stops early if ctx is done or
// the agent has reclaimed the remaining records, which it does to move them to a free slot when
// one record is slow. Without InTurn, all of a call's records count as started.
func InTurn(ctx context.Context, records []*Record) iter.Seq2[int, *Record] {
	return func(yield func(int, *Record) bool) {
		call, _ := ctx.Value(invocationKey{}).(*invocation)
		for i, r := range records {
			if ctx.Err() != nil || call != nil && !call.tryStartRecord(r) || !yield(i, r) {
				return
			}
		}
	}
}
