package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/flow"
)

func TestConcurrentMovesOverwriteNothing(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	var movers sync.WaitGroup
	for i := range 20 {
		movers.Go(func() {
			path := filepath.Join(from, fmt.Sprint(i))
			if err := os.WriteFile(path, fmt.Append(nil, i), 0o666); err != nil {
				t.Error(err)
			}
			move := Move{From: path, To: filepath.Join(to, "a.csv.gz"), OnExisting: flow.OnExistingNumber, JournalPath: path + ".name"}
			name, err := move.Execute()
			repeatedName, _ := move.Execute()
			if text, _ := os.ReadFile(filepath.Join(to, name)); err != nil || repeatedName != name || string(text) != fmt.Sprint(i) {
				t.Errorf("file %d was moved to %s, then %s: %q, %v", i, name, repeatedName, text, err)
			}
		})
	}
	movers.Wait()
	if files := readDirectory(to); len(files) != 20 || files["a.csv.gz"] == "" || files["a-20.csv.gz"] == "" {
		t.Errorf("got %q", files)
	}
}

func TestConcurrentRenamesUnderLockHaveOneWinner(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	for round := range 20 {
		var movers sync.WaitGroup
		var successCount atomic.Int32
		for i := range 8 {
			source := filepath.Join(from, fmt.Sprint(i))
			if err := os.WriteFile(source, nil, 0o666); err != nil {
				t.Fatal(err)
			}
			movers.Go(func() {
				if err := renameUnderLock(source, filepath.Join(to, fmt.Sprint(round))); err == nil {
					successCount.Add(1)
				} else if !errors.Is(err, fs.ErrExist) {
					t.Error(err)
				}
			})
		}
		if movers.Wait(); successCount.Load() != 1 {
			t.Fatalf("%d renames to one destination succeeded, expected 1", successCount.Load())
		}
	}
}

func TestMoveCompletesInterruptedLinkAndUnlink(t *testing.T) {
	directory := t.TempDir()
	move := Move{From: filepath.Join(directory, "from"), To: filepath.Join(directory, "to"), OnExisting: flow.OnExistingNumber, JournalPath: filepath.Join(directory, "journal")}
	if err := errors.Join(os.WriteFile(move.From, []byte("x"), 0o666), os.WriteFile(move.JournalPath, []byte("to"), 0o666), os.Link(move.From, move.To)); err != nil {
		t.Fatal(err)
	}
	if name, err := move.Execute(); name != "to" || err != nil || len(readDirectory(directory)) != 2 {
		t.Errorf("got %s, %v, %q", name, err, readDirectory(directory))
	}
}
