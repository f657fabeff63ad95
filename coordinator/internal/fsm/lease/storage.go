package lease

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
)

// KV is an ordered key-value store, as package kvstore implements it.
type KV interface {
	Get(key []byte) []byte
	Scan(low, high []byte, visit func(key, value []byte) bool)
	Seek(low, high []byte) []byte
	Set(key, value []byte)
	Delete(key []byte)
	SingleDelete(key []byte)
	DeleteRange(low, high []byte)
}

// readMessage decodes the value of k into message, and reports whether k exists.
func (s *State) readMessage(k key, message proto.Message) bool {
	value := s.kv.Get(k)
	if value != nil {
		codec.Decode(value, message)
	}
	return value != nil
}

func (m *Machine) writeMessage(k key, message proto.Message) { m.kv.Set(k, codec.Encode(message)) }

// scanPrefix visits the keys that start with prefix, until visit returns false.
func (s *State) scanPrefix(prefix key, visit func(k key, value []byte) bool) {
	s.scanRange(prefix, prefix.getUpperBound(), visit)
}

// scanRange visits the keys in [low, high), until visit returns false.
func (s *State) scanRange(low, high key, visit func(k key, value []byte) bool) {
	s.kv.Scan(low, high, func(k, value []byte) bool { return visit(k, value) })
}

// deletePrefix deletes the keys that start with prefix. It uses point deletes for a few
// small entries, because each unflushed range delete slows down every read.
func (m *Machine) deletePrefix(prefix key) {
	const maxKeys, maxBytes = 32, 128 << 10
	var keys []key
	valueBytes := 0
	isSmall := func() bool { return len(keys) <= maxKeys && valueBytes <= maxBytes }
	m.scanPrefix(prefix, func(k key, value []byte) bool {
		keys = append(keys, slices.Clone(k))
		valueBytes += len(value)
		return isSmall()
	})
	if !isSmall() {
		m.kv.DeleteRange(prefix, prefix.getUpperBound())
		return
	}
	for _, k := range keys {
		m.kv.Delete(k)
	}
}
