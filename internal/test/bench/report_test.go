package main

import (
	"errors"
	"testing"
)

func TestMeasurementComparesWithTarget(t *testing.T) {
	for expected, m := range map[string]measurement{
		"w | 600,000/s | p | 60,000/s | 10.00 | ratio ≥ 10 | yes": {unit: perSecond, value: 6e5, peer: peer{name: "p", value: 6e4}, minRatio: 10},
		"w | 2.5 ms | p | 2 ms | 0.80 | ratio ≥ 1 | **no**":       {unit: milliseconds, value: 2.5, peer: peer{name: "p", value: 2}, minRatio: 1},
		"w | 5/s | p | missing: install it | ratio ≥ 3 | unknown": {unit: perSecond, value: 5, peer: peer{name: "p", unavailableErr: errors.New("install it")}, minRatio: 3},
		"w | 301 MiB | ≤ 300 MiB | **no**":                        {unit: mebibytes, value: 301, maxValue: 300},
		"w | 949 records | ≤ 949 records | yes":                   {unit: recordsUnit, value: 949, maxValue: 949},
	} {
		m.label = "w"
		if actual := m.String(); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}

func TestMediansAreComputedIndependently(t *testing.T) {
	newRun := func(sluiceValue, peerValue float64) []measurement {
		return []measurement{{value: sluiceValue, peer: peer{value: peerValue}}}
	}
	for _, c := range []struct {
		runs     [][]measurement
		expected measurement
	}{
		{[][]measurement{newRun(9, 1), newRun(1, 5), newRun(2, 30)}, newRun(2, 5)[0]},
		{[][]measurement{newRun(9, 1), newRun(1, 5)}, newRun(5, 3)[0]},
	} {
		if actual := computeMedians(c.runs)[0]; actual != c.expected {
			t.Errorf("got %v and %v, expected %v and %v", actual.value, actual.peer.value, c.expected.value, c.expected.peer.value)
		}
	}
}
