package xlsx

import (
	"archive/zip"
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/klauspost/compress/flate"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Excel's limits.
const (
	MaxCellChars = 32767 // in UTF-16 code units
	maxSheetRows = 1 << 20
	// maxWrittenSheetBytes keeps a sheet's zip entry below 4 GiB, from which it needs Zip64 and Excel may reject it.
	// The margin exceeds the XML of one row, whose record, result and error are at most 1 MiB each.
	maxWrittenSheetBytes = 4<<30 - 64<<20
)

// A Writer streams a workbook. At a sheet's row or size limit it continues in a new
// sheet, under the same header.
type Writer struct {
	archive       *zip.Writer
	sheet         *bufio.Writer
	header        []cell.Cell
	columnLetters []string // each column's, as in A1
	sheetCount    int
	rowCount      int
	sheetRowLimit int
	xml           []byte

	sheetBytes, sheetByteLimit int64 // uncompressed
}

// NewWriter starts a workbook. The output is not a valid archive until Close.
func NewWriter(out io.Writer, columns []string) (*Writer, error) {
	w := &Writer{archive: zip.NewWriter(out), sheet: bufio.NewWriterSize(nil, 64<<10), sheetRowLimit: maxSheetRows, sheetByteLimit: maxWrittenSheetBytes}
	w.archive.RegisterCompressor(zip.Deflate, func(out io.Writer) (io.WriteCloser, error) { return flate.NewWriter(out, 3) })
	for i, column := range columns {
		if !CanFitInCell([]byte(column)) {
			return nil, fmt.Errorf("the name of column %d is too long for a workbook", i+1)
		}
		w.header = append(w.header, cell.Cell{Kind: cell.Text, Text: []byte(column)})
		w.columnLetters = append(w.columnLetters, strings.TrimSuffix(FormatCellName(i, 1), "1"))
	}
	if err := w.startSheet(); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Writer) startSheet() error {
	w.sheetCount, w.rowCount, w.sheetBytes = w.sheetCount+1, 0, 0
	part, err := w.archive.Create("xl/" + formatSheetPartName(w.sheetCount))
	if err != nil {
		return err
	}
	w.sheet.Reset(part)
	_, _ = w.sheet.WriteString(sheetStart) // bufio.Writer errors are sticky
	return w.writeRow(w.header, boldStyle)
}

func (w *Writer) endSheet() error {
	_, _ = w.sheet.WriteString(sheetEnd)
	return w.sheet.Flush()
}

// WriteCells adds a row. A number that Excel would round is written as text. A rejected row leaves the workbook
// unchanged.
func (w *Writer) WriteCells(cells []cell.Cell) error {
	for i, c := range cells {
		if !CanFitInCell(c.Text) {
			return fmt.Errorf("%s is longer than the %d characters that a workbook's cell holds; write CSV or JSON Lines instead", w.header[i].Text, MaxCellChars)
		}
	}
	if w.rowCount == w.sheetRowLimit || w.sheetBytes >= w.sheetByteLimit {
		if err := w.endSheet(); err != nil {
			return err
		}
		if err := w.startSheet(); err != nil {
			return err
		}
	}
	return w.writeRow(cells, "")
}

func (w *Writer) writeRow(cells []cell.Cell, style string) error {
	w.rowCount++
	row := strconv.AppendInt(make([]byte, 0, 8), int64(w.rowCount), 10)
	xml := append(append(append(w.xml[:0], `<row r="`...), row...), `">`...)
	for i, c := range cells {
		if c.Kind != cell.Null {
			xml = append(append(append(xml, `<c r="`...), w.columnLetters[i]...), row...)
			xml = appendValue(append(append(xml, '"'), style...), c)
		}
	}
	xml = append(xml, "</row>"...)
	w.xml, w.sheetBytes = xml, w.sheetBytes+int64(len(xml))
	_, err := w.sheet.Write(xml)
	return err
}

// appendValue appends the rest of a cell element, from its type attribute on.
func appendValue(xml []byte, c cell.Cell) []byte {
	switch {
	case c.Kind == cell.Bool && c.Text[0] == 't':
		return append(xml, ` t="b"><v>1</v></c>`...)
	case c.Kind == cell.Bool:
		return append(xml, ` t="b"><v>0</v></c>`...)
	case c.Kind == cell.Number && isExactInExcel(c.Text):
		return append(append(append(xml, "><v>"...), c.Text...), "</v></c>"...)
	}
	xml = append(xml, ` t="inlineStr"><is><t`...)
	if len(bytes.TrimSpace(c.Text)) < len(c.Text) || bytes.IndexByte(c.Text, '\n') >= 0 {
		xml = append(xml, ` xml:space="preserve"`...)
	}
	return append(appendEscaped(append(xml, '>'), c.Text), "</t></is></c>"...)
}

// isExactInExcel reports whether Excel preserves every digit of number.
func isExactInExcel(number []byte) bool {
	f, err := strconv.ParseFloat(string(number), 64)
	if i := bytes.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	if bytes.IndexByte(number, '.') >= 0 {
		number = bytes.TrimRight(number, "0")
	}
	digits := bytes.TrimLeft(number, "-0.")
	const minMagnitude = 1e-307
	return err == nil && len(digits)-bytes.Count(digits, []byte(".")) <= significantDigits && (len(digits) == 0 || max(f, -f) >= minMagnitude)
}

// Close completes the workbook.
func (w *Writer) Close() error {
	if err := w.endSheet(); err != nil {
		return err
	}
	for _, p := range buildPackageParts(w.sheetCount) {
		part, err := w.archive.Create(p.name)
		if err != nil {
			return err
		}
		if _, err := io.WriteString(part, xmlDeclaration+p.xml); err != nil {
			return err
		}
	}
	return w.archive.Close()
}

// Abort is a no-op, because a Writer has no temporary files.
func (w *Writer) Abort() {}
