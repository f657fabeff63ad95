package history

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A batch collects writes for one Store.Put. A directory store can stop partway through,
// so callers add last the entry whose absence makes the operation repeat.
type batch struct {
	store   Store
	entries []Entry
	err     error // the first error, which commit returns
}

// set writes value under key unless it is already there. A nil value deletes the key.
func (b *batch) set(key string, value []byte) {
	entry, err := b.store.Get(key)
	if b.err = cmp.Or(b.err, err); !slices.Equal(entry.Value, value) {
		b.entries = append(b.entries, Entry{key, value, entry.Version})
	}
}

func (b *batch) setFile(key string, f *pb.File) { b.set(key, b.marshalFile(f)) }

// setRun replaces entry with f, on condition that entry still has the version that was read.
func (b *batch) setRun(entry Entry, f *pb.File) {
	b.entries = append(b.entries, Entry{entry.Key, b.marshalFile(f), entry.Version})
}

func (b *batch) marshalFile(f *pb.File) []byte {
	value, err := proto.Marshal(f)
	b.err = cmp.Or(b.err, err)
	return value
}

func (b *batch) commit(ctx context.Context) error {
	if b.err != nil || len(b.entries) == 0 {
		return b.err
	}
	return b.store.Put(ctx, b.entries...)
}
