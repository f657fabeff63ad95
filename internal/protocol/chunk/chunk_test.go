package chunk

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestItemsAndLinesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b Builder
		var items Items
		for range 2 { // both are reused
			expected := rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 300)).Draw(t, "items")
			lines := rapid.SliceOfN(rapid.Int64Range(0, 4), len(expected), len(expected)).Draw(t, "lines")
			for i, item := range expected {
				b.Add(item, lines[i])
			}
			size, finish := b.Size(), b.Finish
			if rapid.Bool().Draw(t, "plain") {
				finish = b.FinishUncompressed
			}
			data := finish()
			if count, measuredBytes, err := ReadCountAndSize(data); err != nil || count != len(expected) || measuredBytes != size {
				t.Fatalf("measured %d items in %d bytes: %v", count, measuredBytes, err)
			}
			if err := items.Load(data); err != nil || items.Len() != len(expected) {
				t.Fatalf("loaded %d items: %v", items.Len(), err)
			}
			clear(data)
			for i, item := range expected {
				if !bytes.Equal(items.At(i), item) || items.GetLine(i) != lines[i] {
					t.Fatalf("item %d is %q at line %d", i, items.At(i), items.GetLine(i))
				}
			}
		}
	})
}

// Chunks are stored, so their layout must never change.
func TestEncodingIsStable(t *testing.T) {
	var b Builder
	b.Add([]byte("a"), 7)
	b.Add([]byte("bc"), 8)
	if actual, expected := string(b.Finish()), "\x00\x02\x03\x07a\x04bc"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestOversizedOrTruncatedChunkIsRejected(t *testing.T) {
	var tooManyItems, tooLarge, valid Builder
	for range MaxItems + 1 {
		tooManyItems.Add(nil, 0)
	}
	tooLarge.Add(make([]byte, MaxBytes), 0)
	valid.Add(bytes.Repeat([]byte("abc"), 200), 3)
	validChunk := valid.Finish()
	invalidChunks := [][]byte{tooManyItems.Finish(), tooLarge.Finish(), {2, 0}, {0, 0, 0}}
	for n := range validChunk {
		invalidChunks = append(invalidChunks, validChunk[:n])
	}
	for _, data := range invalidChunks {
		if _, err := Decode(data); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%.20q: got %v", data, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	var b Builder
	for _, finish := range []func() []byte{b.Finish, b.FinishUncompressed} {
		b.Add(bytes.Repeat([]byte(`{"a":1}`), 50), 2)
		b.Add(nil, 9)
		f.Add(finish())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := Decode(data)
		if err != nil {
			return
		}
		var b Builder
		for i := range items.Len() {
			b.Add(items.At(i), items.GetLine(i))
		}
		reencoded, err := Decode(b.Finish())
		if count, size, _ := ReadCountAndSize(data); err != nil || count != reencoded.Len() || size != items.Size() {
			t.Fatalf("%d items in %d bytes do not round-trip: %v", count, size, err)
		}
		for i := range items.Len() {
			if !bytes.Equal(reencoded.At(i), items.At(i)) || reencoded.GetLine(i) != items.GetLine(i) {
				t.Fatalf("item %d changed", i)
			}
		}
	})
}

func TestCheckRecordErrors(t *testing.T) {
	makeNestedRecord := func(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }
	makeRecordOfSize := func(n int) string { return `{"a":"` + strings.Repeat("[", n-8) + `"}` }
	for text, expected := range map[string]string{
		" {}\n":                            "",
		makeNestedRecord(MaxDepth):         "",
		makeRecordOfSize(MaxItemBytes):     "",
		makeNestedRecord(MaxDepth + 1):     "nested more than 100",
		makeRecordOfSize(MaxItemBytes + 1): "over the limit of 1 MiB",
		"":                                 "not valid JSON",
		" ":                                "not valid JSON",
		`{"a":1}{}`:                        "not valid JSON",
		"[1]":                              "not a JSON object",
		"{\"a\":\"caf\xe9\"}":              "not valid UTF-8",
	} {
		if err := CheckRecord([]byte(text)); (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %q", text, err, expected)
		}
	}
}

func FuzzCheckRecord(f *testing.F) {
	f.Add([]byte("{\"a\":\r\n[1.5e3,\"\\u00e9\\n\",null]}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if CheckRecord(text) == nil && (!json.Valid(text) || bytes.ContainsAny(RemoveLineBreaks(text), "\r\n")) {
			t.Fatalf("%q was accepted", text)
		}
	})
}
