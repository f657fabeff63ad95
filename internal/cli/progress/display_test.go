package progress

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestLinesAreDelayedAndDeduplicated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			stderr strings.Builder
			text   atomic.Value
		)
		text.Store("replaced before the first line")
		stop := NewDisplay(&stderr).Start(func() Snapshot { return Snapshot{Text: text.Load().(string)} })
		time.Sleep(minLineInterval - time.Millisecond)
		for _, nextText := range []string{"1 of 2", "", "2 of 2\x1b"} {
			text.Store(nextText)
			time.Sleep(time.Minute)
		}
		stop()
		if expected := "1 of 2\n2 of 2\\u001b\n"; stderr.String() != expected {
			t.Errorf("got %q, expected %q", stderr.String(), expected)
		}
	})
}

func TestLinearSnapshotExtrapolatesETA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now().Add(-10 * time.Second)
		for total, expected := range map[int64]string{0: "Reading 2,000 records, 200/s", 4: "Reading 2,000 records, 200/s, ETA 30s"} {
			if actual := NewLinearSnapshot("Reading", 2000, 1, total, startTime).Text; actual != expected {
				t.Errorf("total %d: got %q, expected %q", total, actual, expected)
			}
		}
	})
}
