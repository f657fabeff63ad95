package formula

import (
	"fmt"
	"time"
)

// Limits on the evaluation of one row or record.
const (
	maxScratchBytes = 8 << 20   // text that formulas produce
	maxWorkBytes    = 256 << 20 // bytes that formulas read
)

// A Row holds the inputs and scratch memory of formulas, for one goroutine. Once its buffers have grown, evaluation
// does not allocate.
type Row struct {
	// Values has one value for each slot, null or of the slot's type.
	Values []Value
	// Now is the time of now() and today(), in the zone that they should use.
	Now time.Time

	scratch     []byte
	valueStack  []Value
	stringStack []string // the operand stack of concatenations
	workBytes   int
	err         error

	// A filter loads fields from record into Values lazily. isLenient makes an invalid value evaluate to null.
	record    string
	isLoaded  []bool
	isLenient bool
}

// Reset frees the memory of earlier results. Call it before each row.
func (r *Row) Reset() { r.scratch, r.workBytes = r.scratch[:0], 0 }

// recordError keeps the first error of an evaluation and returns null, so that closures need not check for errors.
func (r *Row) recordError(pos *position, message string) Value {
	if r.err == nil {
		r.err = newErrorAt(pos.source, pos.offset, message)
	}
	return Value{}
}

// rejectValue records that v is not of the expected kind, unless r is lenient. It returns null.
func (r *Row) rejectValue(pos *position, v Value, expected string) Value {
	if r.isLenient {
		return Value{}
	}
	return r.recordError(pos, fmt.Sprintf("%s is not %s", Quote(v.String()), expected))
}

// consumeWorkBudget adds byteCount to the bytes read, and reports whether the evaluation may continue.
func (r *Row) consumeWorkBudget(pos *position, byteCount int) bool {
	if r.workBytes += byteCount; r.workBytes > maxWorkBytes {
		r.recordWorkLimitError(pos)
	}
	return r.err == nil
}

// reserveScratch reports whether byteCount more bytes fit within maxScratchBytes, and records an error if not.
func (r *Row) reserveScratch(pos *position, byteCount int) bool {
	if len(r.scratch)+byteCount > maxScratchBytes {
		r.recordScratchLimitError(pos)
	}
	return r.err == nil
}

// recordWorkLimitError is a separate function so that chargeWork can be inlined.
func (r *Row) recordWorkLimitError(pos *position) {
	r.recordError(pos, fmt.Sprintf("the formula reads more than %d MiB of text for one record", maxWorkBytes>>20))
}

func (r *Row) recordScratchLimitError(pos *position) {
	r.recordError(pos, fmt.Sprintf("the formula produces more than %d MiB of text for one record", maxScratchBytes>>20))
}

// commitScratch takes r.scratch with text appended, and returns that text as a value. Earlier results stay valid when
// scratch is reallocated, because they reference the old array.
func (r *Row) commitScratch(extended []byte) Value {
	v := Text(BorrowString(extended[len(r.scratch):]))
	r.scratch = extended
	return v
}
