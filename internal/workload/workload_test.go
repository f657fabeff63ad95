package workload

import (
	"encoding/json/v2"
	"strings"
	"testing"
)

func TestRecordsAreDistinctValidJSON(t *testing.T) {
	names := map[string]bool{}
	for id := int64(999_000); id <= 1_000_000; id++ {
		text := AppendRecord(nil, id)
		var record struct {
			ID   int64  `json:"id"`
			Name string `json:"name"`
		}
		if err := json.Unmarshal(text, &record); err != nil || record.ID != id || len(text) < 95 || len(text) > 105 {
			t.Fatalf("record %d is %s (%d bytes, %v)", id, text, len(text), err)
		}
		if names[record.Name] {
			t.Fatalf("duplicate name in %s", text)
		}
		names[record.Name] = true
	}
}

func TestIDSetDetectsSkippedRecord(t *testing.T) {
	handledIDs := NewIDSet(128)
	for id := int64(1); id < 128; id++ {
		if err := handledIDs.Mark(AppendRecord(nil, id)); err != nil {
			t.Fatal(err)
		}
	}
	if err := handledIDs.Check(); err == nil || !strings.Contains(err.Error(), "record 128 ") {
		t.Errorf("with the last record missing: %v", err)
	}
	if handledIDs.Mark(AppendRecord(nil, 129)) == nil {
		t.Error("an id above the record count was accepted")
	}
	if err := handledIDs.Mark(AppendRecord(nil, 128)); err != nil || handledIDs.Check() != nil {
		t.Errorf("with every record: %v, %v", err, handledIDs.Check())
	}
}
