package fsm

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/gob"
	"os"
	"testing"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

// A recordedLog is a simulation seed's log, with digests of the replies and state that commit 8c54828 produced.
// The fixture must never be rewritten.
type recordedLog struct {
	Entries []struct {
		Term uint64
		Data []byte
	}
	// StateDigest covers every key and value after every 20th entry and after the last.
	ReplyDigest, StateDigest []byte
}

func readVersion1Logs(t *testing.T) (logs []recordedLog) {
	compressed, err := os.ReadFile("testdata/command-version-1.gob.gz")
	if err != nil {
		t.Fatal(err)
	}
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		t.Fatal(err)
	}
	if err := gob.NewDecoder(reader).Decode(&logs); err != nil || len(logs) == 0 {
		t.Fatalf("decoded %d logs: %v", len(logs), err)
	}
	return logs
}

func TestVersion1ReplayMatchesRelease(t *testing.T) {
	for logIndex, log := range readVersion1Logs(t) {
		store := newMemoryStore(t)
		machine, err := New(store)
		if err != nil {
			t.Fatal(err)
		}
		replyHash, stateHash := sha256.New(), sha256.New()
		for i, entry := range log.Entries {
			result := machine.Apply([]raftnode.Entry{{Index: uint64(i + 1), Term: entry.Term, Data: entry.Data}})[0].(*ApplyResult)
			for _, reply := range result.Replies {
				replyHash.Write(codec.Encode(reply))
			}
			if i%20 == 0 || i == len(log.Entries)-1 {
				machine.Commit()
				store.Scan([]byte{0}, []byte{0xff}, func(key, value []byte) bool {
					stateHash.Write(key)
					stateHash.Write(value)
					return true
				})
			}
		}
		if !bytes.Equal(replyHash.Sum(nil), log.ReplyDigest) {
			t.Errorf("log %d: the replies differ from the released version's", logIndex)
		}
		if !bytes.Equal(stateHash.Sum(nil), log.StateDigest) {
			t.Errorf("log %d: the state differs from the released version's", logIndex)
		}
	}
}
