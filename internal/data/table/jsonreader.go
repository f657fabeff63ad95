package table

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

// A jsonReader yields the objects of JSON Lines or of a JSON array. Numbers and strings keep their original text.
type jsonReader struct {
	*source
	values        rowSource
	compactBuffer []byte
	filterBuffer  []byte
	conformBuffer []byte
}

func newJSONReader(s *source) *jsonReader {
	if len(s.head) == 0 {
		s.warnf("the input is empty")
	}
	if s.Format == JSON {
		return &jsonReader{source: s, values: scan.NewValues(s.reader)}
	}
	return &jsonReader{source: s, values: scan.NewLines(s.reader)}
}

func (r *jsonReader) Columns() []string { return nil }

func (r *jsonReader) Next() (Row, error) {
	if r.isAtLimit() {
		return Row{}, io.EOF
	}
	row, record, err := r.nextRecord()
	if err != nil {
		return Row{}, r.wrapFatalError(err)
	}
	r.rowCount++
	if row.Err != nil {
		return Row{}, r.newRowError(row.Line, row.Raw, row.Err)
	}
	return Row{Line: row.Line, JSON: record}, nil
}

// nextRecord returns the next non-blank row and its record. The record of a bad row is nil unless the row is a JSON
// object.
func (r *jsonReader) nextRecord() (row *cell.Row, record []byte, err error) {
	for {
		if row, err = r.values.Next(); err != nil {
			return nil, nil, err
		}
		if !isEmpty(row) || r.Format == JSON {
			record, row.Err = r.parseRecord(row)
			return row, record, nil
		}
	}
}

func (r *jsonReader) parseRecord(row *cell.Row) ([]byte, error) {
	if err := r.validateText(row); err != nil {
		return nil, err
	}
	record, err := r.compactRecord(bytes.TrimSpace(row.Raw))
	if err == nil && r.ReportColumns != KeepAllColumns && bytes.Contains(record, []byte(reportPrefix)) {
		record, err = r.dropReportFields(row, record)
	}
	if err == nil && r.Schema != nil {
		if r.conformBuffer, err = r.Schema.Conform(r.conformBuffer[:0], record); err == nil {
			record = r.conformBuffer
		}
	}
	if err == nil && len(record) > MaxRecordBytes {
		err = cell.ErrTooLong
	}
	return record, err
}

var (
	errTooDeep   = fmt.Errorf("the record is nested deeper than the limit of %d levels", MaxDepth)
	errNotObject = errors.New(`a record must be a JSON object, such as {"id":1}; for plain values use --lines`)
)

// compactRecord validates a record and removes the white space between its tokens.
func (r *jsonReader) compactRecord(text []byte) ([]byte, error) {
	out, start, depth := r.compactBuffer[:0], 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			if depth++; depth > MaxDepth {
				return nil, errTooDeep
			}
		case '}', ']':
			depth--
		case ' ', '\t', '\r', '\n':
			if !schema.IsValueMarker(text, i) {
				out, start = append(out, text[start:i]...), i+1
			}
		}
	}
	if !gjson.ValidBytes(text) { // jsontext.Value.IsValid took 15% longer
		return nil, describeSyntaxError(text)
	}
	if text[0] != '{' {
		return nil, errNotObject
	}
	if start == 0 {
		return text, nil
	}
	r.compactBuffer = append(out, text[start:]...) //nolint:gocritic // out reuses r.compactBuffer
	return r.compactBuffer, nil
}

// describeSyntaxError returns the error for text that is not valid JSON.
func describeSyntaxError(text []byte) error {
	_, err := jsontext.AppendFormat(nil, text, lenientJSON)
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = syntaxErr.Err
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

func (r *jsonReader) dropReportFields(row *cell.Row, record []byte) ([]byte, error) {
	if raw := gjson.GetBytes(record, RawColumn); raw.Type == gjson.String && string(AppendInputFields(r.filterBuffer[:0], record)) == "{}" {
		row.Raw = []byte(raw.Str)
		return nil, errUncorrectedRow
	}
	r.filterBuffer = appendFields(r.filterBuffer[:0], record, r.shouldKeepColumn)
	return r.filterBuffer, nil
}
