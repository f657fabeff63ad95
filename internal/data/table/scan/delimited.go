package scan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// ErrOpenQuote marks a row with an unterminated quoted cell, which would otherwise include the following rows.
var ErrOpenQuote = errors.New(`a cell opens a quote (") that is never closed; close it, or quote the cell and double the quotes inside`)

// ErrBackslashQuote marks a row that is valid only if a backslash escapes a quote.
var ErrBackslashQuote = errors.New(`a quoted cell continues after \"`)

// A Dialect defines the delimiter and the quoting rules.
type Dialect struct {
	Delimiter string // not empty, and without quotes or line ends
	Spaced    bool   // spaces after a delimiter are not part of the next cell
	NoQuotes  bool   // quotes are ordinary text
	// BackslashEscapes makes a quote, delimiter, LF or backslash after a backslash ordinary text.
	BackslashEscapes bool
}

// Delimited yields the rows of CSV, TSV and similar formats.
//
// It parses RFC 4180 as encoding/csv does. That package is unsuitable: it does not support CR line endings, has no row
// size limit, discards a malformed row's text, and with LazyQuotes reads the rest of a file as one cell. Here an
// unescaped quote is text if its cell is on one line.
type Delimited struct {
	window
	Dialect
	isCellTerminator [256]bool // the bytes that may end an unquoted cell
	hasSimpleDialect bool      // the delimiter is one byte, and only a quote changes its meaning
	unescaped        []byte    // the text of cells that had escapes, and so cannot alias the window
	row              cell.Row
}

// NewDelimited reads rows in the given dialect.
func NewDelimited(r io.Reader, dialect Dialect) *Delimited {
	d := &Delimited{window: newWindow(r), Dialect: dialect}
	d.hasSimpleDialect = len(dialect.Delimiter) == 1 && !dialect.Spaced && !dialect.BackslashEscapes
	d.isCellTerminator[dialect.Delimiter[0]], d.isCellTerminator['\n'], d.isCellTerminator['\r'] = true, true, true
	return d
}

// A parseStatus is the result of parsing a row or a cell.
type parseStatus uint8

const (
	statusParsed         parseStatus = iota
	statusIncomplete                 // the row continues past the window
	statusOpenQuote                  // a quoted cell is unterminated
	statusBackslashQuote             // a quoted cell continues after \"
)

// Next returns the next row, which is valid until the next call, or io.EOF.
func (d *Delimited) Next() (*cell.Row, error) {
	if err := d.ensureData(); err != nil {
		return nil, err
	}
	d.row.Line, d.row.LineBreaks, d.row.Err = d.line, 0, nil
	for {
		offset, status := d.parseRow()
		switch {
		case status == statusParsed:
			if len(d.row.Raw) > cell.MaxRowBytes {
				d.row.Err = cell.ErrTooLong
			}
			return &d.row, nil
		case status == statusOpenQuote:
			return d.rejectRow(offset, ErrOpenQuote)
		case status == statusBackslashQuote:
			return d.rejectRow(offset, ErrBackslashQuote)
		case !d.isFull():
			if err := d.fill(); err != nil {
				return nil, err
			}
		case offset < cell.MaxRowBytes && d.data[offset] == '"' && !d.NoQuotes && indexLineEnd(d.data[offset:]) >= 0:
			return d.rejectRow(offset, ErrOpenQuote)
		default:
			return d.rejectRow(offset, cell.ErrTooLong)
		}
	}
}

// rejectRow consumes a malformed row, through the end of the line that contains cellStart.
func (d *Delimited) rejectRow(cellStart int, cause error) (*cell.Row, error) {
	raw, err := d.consumeLine(cellStart, indexLineEnd)
	d.row.Cells, d.row.Raw, d.row.LineBreaks, d.row.Err = d.row.Cells[:0], raw, d.line-d.row.Line-1, cause
	return &d.row, err
}

// parseRow consumes one row. On failure it returns the offset of the cell that failed.
func (d *Delimited) parseRow() (int, parseStatus) {
	data, cells, lineBreaks := d.data, d.row.Cells[:0], int64(0)
	d.unescaped = d.unescaped[:0]
	for offset := 0; ; {
		if d.hasSimpleDialect {
			cells, offset = appendUnquotedCells(cells, data, offset, d.Delimiter[0])
		}
		var text []byte
		var end int
		if isQuoted := offset < len(data) && data[offset] == '"' && !d.NoQuotes; isQuoted || d.BackslashEscapes {
			var status parseStatus
			var cellLineBreaks int64
			if d.BackslashEscapes {
				text, end, cellLineBreaks, status = d.parseEscapedCell(offset, isQuoted)
			} else {
				text, end, cellLineBreaks, status = d.parseQuotedCell(offset)
			}
			if status != statusParsed {
				return offset, status
			}
			lineBreaks += cellLineBreaks
		} else {
			end = d.findCellEnd(offset)
			text = data[offset:end]
		}
		if len(cells) < cell.MaxColumns {
			cells = append(cells, cell.Cell{Kind: cell.Text, Text: text})
		} else {
			d.row.Err = cell.ErrTooWide
		}
		if end < len(data) && data[end] == d.Delimiter[0] {
			offset = end + len(d.Delimiter)
			for d.Spaced && offset < len(data) && data[offset] == ' ' {
				offset++
			}
			continue
		}
		size, isComplete := d.measureLineEnd(end)
		if !isComplete {
			return offset, statusIncomplete
		}
		d.row.Cells, d.row.Raw, d.row.LineBreaks = cells, data[:end], lineBreaks
		d.data, d.line = data[end+size:], d.line+1+lineBreaks
		return 0, statusParsed
	}
}

