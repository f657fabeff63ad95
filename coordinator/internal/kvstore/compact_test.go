package kvstore

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func readAllFiles(t *testing.T, dir string) (content []byte) {
	entries, err := os.ReadDir(dir)
	requireNoError(t, err)
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, entry.Name())) // Pebble may have removed it
		content = append(content, data...)
	}
	return content
}

// Later rounds rewrite blob files that earlier rounds have already rewritten.
func TestCompactErasesDeletedValuesAndKeepsOthers(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	s, model := openStore(t, vfs.Default, dir), map[string][]byte{}
	const keyCount, markerBytes = 300, 12
	formatKey := func(n int) string { return fmt.Sprintf("k%03d", n) }
	for round := range 15 {
		var deletedMarkers [][]byte
		removeFromModel := func(key string) {
			if value, ok := model[key]; ok {
				deletedMarkers = append(deletedMarkers, value[:markerBytes])
			}
			delete(model, key)
		}
		for step := range 100 {
			n := random.IntN(keyCount)
			key := formatKey(n)
			removeFromModel(key)
			switch choice := random.IntN(10); {
			case choice < 7:
				model[key] = bytes.Repeat(fmt.Appendf(nil, "<value%02d-%02d>", round, step), 1+random.IntN(400))
				s.Set([]byte(key), model[key])
			case choice < 9:
				s.Delete([]byte(key))
			default:
				removeFromModel(formatKey(n + 1))
				s.DeleteRange([]byte(key), []byte(formatKey(n+2)))
			}
			if s.Commit(); random.IntN(40) == 0 {
				requireNoError(t, s.db.Flush())
			}
		}
		requireNoError(t, s.Compact(t.Context()))
		for n := range keyCount {
			if key := formatKey(n); !bytes.Equal(s.Get([]byte(key)), model[key]) {
				t.Fatalf("round %d: %s has the wrong value", round, key)
			}
		}
		// Pebble deletes obsolete files in the background.
		content, deadline := readAllFiles(t, dir), time.Now().Add(30*time.Second)
		for _, marker := range deletedMarkers {
			for ; bytes.Contains(content, marker); content = readAllFiles(t, dir) {
				if time.Now().After(deadline) {
					t.Fatalf("round %d: %s is still on disk", round, marker)
				}
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
}
