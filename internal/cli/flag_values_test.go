package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/notation"
)

func TestDurationRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := time.Duration(rapid.Int64Min(0).Draw(t, "nanoseconds"))
		if actual, err := duration.Parse(notation.FormatDuration(expected)); actual != expected || err != nil {
			t.Fatalf("%s parses as %v, %v; expected %v", notation.FormatDuration(expected), actual, err, expected)
		}
	})
}

func parseJobFlags(args ...string) (string, error) {
	cmd := &cobra.Command{}
	settings := addJobFlags(cmd)
	err := cmd.ParseFlags(args)
	return formatSettings(settings), err
}

func TestSettingsRoundTrip(t *testing.T) {
	const expected = "--name n --arg a=1 --arg b=x=y --priority high --attempts unlimited --backoff 2s --max-backoff 1h30m " +
		"--timeout 5m --track history --retain 30d --block-size 50 --watermark 45 --block-interval 1m --max-active 12.5% " +
		"--rate 1/10s --window '22:00-06:00 Europe/Berlin' --canary 7 --pause-on-errors 20%"
	before, after, _ := strings.Cut(expected, " '22:00-06:00 Europe/Berlin' ")
	args := append(append(strings.Fields(before), "22:00-06:00 Europe/Berlin"), strings.Fields(after)...)
	if actual, err := parseJobFlags(args...); actual != expected || err != nil {
		t.Errorf("got      %s, %v\nexpected %s", actual, err, expected)
	}
}

func TestInvalidSettingsAreRejected(t *testing.T) {
	for _, arg := range []string{
		"--attempts=0", "--attempts=-1", "--attempts=off", "--rate=5", "--rate=0.5/s", "--rate=5/0s", "--max-active=101%",
		"--max-active=NaN%", "--max-active=-1", "--watermark=4294967297", "--priority=urgent", "--arg==1", "--window=nights",
		"--block-size=0", "--block-size=off",
	} {
		if actual, err := parseJobFlags(arg); err == nil {
			t.Errorf("%s was accepted as %q", arg, actual)
		}
	}
}
