package xlsx

import (
	"bytes"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

// Rows yields the rows of one sheet. A row ends at its last cell with a value. The sheet's declared dimension is
// ignored, because many programs write an incorrect one.
type Rows struct {
	workbook  *Workbook
	name      string
	part      io.ReadCloser
	sizeBytes int64
	counter   scan.Counter
	walker    *xmlWalker
	strings   sharedStrings

	row      cell.Row
	text     []byte // of all the row's cells
	rawValue []byte // the current cell's unparsed value
}

// The depths of the elements that hold rows, cells and values.
const (
	sheetDataDepth = 2 + iota
	rowDepth
	cellDepth
)

// Rows starts to read a sheet.
func (b *Workbook) Rows(sheet Sheet) (*Rows, error) {
	part, err := b.openPart(sheet.part, maxSheetBytes)
	if err != nil {
		return nil, err
	}
	r := &Rows{workbook: b, name: sheet.Name, part: part, sizeBytes: int64(b.parts[sheet.part].UncompressedSize64)}
	if err := r.strings.load(b); err != nil {
		_ = r.Close()
		return nil, err
	}
	r.counter.Reader = part
	r.walker = newXMLWalker(&r.counter)
	r.walker.enterNextChild(0)
	for r.walker.enterNextChild(1) && !r.walker.isElement("sheetData") {
		continue
	}
	return r, nil
}

// Progress counts the sheet's uncompressed bytes.
func (r *Rows) Progress() (done, total int64) { return r.counter.Bytes.Load(), r.sizeBytes }

// IsFull reports, after the last row, whether the sheet is at a limit at which Writer continues in the next sheet.
func (r *Rows) IsFull() bool {
	return r.row.Line == maxSheetRows || r.sizeBytes >= maxWrittenSheetBytes
}

// Close releases the sheet and any temporary files.
func (r *Rows) Close() error {
	r.strings.close()
	return r.part.Close()
}

// Next returns the next row, which is valid until the next call. It returns io.EOF only after it has verified the
// sheet's XML and checksum.
func (r *Rows) Next() (*cell.Row, error) {
	w := r.walker
	for w.enterNextChild(sheetDataDepth) {
		if !w.isElement("row") {
			continue
		}
		if err := r.readRow(); err != nil {
			return nil, err
		}
		if w.err == nil {
			return &r.row, nil
		}
	}
	if err := w.readToEnd(); err != nil {
		return nil, newCorruptionError(fmt.Errorf("sheet %q, near row %d: %w", r.name, r.row.Line, err))
	}
	return nil, io.EOF
}

func (r *Rows) readRow() error {
	w := r.walker
	r.row = cell.Row{Line: r.row.Line + 1, Cells: r.row.Cells[:0]}
	if n, ok := parseIndex(w.getRawAttribute("r")); ok {
		r.row.Line = int64(n)
	}
	r.text = r.text[:0]
	for column := -1; w.enterNextChild(rowDepth); {
		if !w.isElement("c") {
			continue
		}
		column = parseColumnIndex(w.getRawAttribute("r"), column+1)
		if column >= cell.MaxColumns {
			r.row.Err = cell.ErrTooWide
		}
		if r.row.Err != nil {
			continue
		}
		start := len(r.text)
		kind, err := r.readCell()
		if err != nil {
			return err
		}
		if kind != cell.Null {
			r.setCell(column, cell.Cell{Kind: kind, Text: r.text[start:]})
		}
		if len(r.text) > cell.MaxRowBytes {
			r.row.Err = cell.ErrTooLong
		}
	}
	if !utf8.Valid(r.text) {
		w.setError("its text is not UTF-8")
	}
	return nil
}

func (r *Rows) setCell(column int, c cell.Cell) {
	for len(r.row.Cells) <= column {
		r.row.Cells = append(r.row.Cells, cell.Cell{})
	}
	if r.row.Cells[column].Kind != cell.Null || len(c.Text) > 0 && !utf8.RuneStart(c.Text[0]) {
		r.walker.setError("cell %s is given twice or is not text", FormatCellName(column, r.row.Line))
	}
	r.row.Cells[column] = c
}

// readCell appends the value of the current cell element to r.text.
func (r *Rows) readCell() (kind cell.Kind, err error) {
	w := r.walker
	var buf [len("inlineStr")]byte
	cellType := buf[:copy(buf[:], w.getRawAttribute("t"))]
	var s style
	if i, ok := parseIndex(w.getRawAttribute("s")); ok && i < len(r.workbook.styles) {
		s = r.workbook.styles[i]
	}
	var hasFormula, hasValue bool
	for r.rawValue = r.rawValue[:0]; w.enterNextChild(cellDepth); {
		switch {
		case w.isElement("v"):
			r.rawValue, hasValue = w.appendText(r.rawValue[:0]), true
		case w.isElement("f"):
			hasFormula = true
		case w.isElement("is"):
			r.text = w.appendString(r.text)
			return cell.Text, nil
		}
	}
	switch isText := string(cellType) == "str" || string(cellType) == "inlineStr"; {
	case hasFormula && r.workbook.needsRecalculation && hasValue:
		r.text, kind = append(r.text, "holds a formula with no saved result (the workbook sets fullCalcOnLoad); recalculate it in a spreadsheet program and save it"...), cell.Error
	case isText && hasValue:
		r.text, kind = append(r.text, decodeEscapes(r.rawValue)...), cell.Text
	case len(r.rawValue) == 0 && hasFormula:
		r.text, kind = append(r.text, "holds a formula with no saved result; open the workbook in a spreadsheet program and save it"...), cell.Error
	case len(r.rawValue) == 0:
	case string(cellType) == "s":
		if i, ok := parseIndex(r.rawValue); ok && i < r.strings.count {
			r.text, err = r.strings.appendTo(r.text, i)
			return cell.Text, err
		}
		w.setError("a cell refers to the text %.20q, which is missing", r.rawValue)
	case string(cellType) == "b":
		r.text, kind = fmt.Append(r.text, isTrue(string(r.rawValue))), cell.Bool
	case string(cellType) == "e":
		r.text, kind = append(append(r.text, '#'), bytes.TrimPrefix(r.rawValue, []byte("#"))...), cell.Error
	case string(cellType) == "d":
		r.text, kind = appendISOTime(r.text, r.rawValue, s), cell.Time
	default:
		r.text, kind = appendNumber(r.text, r.rawValue, s, r.workbook.isDate1904)
	}
	return kind, nil
}

func parseIndex(digits []byte) (n int, ok bool) {
	for _, b := range digits {
		if b < '0' || b > '9' {
			return 0, false
		}
		n = n*10 + int(b-'0')
	}
	return n, len(digits) > 0 && len(digits) < 10
}

// parseColumnIndex returns the 0-based column of a reference such as C7, or next if ref has none.
func parseColumnIndex(ref []byte, next int) int {
	n := 0
	for _, b := range ref {
		if b < 'A' || b > 'Z' || n > cell.MaxColumns {
			break
		}
		n = n*26 + int(b-'A') + 1
	}
	if n == 0 {
		return next
	}
	return n - 1
}

// FormatCellName returns a reference such as C7 for a 0-based column and a 1-based row.
func FormatCellName(column int, row int64) string {
	name := fmt.Sprint(row)
	for n := column + 1; n > 0; n = (n - 1) / 26 {
		name = string(rune('A'+(n-1)%26)) + name
	}
	return name
}
