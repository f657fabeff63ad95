package window

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	windowPattern = regexp.MustCompile(`^([^\d]*)(\d\d?:\d\d)\s*-\s*(\d\d?:\d\d)(?:\s+(\S+))?$`)
	// Text pasted from a document can contain Unicode dashes and non-breaking spaces.
	punctuationNormalizer = strings.NewReplacer("\u2013", "-", "\u2014", "-", "\u00a0", " ")
)

// Parse parses "[DAYS] HH:MM-HH:MM [ZONE]", such as "Mon-Fri 22:00-06:00 Europe/Berlin" or "Sat,Sun
// 00:00-24:00". DAYS defaults to every day and ZONE to defaultZone; time.Local is resolved to the IANA name
// of this host's zone.
func Parse(text string, defaultZone *time.Location) (Window, error) {
	w, err := parseWindow(strings.TrimSpace(punctuationNormalizer.Replace(text)), defaultZone)
	if err != nil {
		return Window{}, fmt.Errorf("window %.100q: %w", text, err)
	}
	return w, nil
}

func parseWindow(text string, defaultZone *time.Location) (w Window, err error) {
	submatches := windowPattern.FindStringSubmatch(text)
	if submatches == nil {
		return w, errors.New(`write [DAYS] HH:MM-HH:MM [ZONE] on the 24-hour clock, such as "Mon-Fri 22:00-06:00 Europe/Berlin"`)
	}
	if w.days, err = parseDays(submatches[1]); err != nil {
		return w, err
	}
	if w.start, err = parseTimeOfDay(submatches[2]); err != nil {
		return w, err
	}
	if w.end, err = parseTimeOfDay(submatches[3]); err != nil {
		return w, err
	}
	switch {
	case w.start == day:
		return w, errors.New("it cannot start at 24:00; write 00:00 and the next day")
	case w.start == w.end:
		return w, errors.New("it starts and ends at the same time; a whole day is 00:00-24:00")
	case w.end < w.start:
		w.end += day
	}
	switch {
	case submatches[4] != "":
		w.zone, err = loadZone(submatches[4])
	case defaultZone == time.Local:
		w.zone, err = loadLocalZone()
	default:
		w.zone, err = loadZone(defaultZone.String())
	}
	return w, err
}

// parseTimeOfDay parses the digits H:MM or HH:MM as an offset from midnight.
func parseTimeOfDay(text string) (time.Duration, error) {
	hourText, minuteText, _ := strings.Cut(text, ":")
	hours, _ := strconv.Atoi(hourText)
	minutes, _ := strconv.Atoi(minuteText)
	d := time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if minutes > 59 || d > day {
		return 0, fmt.Errorf("%s is not a time from 00:00 to 24:00", text)
	}
	return d, nil
}

// String returns the canonical text, which always names the zone.
func (w Window) String() string {
	end := w.end
	if end > day {
		end -= day
	}
	text := fmt.Sprintf("%s-%s %s", formatTimeOfDay(w.start), formatTimeOfDay(end), w.zone)
	if w.days == everyDay {
		return text
	}
	return w.days.String() + " " + text
}

func formatTimeOfDay(d time.Duration) string {
	return fmt.Sprintf("%02d:%02d", int(d.Hours()), int(d.Minutes())%60)
}
