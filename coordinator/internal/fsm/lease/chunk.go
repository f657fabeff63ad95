package lease

import (
	"bytes"
	"sync"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Chunk is a stored sequence of records or results, for rows First to Last.
// It is immutable, so it may be retained and used from any goroutine.
type Chunk struct {
	First, Last int64
	Data        []byte
	// Size is the uncompressed size in bytes.
	Size int

	getItems func() *chunk.Items
}

// At returns the item of row and its source line. The first call decompresses the chunk.
// The item of an erased record is empty.
func (c *Chunk) At(row int64) (item []byte, line int64) {
	items, i := c.getItems(), int(row-c.First)
	return items.At(i), items.GetLine(i)
}

// GetChunk returns the chunk that contains the record of row. It may return nil once retention has deleted that chunk.
func (s *State) GetChunk(jobID uint64, row int64) *Chunk {
	return s.findChunk(jobID, recordChunkKind, row)
}

// findChunk returns the chunk of a kind that contains row, or nil.
func (s *State) findChunk(jobID uint64, kind byte, row int64) *Chunk {
	if c := s.seekChunk(jobID, kind, row); c != nil && c.First <= row {
		return c
	}
	return nil
}

// seekChunk returns the first chunk of a kind that ends at or after row, or nil.
func (s *State) seekChunk(jobID uint64, kind byte, row int64) *Chunk {
	if c := s.chunkCache.getChunk(jobID, kind, row); c != nil {
		return c
	}
	var lastRow int64
	var data []byte
	prefix := encodeDataPrefix(jobID, kind)
	s.scanRange(prefix.withNumber(row), prefix.getUpperBound(), func(k key, value []byte) bool {
		lastRow, data = k.decodeLastNumber(), bytes.Clone(value)
		return false
	})
	if lastRow == 0 {
		return nil
	}
	itemCount, size := measureChunk(data)
	c := &Chunk{
		First: lastRow - int64(itemCount) + 1, Last: lastRow, Data: data, Size: size,
		getItems: sync.OnceValue(func() *chunk.Items { return decodeChunk(data) }),
	}
	s.chunkCache.addChunk(jobID, kind, c)
	return c
}

// seekChunkEnd returns the last row of the first record chunk that ends at or after row, or 0. It reads no value.
func (s *State) seekChunkEnd(jobID uint64, row int64) int64 {
	prefix := encodeDataPrefix(jobID, recordChunkKind)
	if k := s.kv.Seek(prefix.withNumber(row), prefix.getUpperBound()); k != nil {
		return key(k).decodeLastNumber()
	}
	return 0
}

func (s *State) readUntrackedResult(j *Job, row int64) (result []byte) {
	if c := s.findChunk(j.Id, resultChunkKind, row); c != nil {
		result, _ = c.At(row)
	}
	return result
}

// storeRecordChunk appends the records of an encoded chunk to a job, with the status Waiting.
func (m *Machine) storeRecordChunk(j *Job, data []byte) {
	recordCount, size := measureChunk(data)
	delta := &pb.Counts{Total: int64(recordCount), Waiting: int64(recordCount)}
	addCounts(j.Counts, delta, 1)
	if j.State != Uploading {
		addCounts(j.Queue.Counts, delta, 1)
	}
	j.Bytes += int64(size)
	m.kv.Set(encodeChunkKey(j.Id, recordChunkKind, j.Counts.Total), data)
}

// The leader validates every chunk before proposing it, so an invalid one here means corruption.

func measureChunk(data []byte) (itemCount, uncompressedBytes int) {
	itemCount, uncompressedBytes, err := chunk.ReadCountAndSize(data)
	codec.PanicIfCorrupt(err)
	return itemCount, uncompressedBytes
}

func decodeChunk(data []byte) *chunk.Items {
	items, err := chunk.Decode(data)
	codec.PanicIfCorrupt(err)
	return items
}
