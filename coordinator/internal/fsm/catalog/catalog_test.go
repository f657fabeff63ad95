package catalog

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	"github.com/sluice/sluice/internal/protocol/apierror"
)

func newCatalog(t *testing.T) *Catalog {
	t.Helper()
	kv, err := kvstore.OpenOnFS(vfs.NewMem(), "/state", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { kv.Close() })
	return New(kv)
}

func applyChange(t *testing.T, c *Catalog, expected error, writes ...*catalogpb.Write) uint64 {
	t.Helper()
	if err := c.Apply(&catalogpb.Change{Writes: writes}); !errors.Is(err, expected) {
		t.Fatalf("%v: got %v, expected %v", writes, err, expected)
	}
	return c.Get(writes[0].Key).GetVersion()
}

func TestChangeIsAtomicAndConditional(t *testing.T) {
	c := newCatalog(t)
	firstVersion := applyChange(t, c, nil, &catalogpb.Write{Key: "a", Value: []byte("1"), IfVersion: new(uint64)}, &catalogpb.Write{Key: "b", Value: []byte("2")})
	applyChange(t, c, apierror.Conflict, &catalogpb.Write{Key: "b", Delete: true}, &catalogpb.Write{Key: "a", IfVersion: new(uint64)})
	if a, b := c.Get("a"), c.Get("b"); string(a.GetValue()) != "1" || string(b.GetValue()) != "2" || b.Version != firstVersion {
		t.Errorf("got %v and %v after a rejected change, expected both unchanged", a, b)
	}

	// A key that was deleted and created again never reuses a version.
	applyChange(t, c, nil, &catalogpb.Write{Key: "a", Delete: true, IfVersion: &firstVersion})
	applyChange(t, c, nil, &catalogpb.Write{Key: "a", IfVersion: new(uint64)})
	applyChange(t, c, apierror.Conflict, &catalogpb.Write{Key: "a", IfVersion: &firstVersion})
}

func TestListPaginatesWithinPrefix(t *testing.T) {
	c := newCatalog(t)
	for _, key := range []string{"f", "f/a", "f/ab", "f/é", "f0"} {
		applyChange(t, c, nil, &catalogpb.Write{Key: key})
	}
	for afterKey, expected := range map[string]string{"": "f/a f/ab", "f/a": "f/ab f/é", "f/é": "", "g": ""} {
		var keys []string
		for _, entry := range c.List("f/", afterKey, 2) {
			keys = append(keys, entry.Key)
		}
		if actual := strings.Join(keys, " "); actual != expected {
			t.Errorf("after %q: got %q, expected %q", afterKey, actual, expected)
		}
	}
}
