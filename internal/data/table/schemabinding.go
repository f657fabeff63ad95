package table

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// applySchemaOptions copies the schema's settings to the options that are unset, except those that resolveLayout
// handles.
func (s *source) applySchemaOptions() {
	if s.Schema == nil {
		return
	}
	s.Format = cmp.Or(s.Format, getSchemaFormat(s.Schema))
	s.Delimiter = cmp.Or(s.Delimiter, s.Schema.Delimiter)
	s.Encoding = cmp.Or(s.Encoding, s.Schema.Encoding)
	s.Sheet = cmp.Or(s.Sheet, s.Schema.Sheet)
	s.Quote = cmp.Or(s.Quote, s.Schema.Quote)
	s.Escape = cmp.Or(s.Escape, s.Schema.Escape)
	s.KeepAllRows = s.KeepAllRows || s.Schema.KeepAllRows
}

// resolveLayout sets the header line and the lines to skip from the options, or else from the schema. The schema's
// layout does not apply to a report.
func (s *source) resolveLayout(isReport bool) {
	skipRows, footerRows := s.SkipRows, s.FooterRows
	if s.Schema != nil && !isReport {
		footerRows = cmp.Or(footerRows, &s.Schema.FooterRows)
		if s.HeaderRow == 0 {
			skipRows = cmp.Or(skipRows, &s.Schema.SkipRows)
			if s.NoHeader = s.NoHeader || s.Schema.NoHeader; !s.NoHeader && s.SkipRows == nil {
				s.HeaderRow = s.Schema.HeaderRow
			}
		}
	}
	s.skipLineCount, s.footerLineCount = int64(*cmp.Or(skipRows, new(0))), int64(*cmp.Or(footerRows, new(0)))
}

// getSchemaFormat returns the format that s declares or implies, or "".
func getSchemaFormat(s *schema.Schema) string {
	if s == nil {
		return ""
	}
	if s.Format == "" && hasWidths(s) {
		return Fixed
	}
	return s.Format
}

// bindSchema maps the columns to the schema's fields, and renames them to the field names.
func (r *CellReader) bindSchema() (err error) {
	r.fields = make([]*schema.Field, len(r.columns))
	if r.Schema == nil {
		return nil
	}
	if r.fields, err = r.Schema.Bind(r.columns); err != nil {
		return err
	}
	r.decimalMarks = newDecimalMarkTrackers(r.fields)
	isBound := map[string]bool{}
	for i, field := range r.fields {
		if field != nil {
			r.columns[i], isBound[field.Name] = field.Name, true
		}
	}
	missingNames := slices.DeleteFunc(r.Schema.Names(), func(name string) bool { return isBound[name] })
	if len(missingNames) > 0 && len(isBound) == 0 {
		return fmt.Errorf("no column is in the schema (the file has %s; the schema has %s); if there is no header, set %s", formatList(r.columns), formatList(missingNames), r.formatSetting(SettingNoHeader, ""))
	}
	if len(missingNames) > 0 {
		r.warnf("no column for the schema's %s", formatList(missingNames))
	}
	return nil
}

// appendTypedCell converts and validates c, and appends it as JSON.
func (r *CellReader) appendTypedCell(dst []byte, field *schema.Field, c cell.Cell) ([]byte, error) {
	if c.Kind == cell.Text {
		return field.AppendJSON(dst, c.Text)
	}
	r.scratch = c.AppendJSON(r.scratch[:0])
	return field.ConformValue(dst, r.scratch)
}

// restoreCellKind gives a report's cell the kind that it had in its record, so that the field's declared format is not
// applied to it. A report formats 1.234 as JSON does, regardless of its input's decimal mark.
func restoreCellKind(field *schema.Field, c cell.Cell) cell.Cell {
	if field == nil || c.IsBlank() {
		return c
	}
	switch field.Type {
	case schema.Number, schema.Integer:
		if gjson.ValidBytes(c.Text) && gjson.ParseBytes(c.Text).Type == gjson.Number {
			return cell.Cell{Kind: cell.Number, Text: bytes.TrimSpace(c.Text)}
		}
	case schema.Date, schema.Time, schema.DateTime:
		c.Kind = cell.Time
	}
	return c
}
