// Package duration parses the duration syntax of flags and replies.
package duration

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// ErrSyntax means that a duration is malformed, negative or longer than 292 years.
var ErrSyntax = errors.New("expected a duration such as 90s, 1h30m or 30d")

// Parse accepts a number of seconds, or time.ParseDuration's syntax with an optional prefix of days (30d, 1d12h).
func Parse(text string) (time.Duration, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s" // expands an exponent, which JSON encoders may emit
	}
	daysText, remainderText, hasDays := strings.Cut(text, "d")
	switch {
	case !hasDays:
		daysText, remainderText = "0", text
	case remainderText == "":
		remainderText = "0"
	}
	daysAsHours, daysErr := time.ParseDuration(daysText + "h")
	remainder, remainderErr := time.ParseDuration(remainderText)
	if daysErr != nil || remainderErr != nil || strings.Trim(daysText, "0123456789.") != "" {
		return 0, ErrSyntax
	}
	if remainder < 0 || daysAsHours > (math.MaxInt64-remainder)/24 {
		return 0, ErrSyntax
	}
	return daysAsHours*24 + remainder, nil
}
