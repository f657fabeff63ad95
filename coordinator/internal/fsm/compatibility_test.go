package fsm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

func TestNewerStateIsRejected(t *testing.T) {
	for _, meta := range []*fsmpb.Meta{{Format: Format + 1}, {Format: Format, CommandVersion: CommandVersion + 1}} {
		store := newMemoryStore(t)
		store.Set([]byte(metaKey), codec.Encode(meta))
		if _, err := New(store); !errors.Is(err, raftnode.ErrNewerFormat) {
			t.Errorf("%v: got %v, expected ErrNewerFormat", meta, err)
		}
	}
}

func TestNewerEntryPanicsBeforeBatchIsApplied(t *testing.T) {
	machine, err := New(newMemoryStore(t))
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if panicMessage := fmt.Sprint(recover()); !strings.Contains(panicMessage, "upgrade Sluice") || machine.GetAppliedIndex() != 0 {
			t.Errorf("got applied index %d and panic %q, expected 0 and a request to upgrade", machine.GetAppliedIndex(), panicMessage)
		}
	}()
	machine.Apply([]raftnode.Entry{{Index: 1}, {Index: 2, Data: codec.Encode(&fsmpb.Entry{Version: CommandVersion + 1})}})
}
