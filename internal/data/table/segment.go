package table

import (
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

// A Segment is consecutive unparsed rows of one reader, for another goroutine to parse.
type Segment struct {
	text        scan.Segment
	scanner     *scan.Delimited
	reader      CellReader
	isValidated bool
}

// GetRowCount returns the number of rows in the segment, which is the number of valid calls to Next.
func (segment *Segment) GetRowCount() int64 { return segment.text.RowCount }

// Next parses the next row, with the same result as CellReader.Next.
func (segment *Segment) Next() (line int64, cells []cell.Cell, err error) {
	if !segment.isValidated {
		segment.isValidated, segment.reader.isKnownUTF8 = true, utf8.Valid(segment.text.Text) // faster than row by row
	}
	return segment.reader.Next()
}

// Cut moves about targetBytes of the next rows into segment, but never the last row. The segment is empty if the
// format or the next row requires sequential parsing; the caller then uses Next.
func (r *CellReader) Cut(segment *Segment, targetBytes int) error {
	scanner, isDelimited := r.rows.(*scan.Delimited)
	if segment.text.RowCount = 0; !isDelimited || len(r.sample) > 0 || r.Limit > 0 || !r.summary.canSplit() {
		return nil
	}
	var headerTexts [][]byte
	if r.repeatedHeader != nil {
		headerTexts = r.repeatedHeader.searchTexts
	}
	if err := scanner.Cut(&segment.text, targetBytes, headerTexts); err != nil {
		return r.wrapFatalError(err)
	}
	r.rowCount += segment.text.RowCount
	if segment.scanner == nil {
		segment.scanner, segment.reader = scan.NewDelimited(nil, scanner.Dialect), *r
		segment.reader.source = &source{Options: r.Options, name: r.name, isTranscoded: r.isTranscoded, dialect: r.dialect}
		segment.reader.rows, segment.reader.cells, segment.reader.OnWarning = segment.scanner, slices.Clone(r.cells), nil
		segment.reader.isSegment = true
		segment.reader.repeatedHeader = nil // scanner.Cut stops before one
	}
	segment.reader.summary.nextLine = r.summary.nextLine
	r.summary.nextLine += segment.text.RowCount
	segment.isValidated = false
	segment.scanner.Load(&segment.text)
	return nil
}
