package workload

import (
	"bytes"
	"fmt"
	"strconv"
	"sync/atomic"
)

// An IDSet is a bitmap of handled record ids. It is safe for concurrent use.
type IDSet struct {
	recordCount int64
	bitmap      []atomic.Uint64
}

// NewIDSet returns an empty IDSet for the ids 1 to recordCount.
func NewIDSet(recordCount int64) *IDSet {
	return &IDSet{recordCount: recordCount, bitmap: make([]atomic.Uint64, recordCount/64+1)}
}

// Mark parses the id of record and sets its bit.
func (s *IDSet) Mark(record []byte) error {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(record, []byte(idPrefix)), []byte(","))
	id, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil || id < 1 || id > s.recordCount {
		return fmt.Errorf("received a record that was not submitted: %.120q", record)
	}
	s.bitmap[id/64].Or(1 << (id % 64))
	return nil
}

// Check returns an error that identifies the first unhandled record, if any.
func (s *IDSet) Check() error {
	for id := int64(1); id <= s.recordCount; id++ {
		if s.bitmap[id/64].Load()&(1<<(id%64)) == 0 {
			return fmt.Errorf("record %d of %d never reached a handler", id, s.recordCount)
		}
	}
	return nil
}
