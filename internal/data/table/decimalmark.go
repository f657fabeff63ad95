package table

import (
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// A decimalMarkTracker ensures that a number such as 2.500, whose value depends on the decimal mark, is never
// read as 2.5 in a column that also has 12,50. The readers of one file's segments share it.
type decimalMarkTracker struct {
	columnIndex  int
	field        *schema.Field
	point, comma markExamples
}

// markExamples are the first numbers that were seen with one decimal mark.
type markExamples struct {
	unambiguous, ambiguous atomic.Pointer[markExample]
}

type markExample struct {
	line int64
	text string
}

func newDecimalMarkTrackers(fields []*schema.Field) (trackers []*decimalMarkTracker) {
	for i, field := range fields {
		if field != nil && field.AcceptsBothDecimalMarks() {
			trackers = append(trackers, &decimalMarkTracker{columnIndex: i, field: field})
		}
	}
	return trackers
}

// checkCell returns a *cell.FatalError on a conflict, because earlier rows may have been misread.
func (t *decimalMarkTracker) checkCell(line int64, c *cell.Cell) error {
	mark, isAmbiguous := schema.FindDecimalMark(c.Text)
	if mark == 0 || c.Kind != cell.Text {
		return nil
	}
	sameMark, otherMark := &t.point, &t.comma
	if mark == ',' {
		sameMark, otherMark = otherMark, sameMark
	}
	example, conflictingExample := &sameMark.unambiguous, &otherMark.ambiguous
	if isAmbiguous {
		example, conflictingExample = &sameMark.ambiguous, &otherMark.unambiguous
	}
	if example.Load() != nil {
		return nil
	}
	if value, err := t.field.Parse(c.Text); err != nil || value.IsNull() {
		return nil //nolint:nilerr // the caller reports an invalid number as a bad row
	}
	example.CompareAndSwap(nil, &markExample{line, string(c.Text)})
	conflict := conflictingExample.Load()
	if conflict == nil {
		return nil
	}
	return &cell.FatalError{Line: line, Err: fmt.Errorf(
		`%s %q and %q on line %d imply different decimal marks; set the field's decimalChar and groupChar, as in decimalChar: ",", groupChar: "."`,
		t.field.Name, c.Text, conflict.text, conflict.line)}
}
