package fsm

import (
	"testing"
	"time"
)

func TestApplyBlockedByReaderIsStall(t *testing.T) {
	state, err := New(newMemoryStore(t))
	if err != nil {
		t.Fatal(err)
	}
	isStalled := state.GetStallMonitor().NewDetector()
	applyResults := make(chan []any)
	state.Read(func(View) {
		go func() { applyResults <- state.Apply(nil) }()
		for deadline := time.Now().Add(time.Minute); !isStalled(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("no stall was detected while Apply waited for a reader")
			}
		}
	})
	<-applyResults
}
