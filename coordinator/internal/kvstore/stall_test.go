package kvstore

import (
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestBlockedDiskReadIsStall(t *testing.T) {
	for name, read := range map[string]func(*Store){
		"Get":  func(s *Store) { s.Get([]byte("a")) },
		"Seek": func(s *Store) { s.Seek([]byte("a"), []byte("z")) },
		"Scan": func(s *Store) { s.Scan([]byte("a"), []byte("z"), func(_, _ []byte) bool { return true }) },
	} {
		t.Run(name, func(t *testing.T) {
			var store atomic.Pointer[Store]
			var hasDetectedStall atomic.Bool
			s := openStore(t, errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if s := store.Load(); s != nil && op.Kind == errorfs.OpFileReadAt && s.GetStallMonitor().NewDetector()() {
					hasDetectedStall.Store(true)
				}
				return nil
			})), createClosedStore(t))
			store.Store(s)
			read(s)
			if !hasDetectedStall.Load() {
				t.Error("no stall was detected during a disk read")
			}
			if s.GetStallMonitor().NewDetector()() {
				t.Error("a stall was detected after the read finished")
			}
		})
	}
}

func TestTimeInVisitorIsNotStall(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/state")
	putKeys(s, "a")
	s.Commit()
	putKeys(s, "b")
	visitCount := 0
	s.Scan([]byte("a"), []byte("z"), func(key, _ []byte) bool {
		visitCount++
		if s.GetStallMonitor().NewDetector()() {
			t.Errorf("a stall was detected during the visit of key %s", key)
		}
		return true
	})
	if visitCount != 2 {
		t.Errorf("visited %d keys, expected 2", visitCount)
	}
}
