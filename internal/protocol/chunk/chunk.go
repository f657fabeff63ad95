// Package chunk encodes consecutive records, or their results, as one immutable compressed value: the unit
// in which Sluice sends, replicates and stores them.
//
// A chunk is a codec byte (0 none, 1 a MinLZ block), the number of items as a uvarint, and the items
// encoded with that codec. An item is uvarint(length<<1 | hasLine), then its source line as a uvarint if
// hasLine is set, then its bytes. Without hasLine, the line is one more than the previous item's, or stays
// 0 for "no line".
package chunk

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/minio/minlz"
)

const (
	// TargetBytes is the recommended uncompressed size of a chunk.
	TargetBytes = 256 << 10
	// MaxBytes bounds a chunk before compression, so that it fits one gRPC message.
	MaxBytes = 3 << 20
	// MaxItems bounds the work that one chunk can cause.
	MaxItems = 8192

	codecNone  = 0
	codecMinLZ = 1

	// Below this, compression saves less than it costs.
	minCompressBytes = 256
)

// ErrCorrupt means that the data is not a chunk, or exceeds the limits.
var ErrCorrupt = errors.New("not a valid chunk")

// A Builder encodes items as a chunk. The zero value is ready to use.
type Builder struct {
	items     []byte
	scratch   []byte
	itemCount int
	lastLine  int64
}

// Add appends a copy of item. line is its line number in the source, or 0 if it has none.
func (b *Builder) Add(item []byte, line int64) {
	itemHeader := uint64(len(item)) << 1
	if line == getNextLine(b.lastLine) {
		b.items = binary.AppendUvarint(b.items, itemHeader)
	} else {
		b.items = binary.AppendUvarint(b.items, itemHeader|1)
		b.items = binary.AppendUvarint(b.items, uint64(line))
	}
	b.items = append(b.items, item...)
	b.lastLine = line
	b.itemCount++
}

// Len returns the number of items added.
func (b *Builder) Len() int { return b.itemCount }

// Size returns the uncompressed size of the added items, in bytes.
func (b *Builder) Size() int { return len(b.items) }

// IsFull reports whether the chunk has reached targetBytes or MaxItems.
func (b *Builder) IsFull(targetBytes int) bool {
	return len(b.items) >= targetBytes || b.itemCount >= MaxItems
}

// Finish returns the compressed chunk and resets the builder.
func (b *Builder) Finish() []byte {
	if len(b.items) < minCompressBytes {
		return b.FinishUncompressed()
	}
	compressed, err := Compress(b.scratch, b.items)
	if err != nil {
		return b.FinishUncompressed() // over the size limit, so readers reject it
	}
	b.scratch = compressed
	return b.encodeAndReset(codecMinLZ, compressed)
}

// Compress overwrites dst with a MinLZ block of data, and fails only above minlz.MaxBlockSize. Every
// coordinator receives, logs and stores each output byte, and this level's entropy coding produces as
// little as half the output of an equally fast plain LZ.
func Compress(dst, data []byte) ([]byte, error) {
	return minlz.Encode(dst[:cap(dst)], data, minlz.LevelSuperFastSIMD)
}

// FinishUncompressed is Finish without compression. Replicas use it for the chunks that
// they build themselves, because a compressor's output may differ between builds.
func (b *Builder) FinishUncompressed() []byte { return b.encodeAndReset(codecNone, b.items) }

func (b *Builder) encodeAndReset(codec byte, body []byte) []byte {
	encoded := make([]byte, 0, 1+binary.MaxVarintLen16+len(body))
	encoded = binary.AppendUvarint(append(encoded, codec), uint64(b.itemCount))
	encoded = append(encoded, body...)
	b.items, b.itemCount, b.lastLine = b.items[:0], 0, 0
	return encoded
}

// ReadCountAndSize returns a chunk's number of items and its size before compression,
// without decoding it.
func ReadCountAndSize(data []byte) (count, size int, err error) {
	count, size, _, err = parseHeader(data)
	return count, size, err
}

func parseHeader(data []byte) (count, size int, body []byte, err error) {
	if len(data) < 2 || data[0] > codecMinLZ {
		return 0, 0, nil, ErrCorrupt
	}
	items, n := binary.Uvarint(data[1:])
	if n <= 0 || items > MaxItems {
		return 0, 0, nil, ErrCorrupt
	}
	body = data[1+n:]
	size = len(body)
	if data[0] == codecMinLZ {
		size, err = minlz.DecodedLen(body)
	}
	if err != nil || size > MaxBytes {
		return 0, 0, nil, ErrCorrupt
	}
	return int(items), size, body, nil
}

// Items is a decoded chunk. It shares no memory with the encoded one.
type Items struct {
	data  []byte
	spans []span
}

type span struct {
	start, end uint32
	line       int64
}

// Decode decodes a chunk.
func Decode(data []byte) (*Items, error) {
	items := new(Items)
	return items, items.Load(data)
}

// Load is Decode that reuses the receiver's buffers, which invalidates the items of the previous chunk.
func (it *Items) Load(data []byte) error {
	count, size, body, err := parseHeader(data)
	if err != nil {
		return err
	}
	it.data = slices.Grow(it.data[:0], size)[:size]
	it.spans = slices.Grow(it.spans[:0], count)
	if data[0] == codecNone {
		copy(it.data, body)
	} else if _, err := minlz.Decode(it.data, body); err != nil {
		return ErrCorrupt
	}
	var offset int
	var line int64
	for range count {
		itemHeader, n := binary.Uvarint(it.data[offset:])
		if n <= 0 {
			return ErrCorrupt
		}
		offset += n
		line = getNextLine(line)
		if itemHeader&1 != 0 {
			explicitLine, n := binary.Uvarint(it.data[offset:])
			if n <= 0 {
				return ErrCorrupt
			}
			offset, line = offset+n, int64(explicitLine)
		}
		if itemHeader>>1 > uint64(size-offset) {
			return ErrCorrupt
		}
		end := offset + int(itemHeader>>1)
		it.spans = append(it.spans, span{uint32(offset), uint32(end), line})
		offset = end
	}
	if offset != size {
		return ErrCorrupt
	}
	return nil
}

// Len returns the number of items.
func (it *Items) Len() int { return len(it.spans) }

// Size returns the uncompressed size of the items, in bytes.
func (it *Items) Size() int { return len(it.data) }

// At returns item i, which the caller must not modify.
func (it *Items) At(i int) []byte {
	s := it.spans[i]
	return it.data[s.start:s.end:s.end]
}

// GetLine returns item i's line in its source, or 0.
func (it *Items) GetLine(i int) int64 { return it.spans[i].line }

func getNextLine(line int64) int64 {
	if line == 0 {
		return 0
	}
	return line + 1
}
