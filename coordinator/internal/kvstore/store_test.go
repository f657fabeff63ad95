package kvstore

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, fs vfs.FS, dir string) *Store {
	t.Helper()
	s, err := OpenOnFS(fs, dir, slog.New(slog.DiscardHandler))
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, s.Close()) })
	return s
}

func putKeys(s *Store, keys ...string) {
	for _, key := range keys {
		s.Set([]byte(key), []byte(strings.Repeat(key, 4096))) // large enough for a blob file
	}
}

func requireKeys(t *testing.T, s *Store, expected string) {
	t.Helper()
	var actual string
	s.Scan([]byte("a"), []byte("z"), func(key, value []byte) bool {
		if actual += string(key); string(value) != strings.Repeat(string(key), 4096) {
			t.Errorf("%s has the wrong value", key)
		}
		return true
	})
	if actual != expected {
		t.Fatalf("the keys are %q, expected %q", actual, expected)
	}
}

func TestReadsSeeUncommittedAndCommittedWrites(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/state")
	putKeys(s, "a", "b", "c", "d", "e")
	s.Commit()
	s.Delete([]byte("a"))
	s.SingleDelete([]byte("b"))
	s.DeleteRange([]byte("d"), []byte("e"))
	s.Set([]byte("0"), nil)
	for range 2 {
		requireKeys(t, s, "ce")
		if s.Get([]byte("a")) != nil || s.Get([]byte("0")) == nil {
			t.Error("Get must distinguish an empty value from an absent key")
		}
		if string(s.Seek([]byte("d"), []byte("z"))) != "e" || s.Seek([]byte("d"), []byte("e")) != nil || s.Seek([]byte("z"), []byte("a")) != nil {
			t.Error("Seek returned the wrong key for its bounds")
		}
		s.Commit()
	}
}

func TestScanIgnoresVisitorWrites(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/state")
	putKeys(s, "a", "c")
	var visitedKeys string
	s.Scan([]byte("a"), []byte("z"), func(key, _ []byte) bool {
		putKeys(s, "b")
		s.Delete([]byte("c"))
		visitedKeys += string(key)
		return true
	})
	if visitedKeys != "ac" {
		t.Errorf("Scan visited %q, expected %q", visitedKeys, "ac")
	}
}

func TestIdleIteratorIsClosed(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/state")
	putKeys(s, "a")
	s.Commit()
	requireNoError(t, s.db.Flush())
	s.Seek([]byte("a"), []byte("z"))
	ticker := time.NewTicker(iteratorIdleTimeout / 10)
	defer ticker.Stop()
	for start := time.Now(); s.db.Metrics().TableIters > 0; <-ticker.C {
		if time.Since(start) > time.Minute {
			t.Fatal("a table is still in use")
		}
	}
}

func TestCheckpointSurvivesPowerLoss(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s := openStore(t, disk, "/state")
	putKeys(s, "a", "b")
	s.Commit()
	requireNoError(t, s.Checkpoint("/checkpoint"))
	putKeys(s, "c")
	s.Commit()

	disk = disk.CrashClone(vfs.CrashCloneCfg{})
	requireKeys(t, openStore(t, disk, "/state"), "ab")
	other := openStore(t, disk, "/other")
	requireNoError(t, other.Restore("/checkpoint"))
	requireKeys(t, openStore(t, disk.CrashClone(vfs.CrashCloneCfg{}), "/other"), "ab")
}

func TestRestoreLeavesCheckpointIntact(t *testing.T) {
	dir := t.TempDir()
	s, checkpoint := openStore(t, vfs.Default, filepath.Join(dir, "state")), filepath.Join(dir, "checkpoint")
	putKeys(s, "a")
	s.Commit()
	requireNoError(t, s.Checkpoint(checkpoint))
	for range 2 {
		s.Delete([]byte("a"))
		putKeys(s, "b")
		s.Commit()
		requireNoError(t, s.Restore(checkpoint))
		requireKeys(t, s, "a")
	}
	if s.Restore(filepath.Join(dir, "missing")) == nil {
		t.Error("a missing checkpoint was restored")
	}
	requireKeys(t, s, "a")
}

func TestStoreMatchesMapModel(t *testing.T) {
	s, model, setCounts := openStore(t, vfs.NewMem(), "/state"), map[string]string{}, map[string]int{}
	random := rand.New(rand.NewPCG(1, 2))
	pickKey := func() string { return fmt.Sprintf("%02d", random.IntN(100)) }
	writeRandomKey := func() {
		switch key, high, choice := pickKey(), pickKey(), random.IntN(100); {
		case choice < 60:
			model[key] = fmt.Sprint(random.Int())
			setCounts[key]++
			s.Set([]byte(key), []byte(model[key]))
		case choice == 99 && key < high:
			s.DeleteRange([]byte(key), []byte(high))
			maps.DeleteFunc(model, func(k, _ string) bool { return key <= k && k < high })
			maps.DeleteFunc(setCounts, func(k string, _ int) bool { return key <= k && k < high })
		default:
			if setCounts[key] == 1 {
				s.SingleDelete([]byte(key))
			} else {
				s.Delete([]byte(key))
			}
			delete(model, key)
			delete(setCounts, key)
		}
	}
	for step := range 5000 {
		low, high := pickKey(), pickKey()
		var actual, expected []string
		for _, key := range slices.Sorted(maps.Keys(model)) {
			if low <= key && key < high {
				expected = append(expected, key+"="+model[key])
			}
		}
		s.Scan([]byte(low), []byte(high), func(key, value []byte) bool {
			if actual = append(actual, string(key)+"="+string(value)); random.IntN(8) == 0 {
				writeRandomKey()
			}
			return true
		})
		if !slices.Equal(actual, expected) || string(s.Get([]byte(low))) != model[low] {
			t.Fatalf("step %d: from %s to %s the store has %v, expected %v", step, low, high, actual, expected)
		}
		if writeRandomKey(); random.IntN(20) == 0 {
			s.Commit()
		}
		if random.IntN(500) == 0 {
			requireNoError(t, s.db.Flush())
		}
	}
}
