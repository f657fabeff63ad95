package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"0": 0, "1.5": 1500 * time.Millisecond, "5e-05": 50 * time.Microsecond, "1h30m": 90 * time.Minute, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour,
	} {
		if actual, err := Parse(text); actual != expected || err != nil {
			t.Errorf("%s: got %v, %v; expected %v", text, actual, err, expected)
		}
	}
	for _, text := range []string{"", "d", "-1", "-1d", "1d-1h", "1h30d", "NaN", "1e30", "999999d", "soon"} {
		if actual, err := Parse(text); err == nil {
			t.Errorf("%q: got %v, expected an error", text, actual)
		}
	}
}
