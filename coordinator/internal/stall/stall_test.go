package stall

import "testing"

func TestDetectorReportsOnlyOperationsWithoutProgress(t *testing.T) {
	var monitor Monitor
	isStalled := monitor.NewDetector()
	for _, step := range []struct {
		name     string
		run      func()
		expected bool
	}{
		{"idle", func() {}, false},
		{"one operation in progress", monitor.Begin, true},
		{"another operation finished", func() { monitor.Begin(); monitor.End() }, false},
		{"nothing finished since", func() {}, true},
		{"all finished", monitor.End, false},
		{"idle again", func() {}, false},
	} {
		step.run()
		if actual := isStalled(); actual != step.expected {
			t.Errorf("%s: isStalled returned %v, expected %v", step.name, actual, step.expected)
		}
	}
}
