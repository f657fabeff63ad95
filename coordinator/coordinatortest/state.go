package coordinatortest

import (
	"log/slog"
	"testing"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
)

// CommandVersion is the newest command version that this build supports.
const CommandVersion = fsm.CommandVersion

// DumpState returns the replicated state in the "state" subdirectory of a stopped coordinator,
// for comparison with another's at the same log index. The keys and values are opaque.
func DumpState(t testing.TB, stateDirectory string) (appliedIndex uint64, values map[string]string) {
	t.Helper()
	store, err := kvstore.Open(stateDirectory, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatalf("open %s: %v", stateDirectory, err)
	}
	defer store.Close()
	state, err := fsm.New(store)
	if err != nil {
		t.Fatalf("load %s: %v", stateDirectory, err)
	}
	values = map[string]string{}
	store.Scan([]byte{0}, []byte{0xff}, func(key, value []byte) bool {
		values[string(key)] = string(value)
		return true
	})
	return state.GetAppliedIndex(), values
}