// appendUnquotedCells appends the cells from start on that are unquoted and end in delimiter, and returns the offset
// of the next cell. It tests eight bytes at once, which avoids most branch mispredictions on cell lengths.
func appendUnquotedCells(cells []cell.Cell, data []byte, start int, delimiter byte) (_ []cell.Cell, next int) {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	delimiters, buffer := ones*uint64(delimiter), cells[:min(cap(cells), cell.MaxColumns)]
	n := len(cells)
	for offset := start; offset+8 <= len(data) && n < len(buffer) && data[start] != '"'; {
		// A byte borrows if it is the delimiter, or is at most CR. Only the first such byte is certain.
		word := binary.LittleEndian.Uint64(data[offset : offset+8])
		difference := word ^ delimiters
		terminatorBits := ((difference-ones)&^difference | (word-ones*('\r'+1))&^word) & highBits
		if terminatorBits == 0 {
			offset += 8
			continue
		}
		if offset += bits.TrailingZeros64(terminatorBits) / 8; data[offset] != delimiter {
			break
		}
		buffer[n] = cell.Cell{Kind: cell.Text, Text: data[start:offset]}
		n, offset = n+1, offset+1
		start = offset
	}
	return buffer[:n], start
}

// findCellEnd returns the offset of the next delimiter or line ending, or else the window's length.
func (d *Delimited) findCellEnd(startOffset int) int {
	for i, b := range d.data[startOffset:] {
		if d.isCellTerminator[b] && (len(d.Delimiter) == 1 || b != d.Delimiter[0] || bytes.HasPrefix(d.data[startOffset+i:], []byte(d.Delimiter))) {
			return startOffset + i
		}
	}
	return len(d.data)
}

// parseQuotedCell parses the cell whose opening quote is at quoteOffset.
func (d *Delimited) parseQuotedCell(quoteOffset int) (text []byte, end int, lineBreaks int64, _ parseStatus) {
	data, quote, hasEscapedQuote := d.data, quoteOffset, false
	for {
		i := bytes.IndexByte(data[quote+1:], '"')
		if i < 0 && d.isEOF {
			return nil, 0, 0, statusOpenQuote
		} else if i < 0 {
			return nil, 0, 0, statusIncomplete
		}
		quote += 1 + i
		if quote+1 == len(data) || data[quote+1] != '"' {
			break
		}
		quote, hasEscapedQuote = quote+1, true
	}
	if end = d.findCellEnd(quote + 1); end == len(data) && !d.isEOF {
		return nil, 0, 0, statusIncomplete
	}
	text = data[quoteOffset+1 : quote]
	if indexLineEnd(text) >= 0 {
		lineBreaks = countLines(text)
	}
	if end > quote+1 {
		switch rest := bytes.TrimRight(data[quote+1:end], " \t"); {
		case len(rest) == 0:
		case lineBreaks > 0:
			return nil, 0, 0, statusOpenQuote
		case data[quote-1] == '\\':
			return nil, 0, 0, statusBackslashQuote
		case rest[len(rest)-1] == '"': // "27" TV"
			text = data[quoteOffset+1 : quote+len(rest)]
		default: // "Best of" album
			return data[quoteOffset:end], end, 0, statusParsed
		}
	}
	if hasEscapedQuote {
		text = d.unescapeQuotes(text)
	}
	return text, end, lineBreaks, statusParsed
}

// parseEscapedCell parses the cell at start under BackslashEscapes. Any other backslash is text.
func (d *Delimited) parseEscapedCell(start int, isQuoted bool) (text []byte, end int, lineBreaks int64, _ parseStatus) {
	data, textStart, isOpen := d.data, len(d.unescaped), isQuoted
	if end = start; isQuoted {
		end++
	}
	for ; end < len(data); end++ {
		b, next := data[end], byte(0)
		if end+1 < len(data) {
			next = data[end+1]
		}
		switch {
		case !isOpen && d.isCellTerminator[b] && (b != d.Delimiter[0] || bytes.HasPrefix(data[end:], []byte(d.Delimiter))):
			return d.unescaped[textStart:], end, countLines(data[start:end]), statusParsed
		case isQuoted && !isOpen && b != ' ' && (d.isEOF || end+len(d.Delimiter) <= len(data)):
			return nil, 0, 0, statusOpenQuote
		case isQuoted && !isOpen && b != ' ':
			return nil, 0, 0, statusIncomplete // it may be the start of a delimiter
		case isQuoted && !isOpen:
		case b == '\\' && (next == '"' || next == '\\' || next == '\n' || next == d.Delimiter[0]), isOpen && b == '"' && next == '"':
			d.unescaped, end = append(d.unescaped, next), end+1
		case isOpen && b == '"':
			isOpen = false
		default:
			d.unescaped = append(d.unescaped, b)
		}
	}
	switch {
	case !d.isEOF:
		return nil, 0, 0, statusIncomplete
	case isOpen:
		return nil, 0, 0, statusOpenQuote
	}
	return d.unescaped[textStart:], end, countLines(data[start:end]), statusParsed
}

// SkipLines discards the next lineCount lines without parsing them.
func (d *Delimited) SkipLines(lineCount int64) error { return d.skipLines(lineCount, indexLineEnd) }

func (d *Delimited) unescapeQuotes(text []byte) []byte {
	startOffset := len(d.unescaped)
	for i := 0; i < len(text); i++ {
		d.unescaped = append(d.unescaped, text[i])
		if text[i] == '"' && i+1 < len(text) && text[i+1] == '"' {
			i++
		}
	}
	return d.unescaped[startOffset:]
}
