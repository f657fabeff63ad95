package cli

import (
	"runtime/debug"
	"testing"
)

func TestGCTuningRespectsEnvironment(t *testing.T) {
	const initialPercent = 200
	defer debug.SetGCPercent(debug.SetGCPercent(initialPercent))
	for _, test := range []struct {
		gogc, memoryLimit                     string
		expectedPercent, expectedBallastBytes int
	}{
		{"", "", streamingGCPercent, ballastBytes},
		{"200", "", initialPercent, 0},
		{"", "64MiB", initialPercent, 0},
	} {
		t.Setenv("GOGC", test.gogc)
		t.Setenv("GOMEMLIMIT", test.memoryLimit)
		tuneGCForStreaming()
		percent, ballast := debug.SetGCPercent(initialPercent), allocateHeapBallast()
		if percent != test.expectedPercent || len(ballast) != test.expectedBallastBytes {
			t.Errorf("%+v: got GC percent %d and %d bytes of ballast", test, percent, len(ballast))
		}
	}
}
