package window

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func parseTime(t *testing.T, text string) time.Time {
	t.Helper()
	instant, err := time.Parse("2006-01-02 15:04Z07", text)
	if err != nil {
		t.Fatal(err)
	}
	return instant
}

func mustParseSet(t *testing.T, texts string) Set {
	t.Helper()
	s, err := ParseSet(strings.Split(texts, ";"))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestCanonicalText(t *testing.T) {
	t.Setenv("TZ", ":/usr/share/zoneinfo/Asia/Tokyo")
	for text, expected := range map[string]string{
		"Mon-Fri 22:00-06:00 Europe/Berlin":        "Mon-Fri 22:00-06:00 Europe/Berlin",
		"Sat,Sun 00:00-24:00":                      "Sat,Sun 00:00-24:00 Asia/Tokyo",
		"22:00-00:00 UTC":                          "22:00-24:00 UTC",
		" friday – MON, Tues 9:00 – 17:30  UTC ":   "Mon,Tue,Fri-Sun 09:00-17:30 UTC",
		"Sun-Sat 01:00-00:59 America/Buenos_Aires": "01:00-00:59 America/Buenos_Aires",
	} {
		w, err := Parse(text, time.Local)
		if err != nil || w.String() != expected || mustParseSet(t, expected)[0].String() != expected {
			t.Errorf("%q: got %v, %v; expected %s", text, w, err, expected)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for text, expected := range map[string]string{
		"":                         "HH:MM-HH:MM",
		"Mon-Fri":                  "HH:MM-HH:MM",
		"10pm-6am":                 "24-hour clock",
		"Mo-Fr 22:00-06:00":        `"Mo" is not a day`,
		"Mon, 22:00-06:00":         `"" is not a day`,
		"22:60-23:00":              "22:60 is not a time",
		"22:00-24:01":              "24:01 is not a time",
		"24:00-06:00":              "cannot start at 24:00",
		"06:00-06:00":              "00:00-24:00",
		"22:00-06:00 Berlin":       `"Berlin" is not a time zone`,
		"22:00-06:00 Local":        "not a time zone",
		"22:00-06:00 ../../passwd": "not a time zone",
	} {
		if _, err := Parse(text, time.UTC); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", text, err, expected)
		}
	}
}

// In 2027, 1 January is a Friday, and Berlin's clocks change on 28 March and 31 October.
func TestNext(t *testing.T) {
	for _, c := range []struct{ name, windows, now, openTime, closeTime string }{
		{"Friday's night ends on Saturday", "Mon-Fri 22:00-06:00", "2027-01-02 05:59Z", "2027-01-01 22:00Z", "2027-01-02 06:00Z"},
		{"Monday morning is Sunday's night", "Mon-Fri 22:00-06:00", "2027-01-02 06:00Z", "2027-01-04 22:00Z", "2027-01-05 06:00Z"},
		{"adjoining windows merge", "Mon-Fri 22:00-06:00;Sat,Sun 00:00-24:00", "2027-01-03 12:00Z", "2027-01-01 22:00Z", "2027-01-04 00:00Z"},
		{"zones merge", "09:00-17:00 Asia/Tokyo;09:00-17:00 Europe/Berlin", "2027-01-04 20:00Z", "2027-01-05 00:00Z", "2027-01-05 16:00Z"},
		{"opens at the jump", "02:30-05:00 Europe/Berlin", "2027-03-28 00:00+01", "2027-03-28 03:00+02", "2027-03-28 05:00+02"},
		{"closes at the jump", "22:00-02:30 Europe/Berlin", "2027-03-28 00:00+01", "2027-03-27 22:00+01", "2027-03-28 03:00+02"},
		{"skipped whole", "02:10-02:50 Europe/Berlin", "2027-03-28 00:00+01", "2027-03-29 02:10+02", "2027-03-29 02:50+02"},
		{"opens at the first 02:30", "02:30-05:00 Europe/Berlin", "2027-10-31 02:10+01", "2027-10-31 02:30+02", "2027-10-31 05:00+01"},
		{"closes at the first 02:30", "22:00-02:30 Europe/Berlin", "2027-10-31 02:10+02", "2027-10-30 22:00+02", "2027-10-31 02:30+02"},
		{"and does not open again", "22:00-02:30 Europe/Berlin", "2027-10-31 02:10+01", "2027-10-31 22:00+01", "2027-11-01 02:30+01"},
		{"end of a leap year", "10:00-11:00 Europe/Berlin", "2041-01-01 00:00+01", "2041-01-01 10:00+01", "2041-01-01 11:00+01"},
	} {
		openTime, closeTime := mustParseSet(t, c.windows).FindOpenInterval(parseTime(t, c.now))
		if !openTime.Equal(parseTime(t, c.openTime)) || !closeTime.Equal(parseTime(t, c.closeTime)) {
			t.Errorf("%s: got %v to %v, expected %s to %s", c.name, openTime, closeTime, c.openTime, c.closeTime)
		}
	}
}

func TestAlwaysOpen(t *testing.T) {
	now := parseTime(t, "2027-10-31 02:10+01")
	for _, s := range []Set{nil, mustParseSet(t, "00:00-24:00"), mustParseSet(t, "02:30-12:00 Europe/Berlin;12:00-02:30 Europe/Berlin")} {
		if openTime, closeTime := s.FindOpenInterval(now); now.Sub(openTime) < 7*day || closeTime.Sub(now) < 7*day {
			t.Errorf("%v: open from %v to %v", s, openTime, closeTime)
		}
		if actual := s.AddOpenDuration(now, 200*day); !actual.Equal(now.Add(200 * day)) {
			t.Errorf("%v: done at %v", s, actual)
		}
	}
}

func TestAfter(t *testing.T) {
	nights, now := mustParseSet(t, "Mon-Fri 22:00-06:00"), parseTime(t, "2027-01-01 23:00Z")
	for openDuration, expected := range map[time.Duration]string{
		0:              "2027-01-01 23:00Z",
		7 * time.Hour:  "2027-01-02 06:00Z",
		8 * time.Hour:  "2027-01-04 23:00Z",
		80 * time.Hour: "2027-01-15 23:00Z",
	} {
		if actual := nights.AddOpenDuration(now, openDuration); !actual.Equal(parseTime(t, expected)) {
			t.Errorf("%v: got %v, expected %s", openDuration, actual, expected)
		}
	}
	if actual := nights.AddOpenDuration(now, 520*40*time.Hour); actual.Sub(now.Add(520*7*day)).Abs() > 14*day {
		t.Errorf("ten years of nights end at %v", actual)
	}
	if actual := mustParseSet(t, "Mon 00:00-00:01").AddOpenDuration(now, math.MaxInt64); actual.Year() != 2319 {
		t.Errorf("endless work ends at %v", actual)
	}
}

// The model advances in steps of 15 minutes, and tracks the maximum wall-clock time.
func TestNextMatchesWallClockModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for zone, startDates := range map[string][]string{
		"Europe/Berlin":       {"2027-03-26", "2027-10-29"},
		"America/Havana":      {"2027-03-12", "2027-11-05"}, // changes at midnight
		"America/Santiago":    {"2027-04-02", "2027-09-03"}, // goes back into the day before
		"Australia/Lord_Howe": {"2027-04-02", "2027-10-01"}, // by half an hour
		"Pacific/Apia":        {"2011-12-28", "2012-03-30"}, // skipped a day
	} {
		for i := range 200 {
			start := time.Duration(random.IntN(96)) * 15 * time.Minute
			end := (start + time.Duration(1+random.IntN(95))*15*time.Minute) % day
			s := mustParseSet(t, fmt.Sprintf("%v %s-%s %s", weekdays(1+random.IntN(127)), formatTimeOfDay(start), formatTimeOfDay(end), zone))
			w, now := s[0], parseTime(t, startDates[i%2]+" 00:00Z")
			var maxWallTime time.Time
			for range 4 * 96 {
				now = now.Add(15 * time.Minute)
				_, offset := now.In(w.zone).Zone()
				if wallTime := now.Add(time.Duration(offset) * time.Second); wallTime.After(maxWallTime) {
					maxWallTime = wallTime
				}
				shiftedTime := maxWallTime.Add(-w.start)
				expected := w.days.contains(shiftedTime.Weekday()) && shiftedTime.Sub(shiftedTime.Truncate(day)) < w.end-w.start
				if openTime, closeTime := s.FindOpenInterval(now); !closeTime.After(now) || openTime.After(now) == expected {
					t.Fatalf("%v at %v: got %v to %v, expected open=%v", w, now.In(w.zone), openTime, closeTime, expected)
				}
			}
		}
	}
}
