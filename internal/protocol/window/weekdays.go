package window

import (
	"fmt"
	"strings"
	"time"
)

// weekdays has a bit for each time.Weekday.
type weekdays uint8

const everyDay weekdays = 1<<7 - 1

func (s weekdays) contains(d time.Weekday) bool { return s&(1<<(d%7)) != 0 }

// parseDays parses a comma-separated list of days and ranges. A range may wrap, as Fri-Mon does.
func parseDays(text string) (weekdays, error) {
	if strings.TrimSpace(text) == "" {
		return everyDay, nil
	}
	var days weekdays
	for item := range strings.SplitSeq(text, ",") {
		firstText, lastText, isRange := strings.Cut(item, "-")
		if !isRange {
			lastText = firstText
		}
		firstDay, err := parseDay(firstText)
		if err != nil {
			return 0, err
		}
		lastDay, err := parseDay(lastText)
		if err != nil {
			return 0, err
		}
		for d := firstDay; d != lastDay; d = (d + 1) % 7 {
			days |= 1 << d
		}
		days |= 1 << lastDay
	}
	return days, nil
}

func parseDay(text string) (time.Weekday, error) {
	text = strings.TrimSpace(text)
	for d := range time.Weekday(7) {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(d.String()), strings.ToLower(text)) {
			return d, nil
		}
	}
	return 0, fmt.Errorf("%.30q is not a day; write Mon to Sun, as a list or a range, such as Mon-Wed,Sat", text)
}

// String lists the days from Monday, with three or more consecutive days as a range.
func (s weekdays) String() string {
	formatDay := func(d time.Weekday) string { return (d % 7).String()[:3] }
	var items []string
	for firstDay := time.Monday; firstDay <= 7; firstDay++ {
		if !s.contains(firstDay) {
			continue
		}
		lastDay := firstDay
		for lastDay < 7 && s.contains(lastDay+1) {
			lastDay++
		}
		if lastDay-firstDay < 2 {
			items = append(items, formatDay(firstDay))
			continue
		}
		items = append(items, formatDay(firstDay)+"-"+formatDay(lastDay))
		firstDay = lastDay
	}
	return strings.Join(items, ",")
}
