package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table"
)

// An inputFilter applies --where to the rows of an input.
type inputFilter struct {
	filter *formula.Filter
	now    time.Time
	// fields detects names that no source has, because JSON has no header to validate against.
	fields *fieldpath.Search
	// keepsReportColumns keeps a report's outcome columns in the records. The filter can read them either way.
	keepsReportColumns bool
}

func newInputFilter(where string, keepsReportColumns bool) (*inputFilter, error) {
	filter, err := formula.CompileFilter(where, nil)
	if err != nil {
		return nil, fmt.Errorf("--where: %w", err)
	}
	return &inputFilter{filter, time.Now(), fieldpath.NewExactSearch(filter.Fields()), keepsReportColumns}, nil
}

// wrapReader returns a reader of the rows that match. r must yield a report's outcome columns.
func (f *inputFilter) wrapReader(name string, r table.Reader) (table.Reader, error) {
	if r.Columns() != nil {
		names := table.ListFilterFields(r.Columns())
		f.fields.AddNames(names)
		if err := f.filter.CheckFields(names); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return &filteredReader{Reader: r, inputFilter: f, name: name}, nil
}

// checkFieldsFound returns an error if a completed search has a name that no record contained.
func checkFieldsFound(search *fieldpath.Search) error {
	if missing, knownNames := search.ListMissing(), search.ListKnown(); len(missing) > 0 && len(knownNames) > 0 {
		return fmt.Errorf("no record has the field %s (they have %s)", formula.Quote(missing[0]), formula.FormatNames(knownNames))
	}
	return nil
}

type filteredReader struct {
	table.Reader
	*inputFilter
	name   string
	buffer []byte
}

func (r *filteredReader) Columns() []string {
	if r.keepsReportColumns {
		return r.Reader.Columns()
	}
	return slices.DeleteFunc(slices.Clone(r.Reader.Columns()), table.IsReportColumn)
}

func (r *filteredReader) Next() (table.Row, error) {
	for {
		row, err := r.Reader.Next()
		if err != nil {
			return row, err
		}
		record, hasOutcome := row.JSON, table.MayHaveReportFields(row.JSON)
		if hasOutcome {
			r.buffer = table.AppendFilterRecord(r.buffer[:0], record)
			record = r.buffer
		}
		r.fields.AddRecord(record)
		isMatch, err := r.filter.Match(record, r.now)
		switch {
		case err != nil:
			return table.Row{}, fmt.Errorf("%s:%d: --where: %w", r.name, row.Line, err)
		case !isMatch:
			continue
		case hasOutcome && !r.keepsReportColumns:
			r.buffer = table.AppendInputFields(r.buffer[:0], row.JSON)
			row.JSON = r.buffer
		}
		return row, nil
	}
}
