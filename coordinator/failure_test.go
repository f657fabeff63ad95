package coordinator

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

func TestPanicInReadStopsNodeWithMessage(t *testing.T) {
	dir := t.TempDir()
	node, err := Start(Config{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	hasReturned := make(chan bool, 1)
	go func() {
		defer close(hasReturned)
		node.state.Read(func(fsm.View) { panic("the stored state is damaged") })
		hasReturned <- true
	}()
	if <-hasReturned {
		t.Error("Read returned to a caller that has no result")
	}
	<-node.Done()
	if message := node.Err().Error(); !strings.Contains(message, dir) || !strings.Contains(message, "damaged") {
		t.Errorf("got %q, expected the directory and the cause", message)
	}
}

func TestCheckpointFailsAfterPanicInApply(t *testing.T) {
	s, err := openState(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	defer func() {
		applyErr, _ := recover().(error)
		if _, err := s.Checkpoint(t.TempDir() + "/checkpoint"); applyErr == nil || !errors.Is(err, applyErr) {
			t.Errorf("Apply panicked with %v and Checkpoint returned %v, expected one error from both", applyErr, err)
		}
	}()
	s.Apply([]raftnode.Entry{{Index: 1, Data: []byte{0xff}}})
}
