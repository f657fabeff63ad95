package lease

import (
	"encoding/json"
	"maps"
	"testing"

	"pgregory.net/rapid"
)

func TestMergeFieldsPreservesOrderAndBytes(t *testing.T) {
	for _, test := range []struct{ base, patch, expected string }{
		{`{"b":1.50,"a":9007199254740993}`, `{"c":1e3,"b":null}`, `{"b":null,"a":9007199254740993,"c":1e3}`},
		{`{"a":{"x":1}}`, `{"a":{"y":2}}`, `{"a":{"y":2}}`},
		{`{"é":1}`, `{"\u00e9":2}`, `{"é":2}`},
		{` { "a" : 1 } `, `{}`, `{"a":1}`},
		{`{}`, `{"a.b":1}`, `{"a.b":1}`},
		{``, `{"a":1}`, `{"a":1}`},
		// Parsers differ on which duplicate name takes precedence, so both must get the new value.
		{`{"a":1,"a":2}`, `{"a":3}`, `{"a":3,"a":3}`},
	} {
		if actual := MergeFields([]byte(test.base), []byte(test.patch)); string(actual) != test.expected {
			t.Errorf("MergeFields(%s, %s) = %s, expected %s", test.base, test.patch, actual, test.expected)
		}
	}
}

func TestMergeFieldsMatchesMapsAndIsAssociative(t *testing.T) {
	objectGenerator := rapid.MapOf(
		rapid.StringOfN(rapid.RuneFrom([]rune(`ab."\é*`+"\n")), 0, 2, -1),
		rapid.SampledFrom([]json.Number{"1", "1.50", "-0", "9007199254740993"}),
	)
	rapid.Check(t, func(t *rapid.T) {
		var objects [3][]byte
		expected := map[string]json.Number{}
		for i := range objects {
			fields := objectGenerator.Draw(t, "fields")
			objects[i], _ = json.Marshal(fields)
			maps.Copy(expected, fields)
		}
		merged := MergeFields(MergeFields(objects[0], objects[1]), objects[2])
		var actual map[string]json.Number
		if err := json.Unmarshal(merged, &actual); err != nil || !maps.Equal(actual, expected) {
			t.Fatalf("merging %s gave %s: %v", objects, merged, err)
		}
		// A Row merges its saves with each other first, and with its record only when it is read.
		if mergedFromRight := MergeFields(objects[0], MergeFields(objects[1], objects[2])); string(mergedFromRight) != string(merged) {
			t.Fatalf("merging %s gave %s from the left and %s from the right", objects, merged, mergedFromRight)
		}
	})
}
