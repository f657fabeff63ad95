package raftnode

import (
	"encoding/binary"
	"math"
)

// currentTermKey is Raft's internal key for the term, which a restore must set.
const currentTermKey = "CurrentTerm"

// stableStore persists Raft's term and vote.
type stableStore struct{ log *logStore }

// Set stops the node if the write fails, but returns nil, because Raft would panic on an error. That is
// safe, because a stopped node sends and appends nothing.
func (s stableStore) Set(key, value []byte) error {
	if s.log.waitForSync(math.MaxUint64) == nil {
		_ = s.log.stopOnError(s.log.file.setValue(string(key), value))
	}
	return nil
}

func (s stableStore) Get(key []byte) ([]byte, error) {
	value, err := s.log.file.getValue(string(key))
	return value, s.log.stopOnError(err)
}

func (s stableStore) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

func (s stableStore) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if value == nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}
