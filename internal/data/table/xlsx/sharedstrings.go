package xlsx

import (
	"bufio"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/internal/data/table/spool"
)

// sharedStrings is the table that most text cells index. Access is random, so it is loaded completely before the first
// row.
type sharedStrings struct {
	text, endOffsets spillBuffer // the concatenated strings, and the uint32 end offset of each
	count            int
	scratch          []byte
}

// Above these sizes, the table spills to temporary files.
const (
	stringTextMemoryBytes   = 48 << 20
	stringOffsetMemoryBytes = 16 << 20
)

func (s *sharedStrings) load(b *Workbook) error {
	if b.parts[b.stringsPart] == nil {
		return nil // a cell that needs the table reports the corruption
	}
	size := int(min(b.parts[b.stringsPart].UncompressedSize64, stringTextMemoryBytes))
	s.text.memory = make([]byte, 0, size)
	s.endOffsets.memory = make([]byte, 0, min(size+4, stringOffsetMemoryBytes))
	var spoolErr error
	err := b.walkPart(b.stringsPart, maxStringsBytes, func(w *xmlWalker) {
		spoolErr = s.endOffsets.append(make([]byte, 4))
		for end := uint32(0); spoolErr == nil && w.enterNextChild(1); {
			if !w.isElement("si") {
				continue
			}
			s.scratch = w.appendString(s.scratch[:0])
			end += uint32(len(s.scratch))
			if spoolErr = s.text.append(s.scratch); spoolErr == nil {
				spoolErr = s.endOffsets.append(binary.LittleEndian.AppendUint32(s.scratch[:0], end))
			}
			s.count++
		}
	})
	if spoolErr != nil {
		return spoolErr
	}
	return err
}

// appendTo appends string i, which must be below count.
func (s *sharedStrings) appendTo(dst []byte, i int) (_ []byte, err error) {
	if s.scratch, err = s.endOffsets.appendTo(s.scratch[:0], 4*int64(i), 8); err != nil {
		return dst, err
	}
	start, end := binary.LittleEndian.Uint32(s.scratch), binary.LittleEndian.Uint32(s.scratch[4:])
	return s.text.appendTo(dst, int64(start), int(end-start))
}

func (s *sharedStrings) close() {
	s.text.close()
	s.endOffsets.close()
}

// A spillBuffer is an append-only buffer that spills to a temporary file when memory reaches its capacity.
type spillBuffer struct {
	memory []byte
	file   *spool.File
	writer *bufio.Writer
}

func (o *spillBuffer) append(p []byte) (err error) {
	memoryByteCount := min(len(p), cap(o.memory)-len(o.memory))
	if o.memory = append(o.memory, p[:memoryByteCount]...); memoryByteCount == len(p) {
		return nil
	}
	if o.file == nil {
		if o.file, err = spool.New(); err != nil {
			return err
		}
		o.writer = bufio.NewWriterSize(o.file, 64<<10)
	}
	_, err = o.writer.Write(p[memoryByteCount:])
	return err
}

func (o *spillBuffer) appendTo(dst []byte, offset int64, n int) ([]byte, error) {
	if memoryBytes := int64(len(o.memory)); offset < memoryBytes {
		part := o.memory[offset:min(offset+int64(n), memoryBytes)]
		dst, offset, n = append(dst, part...), memoryBytes, n-len(part)
	}
	if n == 0 {
		return dst, nil
	}
	if err := o.writer.Flush(); err != nil {
		return dst, err
	}
	dst = slices.Grow(dst, n)[:len(dst)+n]
	_, err := o.file.ReadAt(dst[len(dst)-n:], offset-int64(len(o.memory)))
	return dst, err
}

func (o *spillBuffer) close() {
	if o.file != nil {
		_ = o.file.Close() // its content is no longer needed
	}
}
