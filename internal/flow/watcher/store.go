package watcher

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow/history"
)

// A directoryStore is a history.Store with one file for each key. It has no versions: runs
// of one file name are serialized, and only the holder of a run's claim updates its keys.
type directoryStore string

func (f directoryStore) Get(key string) (history.Entry, error) {
	value, err := os.ReadFile(filepath.Join(string(f), key))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return history.Entry{Key: key, Value: value}, err
}

// List requires a prefix that ends in a slash.
func (f directoryStore) List(prefix, after string, limit int) (entries []history.Entry, err error) {
	files, err := os.ReadDir(filepath.Join(string(f), prefix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		key := prefix + file.Name()
		if key <= after || strings.Contains(file.Name(), ".") || len(entries) == limit {
			continue
		}
		entry, err := f.Get(key)
		if err != nil {
			return nil, err
		} else if entry.Value != nil {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func (f directoryStore) Put(_ context.Context, entries ...history.Entry) error {
	for _, entry := range entries {
		path := filepath.Join(string(f), entry.Key)
		err := os.MkdirAll(filepath.Dir(path), 0o777)
		switch {
		case err != nil:
		case entry.Value == nil:
			err = os.Remove(path)
		default:
			err = atomicfile.WriteFile(path, entry.Value, 0o666)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
