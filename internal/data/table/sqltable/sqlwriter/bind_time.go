package sqlwriter

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
)

// The servers infer the format of text such as 01/02/2024 and discard excess precision, so these
// binders accept only ISO 8601. The patterns match the servers' values that are outside the range of a formula's
// values: infinity, years BC and after 9999, MySQL's zero date, and times outside one day.
var (
	extendedDatePattern      = regexp.MustCompile(`^(-?infinity|\d{4,}-\d\d-\d\d( BC)?)$`)
	extendedTimestampPattern = regexp.MustCompile(`^(\d{4,}-\d\d-\d\d)[T ](\d\d:\d\d:[0-5]\d(?:\.\d+)?)(?:Z|([+-][\d:]+))?( BC)?$`)
	extendedTimePattern      = regexp.MustCompile(`^(-?\d{1,3}:\d\d(?::[0-5]\d(?:\.\d+)?)?)(Z|[+-][\d:]+)?$`)
)

func bindDate(value gjson.Result) (any, error) {
	if date, ok := formula.Text(value.Str).To(formula.Date); ok {
		return date.String(), nil
	}
	if extendedDatePattern.MatchString(value.Str) {
		return value.Str, nil
	}
	return nil, errors.New("is not a date in the form 2024-01-31; convert it with date()")
}

// newTimestampBinder converts to UTC, and interprets a datetime with no offset as UTC.
// utcOffset is the suffix that denotes UTC, or empty if the column accepts no offset.
func newTimestampBinder(fractionDigits int, utcOffset string) binder {
	return func(value gjson.Result) (any, error) {
		if instant, ok := parseDateTime(value.Str); ok {
			text := instant.UTC().Format("2006-01-02 15:04:05.999999999")
			return text + utcOffset, checkFractionDigits(text, fractionDigits)
		}
		if strings.TrimPrefix(value.Str, "-") == "infinity" {
			return value.Str, nil
		}
		match := extendedTimestampPattern.FindStringSubmatch(value.Str)
		if match == nil || match[3] != "" && utcOffset == "" {
			return nil, errors.New("is not a datetime in the form 2024-01-31T13:05:00; convert it with datetime()")
		}
		date, clock, offset, era := match[1], match[2], match[3], match[4]
		if offset == "" {
			offset = utcOffset
		}
		return date + " " + clock + offset + era, checkFractionDigits(clock, fractionDigits)
	}
}

func parseDateTime(text string) (time.Time, bool) {
	value, ok := formula.Text(text).To(formula.DateTime)
	if !ok {
		return time.Time{}, false
	}
	text = value.String()
	if !strings.ContainsAny(text[len(time.DateOnly):], "Z+-") {
		text += "Z"
	}
	instant, err := time.Parse(time.RFC3339Nano, text)
	return instant, err == nil
}

// newTimeBinder has the parameters of newTimestampBinder.
func newTimeBinder(fractionDigits int, utcOffset string) binder {
	return func(value gjson.Result) (any, error) {
		text := value.Str
		if clock, ok := formula.Text(text).To(formula.Time); ok {
			text = clock.String()
		}
		match := extendedTimePattern.FindStringSubmatch(text)
		switch {
		case match == nil:
			return nil, errors.New("is not a time in the form 13:05:00; convert it with time()")
		case match[2] == "":
			text += utcOffset
		case utcOffset == "":
			return nil, errors.New("has an offset from UTC, which the column cannot hold")
		}
		return text, checkFractionDigits(match[1], fractionDigits)
	}
}

var intervalFractionPattern = regexp.MustCompile(`(?i)(?::\d+(\.\d+)|(\.\d+)\s*s)`)

// newIntervalBinder validates only the precision of the seconds. The server parses the rest.
func newIntervalBinder(fractionDigits int) binder {
	return func(value gjson.Result) (any, error) {
		text := getText(value)
		if match := intervalFractionPattern.FindStringSubmatch(text); match != nil {
			return text, checkFractionDigits(match[1]+match[2], fractionDigits)
		}
		return text, nil
	}
}

// checkFractionDigits fails if text, which ends in seconds, has more than fractionDigits decimal places.
func checkFractionDigits(text string, fractionDigits int) error {
	if _, fraction, _ := strings.Cut(text, "."); len(strings.TrimRight(fraction, "0")) > fractionDigits {
		return fmt.Errorf("has more than the column's %d decimal places of a second; drop them with format(), or change the column's type", fractionDigits)
	}
	return nil
}
