package table

import (
	"github.com/sluice/sluice/internal/data/table/cell"
)

// A recordReader converts rows of cells to JSON records.
type recordReader struct {
	*CellReader
	keys   [][]byte
	record []byte
}

func newRecordReader(cells *CellReader) *recordReader {
	return &recordReader{CellReader: cells, keys: encodeObjectKeys(cells.columns)}
}

// encodeObjectKeys returns the JSON that precedes each column's value in a record: a comma, the key and a colon.
func encodeObjectKeys(columns []string) [][]byte {
	keys := make([][]byte, len(columns))
	for i, name := range columns {
		if i > 0 {
			keys[i] = []byte(",")
		}
		keys[i] = append(cell.AppendString(keys[i], []byte(name)), ':')
	}
	return keys
}

func (r *recordReader) Next() (Row, error) {
	line, cells, err := r.CellReader.Next()
	if err != nil {
		return Row{}, err
	}
	if r.record, err = r.appendRecord(r.record[:0], cells); err != nil {
		return Row{}, r.Reject(err)
	}
	if len(r.record) > MaxRecordBytes {
		return Row{}, r.Reject(cell.ErrTooLong)
	}
	return Row{Line: line, JSON: r.record}, nil
}

func (r *recordReader) appendRecord(dst []byte, cells []cell.Cell) (_ []byte, err error) {
	// Most rows of text need no escapes, and one test of the row is faster than one of each cell.
	isVerbatim := r.isContiguous && r.row.Raw != nil && !cell.NeedsEscapes(r.row.Raw)
	dst = append(dst, '{')
	for i, c := range cells {
		dst = append(dst, r.keys[i]...)
		if field := r.fields[i]; field == nil && isVerbatim {
			dst = append(append(append(dst, '"'), c.Text...), '"')
		} else if field == nil || r.isRawRow {
			dst = c.AppendJSON(dst)
		} else if dst, err = r.appendTypedCell(dst, field, c); err != nil {
			return dst, err
		}
	}
	return append(dst, '}'), nil
}
