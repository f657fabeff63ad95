package mapping

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// Rows is a sequence of packed cells, each a header, uvarint(length<<3 | kind), followed by its text. The flat buffer
// passes between goroutines and between hosts without re-encoding.
type Rows []byte

var errCorruptBatch = errors.New("corrupt batch of rows: a cell is truncated or has an invalid header")

const kindBits = 3

func (r Rows) appendCell(kind cell.Kind, text []byte) Rows {
	return append(binary.AppendUvarint(r, uint64(len(text))<<kindBits|uint64(kind)), text...)
}

// appendCells calls appendCell for each of cells.
func (r Rows) appendCells(cells []cell.Cell) Rows {
	const maxShortBytes = 15 // the longest text with a one-byte header
	for i := range cells {
		c, offset := &cells[i], len(r)
		if len(c.Text) > maxShortBytes || cap(c.Text) <= maxShortBytes || cap(r)-offset <= 1+maxShortBytes {
			r = r.appendCell(c.Kind, c.Text)
			continue
		}
		// Fast path: a fixed-size copy compiles to one instruction, not a call.
		window := r[offset : offset+2+maxShortBytes]
		window[0] = byte(len(c.Text)<<kindBits) | byte(c.Kind)
		*(*[1 + maxShortBytes]byte)(window[1:]) = [1 + maxShortBytes]byte(c.Text[:1+maxShortBytes])
		r = r[:offset+1+len(c.Text)]
	}
	return r
}

func (r Rows) appendMalformedRow(line int64, text, field, cause string) Rows {
	r = binary.AppendUvarint(r, uint64(line)<<1|1)
	return r.appendCell(cell.Text, []byte(text)).appendCell(cell.Text, []byte(field)).appendCell(cell.Text, []byte(cause))
}

// writeCellHeader replaces the placeholder byte at start with the header of the cell text that follows it.
func (r Rows) writeCellHeader(start int, kind cell.Kind) Rows {
	header := uint64(len(r)-start-1)<<kindBits | uint64(kind)
	if header < 0x80 {
		r[start] = byte(header)
		return r
	}
	var buffer [binary.MaxVarintLen64]byte
	return slices.Replace(r, start, start+1, binary.AppendUvarint(buffer[:0], header)...)
}

// Next fills cells with the first row, and returns the rows after it.
func (r Rows) Next(cells []cell.Cell) (Rows, error) {
	offset := 0
	for i := range cells {
		if offset >= len(r) {
			return nil, errCorruptBatch
		}
		header, size := uint64(r[offset]), 1
		if header >= 0x80 {
			header, size = binary.Uvarint(r[offset:])
		}
		if size <= 0 || header>>kindBits > uint64(len(r)-offset-size) {
			return nil, errCorruptBatch
		}
		textStart := offset + size
		offset = textStart + int(header>>kindBits)
		cells[i] = cell.Cell{Kind: cell.Kind(header & (1<<kindBits - 1)), Text: r[textStart:offset]}
	}
	return r[offset:], nil
}

// A Layout describes the columns of a file's rows to a Mapper.
type Layout struct {
	Columns []string // in file order, renamed to the schema's field names
	IsJSON  bool     // text is parsed as in a JSON record, regardless of the schema's declared formats
}

// A Batch is consecutive rows of a file.
type Batch struct {
	FirstRow int64
	// Rows holds, for each row, uvarint(line<<1 | isMalformed) and its cells. A malformed row has three cells: its raw
	// text, the invalid field if any, and the error message.
	Rows Rows

	segment table.Segment // unparsed rows that follow Rows; set only by Reader.readUnparsed
}

// Mapped is the result of mapping a batch.
type Mapped struct {
	RowCount      int64   // source rows, including rejects
	Sinks         []Rows  // indexed as Plan.Sinks; see IsText for the encoding
	SinkRowCounts []int64 // the number of rows in each of Sinks
	Rejects       []Reject
}

// A Reject is an invalid row, which is delivered to no target.
type Reject struct {
	Line   int64
	Field  string // empty if the error concerns no single field
	Cause  string
	Record []byte // the original cells as a JSON object
}
