// Package stall detects blocking operations, such as disk I/O, that never finish.
package stall

import "sync/atomic"

// Monitor counts blocking operations. It is safe for concurrent use, and the zero value is ready.
type Monitor struct{ startedCount, finishedCount atomic.Uint64 }

// Begin records the start of an operation. The caller must call End when it finishes.
func (m *Monitor) Begin() { m.startedCount.Add(1) }

// End records that an operation has finished.
func (m *Monitor) End() { m.finishedCount.Add(1) }

// NewDetector returns a function that reports whether an operation is in
// progress while none has finished since the function's previous call.
func (m *Monitor) NewDetector() (isStalled func() bool) {
	finishedCount := m.finishedCount.Load()
	return func() bool {
		previousCount := finishedCount
		startedCount := m.startedCount.Load()
		finishedCount = m.finishedCount.Load()
		return finishedCount == previousCount && startedCount > finishedCount
	}
}
