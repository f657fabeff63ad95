package schema

import (
	"strings"

	"github.com/sluice/sluice/internal/data/formula"
)

// dateLayouts are the accepted formats with a four-digit year. A cell is ambiguous if two of them give different dates.
var dateLayouts = mustParseLayouts(
	"%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d. %m. %Y",
	"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%b-%d",
	"%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%d. %b %Y", "%d %b, %Y", "%b %d, %Y", "%b %d %Y", "%b. %d, %Y",
	"%a, %d %b %Y", "%a, %b %d, %Y",
)

var (
	compactDateLayout = mustParseLayouts("%Y%m%d")[0]
	shortYearLayouts  = mustParseLayouts("%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%d-%b-%y", "%d %b %y")
)

// Locale-aware formatters write these in dates and times, as in "1:05\u202fPM".
const noBreakSpaces = "\u00a0\u202f\u2009"

var noBreakSpaceReplacer = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u2009", " ")

func mustParseLayouts(formats ...string) []*formula.Layout {
	compiled := make([]*formula.Layout, len(formats))
	for i, format := range formats {
		var err error
		if compiled[i], err = formula.ParseLayout(format); err != nil {
			panic(err)
		}
	}
	return compiled
}

func (f *Field) parseTemporal(text string, isFromJSON bool) (_ formula.Value, problem string) {
	// Text that matches the declared layout is never parsed with another: 01/31/2024 under %d/%m/%Y indicates that the
	// file's other dates are being parsed incorrectly.
	var c formula.CivilTime
	if f.layout != nil && (!isFromJSON || !f.hasCanonicalShape(text)) && f.layout.Scan(text, &c) {
		if v, ok := c.ToValue(f.Type); ok {
			return v, ""
		}
		return formula.Value{}, f.describeTemporalMismatch()
	}
	if v, ok := formula.Text(text).To(f.Type); ok {
		return v, ""
	}
	if f.Type == Time {
		return formula.Value{}, f.describeTemporalMismatch()
	}
	return f.parseLocalizedDate(text)
}

func (f *Field) hasCanonicalShape(text string) bool {
	if f.Type == Time {
		return len(text) >= 8 && text[2] == ':' && text[5] == ':'
	}
	if len(text) < 10 || text[4] != '-' || text[7] != '-' {
		return false
	}
	return f.Type == Date && len(text) == 10 || f.Type == DateTime && len(text) >= 19 && text[10] == 'T'
}

func (f *Field) describeTemporalMismatch() string {
	if f.layout != nil {
		return "is not " + f.Type.Describe() + " in the format " + f.Format
	}
	return "is not " + f.Type.Describe()
}

func (f *Field) parseLocalizedDate(text string) (result formula.Value, problem string) {
	var timeOfDay formula.CivilTime
	if colon := strings.IndexByte(text, ':'); colon >= 0 {
		date := strings.TrimRight(text[:colon], "0123456789")
		if !timeOfDay.ScanClock(text[len(date):]) {
			return result, f.describeTemporalMismatch()
		}
		text = strings.TrimRight(date, " ,T")
	}
	candidates := dateLayouts
	if len(text) == 8 && countLeadingDigits(text) == 8 && (text[:2] == "19" || text[:2] == "20") {
		candidates = []*formula.Layout{compactDateLayout} // with the year last, its month would be 19 or 20
	}
	for _, layout := range candidates {
		c := timeOfDay
		if !layout.Scan(text, &c) {
			continue
		}
		if v, ok := c.ToValue(f.Type); ok && result.IsNull() {
			result = v
		} else if ok && !formula.Equal(v, result) {
			return formula.Value{}, f.describeAmbiguity("the day or the month may come first", text)
		}
	}
	if !result.IsNull() {
		return result, ""
	}
	for _, layout := range shortYearLayouts {
		if layout.Scan(text, &timeOfDay) {
			return result, f.describeAmbiguity("its year has two digits", "")
		}
	}
	return result, f.describeTemporalMismatch()
}

// describeAmbiguity suggests formats with the separator of date, unless date is empty.
func (f *Field) describeAmbiguity(cause, date string) string {
	if f.layout != nil {
		return f.describeTemporalMismatch() + ", and is ambiguous: " + cause
	}
	hint := "set the field's format, with %y for the year"
	if date != "" {
		separator := date[countLeadingDigits(date):][:1]
		hint = strings.ReplaceAll(`set the field's format to "%d/%m/%Y" or "%m/%d/%Y"`, "/", separator)
		if f.Type == DateTime {
			hint += ", followed by the time, such as %H:%M"
		}
	}
	return "is ambiguous: " + cause + "; " + hint
}
