// Package notation parses and formats settings, states and counts, so that the command line
// and the dashboard use the same syntax.
package notation

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/duration"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	day = 24 * time.Hour
	// Off disables an optional limit.
	Off = "off"
)

// Pluralize formats count with the matching form of noun: "1 record", "1,200 records".
func Pluralize[N int | int32 | int64](count N, noun string) string {
	return english.Plural(int(count), noun, "")
}

// FormatDuration formats value so that duration.Parse returns it exactly.
func FormatDuration(value time.Duration) string {
	var text strings.Builder
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if value >= unit.size {
			fmt.Fprintf(&text, "%d%s", value/unit.size, unit.name)
			value %= unit.size
		}
	}
	if value != 0 || text.Len() == 0 {
		text.WriteString(value.String())
	}
	return text.String()
}

// FormatRoundedDuration rounds value to its two largest units, or to at most three digits below a minute.
func FormatRoundedDuration(value time.Duration) string {
	switch {
	case value >= day:
		value = value.Round(time.Hour)
	case value >= time.Hour:
		value = value.Round(time.Minute)
	case value >= 10*time.Second:
		value = value.Round(time.Second)
	case value >= time.Second:
		value = value.Round(100 * time.Millisecond)
	default:
		value = value.Round(time.Millisecond)
	}
	return FormatDuration(max(value, 0))
}

// FormatLocalTime formats instant to the second, in the local time zone.
func FormatLocalTime(instant time.Time) string { return instant.Local().Format(time.DateTime + " MST") }

// FormatETA formats remaining in whole seconds, with a minimum of one.
func FormatETA(remaining time.Duration) string {
	return FormatRoundedDuration(max(remaining, time.Second).Round(time.Second))
}

// FormatSpeed formats a rate per second, or per minute if perSecond is below 0.5.
func FormatSpeed(perSecond float64) string {
	switch {
	case perSecond >= 10:
		return humanize.Comma(int64(perSecond)) + "/s"
	case perSecond >= 0.5:
		return fmt.Sprintf("%.1f/s", perSecond)
	}
	return fmt.Sprintf("%.1f/min", perSecond*60)
}

// errZeroLimit rejects a limit of 0, which is stored as no limit although the user may intend a pause.
var errZeroLimit = errors.New("expected a positive number, or off for no limit; to stop a job, use `sluice job pause`")

// parseLimit parses a positive count. It returns 0 for "off".
func parseLimit(text string) (int32, error) {
	if text == Off {
		return 0, nil
	}
	count, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, errors.New("expected an integer, such as 100")
	}
	if count == 0 {
		return 0, errZeroLimit
	}
	return int32(count), nil
}

// parsePercent requires the % sign, because 0.2 could mean 20% or 0.2%.
func parsePercent(text string) (float64, error) {
	if text == Off {
		return 0, nil
	}
	number, hasSign := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(number, 64)
	if inRange := percent > 0 && percent <= 100; !hasSign || err != nil || !inRange {
		return 0, errors.New("expected a percentage with its sign, such as 20%, above 0 and up to 100; or off")
	}
	return percent, nil
}

func formatPercent(percent float64) string { return strconv.FormatFloat(percent, 'f', -1, 64) + "%" }

func parseCap(text string) (*pb.Cap, error) {
	if strings.HasSuffix(text, "%") {
		percent, err := parsePercent(text)
		return &pb.Cap{Percent: percent}, err
	}
	count, err := parseLimit(text)
	if err != nil && !errors.Is(err, errZeroLimit) {
		return nil, errors.New("expected a record count or a percentage of the slots, such as 40 or 80%")
	}
	return &pb.Cap{Count: count}, err
}

// GetCapValue returns a count, a formatted percentage, or nil for no cap.
func GetCapValue(limit *pb.Cap) any {
	if limit.GetPercent() > 0 {
		return formatPercent(limit.GetPercent())
	}
	return omitZero(limit.GetCount())
}

var ratePeriods = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour, "d": day, "day": day,
}

// parseRate parses COUNT/PERIOD, where the period is a unit or a duration.
func parseRate(text string) (*pb.Rate, error) {
	countText, periodText, _ := strings.Cut(text, "/")
	count, err := parseLimit(countText)
	if countText == Off || errors.Is(err, errZeroLimit) {
		return &pb.Rate{}, err
	}
	period, isUnitName := ratePeriods[periodText]
	if !isUnitName && err == nil {
		period, err = duration.Parse(periodText)
	}
	if err != nil || period == 0 {
		return nil, errors.New("expected an integer and a period, such as 100/s, 30/m, 500/h or 1/10s")
	}
	return &pb.Rate{Count: int64(count), Per: durationpb.New(period)}, nil
}

// GetRateValue returns a formatted rate, or nil for no limit.
func GetRateValue(rate *pb.Rate) any {
	if rate.GetCount() == 0 {
		return nil
	}
	period := "1s"
	if rate.GetPer() != nil {
		period = FormatDuration(rate.GetPer().AsDuration())
	}
	if unit := strings.TrimPrefix(period, "1"); ratePeriods[unit] != 0 {
		period = unit
	}
	return fmt.Sprintf("%d/%s", rate.GetCount(), period)
}

func omitZero[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
