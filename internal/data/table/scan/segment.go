package scan

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"
)

// Finding line boundaries is much cheaper than parsing cells, so one goroutine splits a file into segments and many
// parse them.

// A Segment is the unparsed text of consecutive rows. Each row is one line, and is not blank.
type Segment struct {
	Text     []byte
	Line     int64 // of the first row
	RowCount int64
}

// Cut consumes about size bytes into segment, reusing its memory. It stops one row before the end of the input, and
// one row before any that requires Next, so segment may be empty and never has the last row. It also stops before a
// line that contains all of headerTexts, if there are any.
func (d *Delimited) Cut(segment *Segment, size int, headerTexts [][]byte) error {
	segment.Text, segment.Line, segment.RowCount = segment.Text[:0], d.line, 0
	for d.hasSimpleDialect {
		end, rowCount, isBlocked := measureSimpleLines(d.data, d.Delimiter[0], size-len(segment.Text), headerTexts)
		segment.Text, segment.RowCount = append(segment.Text, d.data[:end]...), segment.RowCount+rowCount
		d.data, d.line = d.data[end:], d.line+rowCount
		if isBlocked || d.isEOF || len(d.data) >= size {
			break
		}
		if err := d.fill(); err != nil {
			return err
		}
	}
	return nil
}

// Load replaces the scanner's input with the rows of segment.
func (d *Delimited) Load(segment *Segment) {
	d.window = window{data: segment.Text, line: segment.Line, isEOF: true}
}

// measureSimpleLines returns the length and count of the leading lines of data that are one row each, up to size bytes
// and excluding the last such line. isBlocked is false if more data could extend them.
func measureSimpleLines(data []byte, delimiter byte, size int, headerTexts [][]byte) (end int, rowCount int64, isBlocked bool) {
	findByte := func(b byte, startOffset int) int {
		if i := bytes.IndexByte(data[startOffset:], b); i >= 0 {
			return startOffset + i
		}
		return len(data)
	}
	quote, cr := findByte('"', 0), findByte('\r', 0)
	header := findLineWithAll(data, headerTexts)
	for start := 0; end < size; {
		lf := findByte('\n', start)
		if lf == len(data) {
			return end, rowCount, cr < lf-1
		}
		if cr < lf-1 || header < lf || !hasVisibleText(data[start:lf], delimiter) {
			break
		} else if cr < lf {
			cr = findByte('\r', lf)
		}
		for isInQuotes := false; isInQuotes || quote < lf; quote = findByte('"', quote+1) {
			switch {
			case quote > lf:
				return end, rowCount, true
			case !isInQuotes:
				isInQuotes = quote == start || data[quote-1] == delimiter
			case data[quote+1] == '"':
				quote++
			default:
				isInQuotes = false
			}
		}
		if start > 0 {
			end, rowCount = start, rowCount+1
		}
		start = lf + 1
	}
	return end, rowCount, true
}

// findLineWithAll returns an offset in the first line that contains all of texts, or else len(data).
func findLineWithAll(data []byte, texts [][]byte) int {
	for offset := 0; len(texts) > 0; {
		index := bytes.Index(data[offset:], texts[0])
		if index < 0 {
			break
		}
		index += offset
		line, _, hasLineEnd := bytes.Cut(data[bytes.LastIndexByte(data[:index], '\n')+1:], []byte("\n"))
		if !slices.ContainsFunc(texts[1:], func(text []byte) bool { return !bytes.Contains(line, text) }) {
			return index
		} else if !hasLineEnd {
			break
		}
		offset = index + bytes.IndexByte(data[index:], '\n') + 1
	}
	return len(data)
}

// hasVisibleText reports whether line certainly has a non-blank cell.
func hasVisibleText(line []byte, delimiter byte) bool {
	for len(line) > 0 {
		r, size := utf8.DecodeRune(line)
		if r != '"' && r != EOFMarker && r != rune(delimiter) && !unicode.IsSpace(r) {
			return true
		}
		line = line[size:]
	}
	return false
}
