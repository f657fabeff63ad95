package formula

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func pickRandom[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func containsKey(ranges []KeyRange, key []byte) bool {
	return slices.ContainsFunc(ranges, func(r KeyRange) bool {
		return bytes.Compare(r.Low, key) <= 0 && bytes.Compare(key, r.High) < 0
	})
}

// generateJSON draws from a small domain, so that records often match formulas. Each value is also a valid literal.
func generateJSON(r *rand.Rand) string {
	number := pickRandom(r, "", "-") + pickRandom(r, "0", "0.0", "1", "15", "150", "150.0", "1.5e2", "151", "0.15", "1e-40",
		strings.Repeat("1", 39), strings.Repeat("1", 40), strings.Repeat("1", 40)+".5", strings.Repeat("1", 40)+".6")
	switch r.IntN(7) {
	case 0, 1:
		return number
	case 2:
		return `"` + pickRandom(r, "", "", " ", "0", "+") + number + `"`
	case 3:
		return `"` + pickRandom(r, "2024-02-28", "2024-02-29", "2024-03-01", "2024-03-02", "0001-01-01", "9999-12-31") +
			pickRandom(r, "", "", "T00:00:00", "T00:00:00.5", " 9:30", "T23:59:59-23:59", "T00:00:00+23:59", "T00:30:00+01:00") + `"`
	case 4:
		return pickRandom(r, "true", "false", "null", `"true"`, `"TRUE"`, `"False"`, `[1]`, `{"a":1}`, `"9:30"`, `"1h"`)
	}
	text := pickRandom(r, "", "", "", strings.Repeat("a", 95))
	for range r.IntN(4) {
		text += pickRandom(r, "a", "b", "1", "e", " ", ":", "-", `\u0000`, `\u0001`, "é")
	}
	return `"` + text + `"`
}

func generateCondition(r *rand.Rand, depth int) string {
	operand := generateJSON(r)
	switch r.IntN(8) {
	case 0:
		operand = pickRandom(r, "date", "datetime") + "(" + operand + ")"
	case 1:
		operand = pickRandom(r, "now()", "today()", "today() - 1", "y", `string(today())`, operand, operand)
	}
	op := pickRandom(r, "==", "==", "!=", "<", "<=", ">", ">=")
	switch n := r.IntN(12); {
	case n < 3 && depth > 0:
		return "(" + generateCondition(r, depth-1) + pickRandom(r, " && ", " || ", " && !") + "(" + generateCondition(r, depth-1) + "))"
	case n == 3:
		return "x startsWith " + operand
	case n == 4:
		items := []string{operand}
		for range r.IntN(12) {
			items = append(items, generateJSON(r))
		}
		return "x in [" + strings.Join(items, ", ") + "]"
	case n == 5:
		return operand + " " + op + " x"
	case n == 6:
		return pickRandom(r, "x", "bool(x)", "y == 1", "x in 1..150", "(x ?? 1) == 1")
	}
	return "x " + op + " " + operand
}

// computeKey returns the index key of a JSON value, or of a missing field if value is empty.
func computeKey(value string) []byte { return AppendKey(nil, FromJSON(value)) }

func TestRangesContainEveryMatch(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matchCount, exclusionCount := 0, 0
	for range 8000 {
		source, typ := generateCondition(r, 2), pickRandom(r, Any, Any, Any, Any, String, Integer, Number, Boolean, Date, DateTime, Time)
		f, err := CompileFilter(source, map[string]Type{"x": typ})
		if err != nil {
			continue
		}
		ranges, ok := f.RangesAt("x", testNow)
		for i, keyRange := range ranges {
			if bytes.Compare(keyRange.Low, keyRange.High) >= 0 || i > 0 && bytes.Compare(ranges[i-1].High, keyRange.Low) > 0 {
				t.Fatalf("%s: ranges %q are not sorted and disjoint", source, ranges)
			}
		}
		for i := 0; ok && i < 40; i++ {
			value, record := "", `{"y":1}`
			if i > 0 {
				value = generateJSON(r)
				record = fmt.Sprintf(`{"y":%s,"x":%s}`, generateJSON(r), value)
			}
			key := computeKey(value)
			if !bytes.Equal(key, AppendFieldKey(nil, []byte(record), "x")) {
				t.Fatalf("%s has two keys", record)
			}
			key = append(key, pickRandom(r, "", "\x00\x00", "\xff\xff\xff")...)
			matched, _ := f.Match([]byte(record), testNow)
			switch {
			case matched && !containsKey(ranges, key):
				t.Fatalf("%s (x is %s) matches %s, whose key %q is outside %q", source, typ, record, key, ranges)
			case matched:
				matchCount++
			case !containsKey(ranges, key):
				exclusionCount++
			}
		}
	}
	if matchCount < 5000 || exclusionCount < 5000 {
		t.Errorf("only %d matches and %d exclusions were tried", matchCount, exclusionCount)
	}
}

func TestRangesAreSelective(t *testing.T) {
	longURL := "https://example.com/" + strings.Repeat("a", 100)
	for _, c := range []struct {
		source  string
		typ     Type
		outside []string
	}{
		{`x == "Oslo" && y > 1`, Any, []string{`"Osl"`, `"Oslo "`, `1`, ``}},
		{`x > 5 && x < 7`, Any, []string{`5`, `"5.0"`, `7`, `"a"`}},
		{`x in [1, "b"] || x == 3`, Any, []string{`2`, `"a"`}},
		{`x startsWith "Os"`, String, []string{`"O"`, `"Ot"`, `"5"`}},
		{`x == "` + longURL + `1"`, Any, []string{`"` + longURL + `2"`}},
		{`x > "2024-01-31" && x < today()`, Date, []string{`"2024-01-31"`, `"2024-03-01"`}},
		{`x <= now()`, DateTime, []string{`"2024-03-02T00:00:00Z"`}},
		{`x`, Boolean, []string{`false`}},
		{`x == nil`, Number, []string{`0`}},
	} {
		ranges, ok := mustCompileFilter(t, c.source, map[string]Type{"x": c.typ}).RangesAt("x", testNow)
		for _, value := range c.outside {
			if !ok || containsKey(ranges, computeKey(value)) {
				t.Errorf("%s does not exclude %s", c.source, value)
			}
		}
	}
}

func TestKeysAreOrderedAndPrefixFree(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 20_000 {
		a, b := FromJSON(generateJSON(r)), FromJSON(generateJSON(r))
		keyA, keyB := AppendKey(nil, a), AppendKey(nil, b)
		if len(keyA) > MaxIndexKeyBytes || len(keyA) < len(keyB) && bytes.HasPrefix(keyB, keyA) {
			t.Fatalf("%q is too long, or is a prefix of %q", keyA, keyB)
		}
		areShortStrings := a.typ == String && b.typ == String && keyA[0] == classText && keyB[0] == classText && len(a.text) <= maxKeyTextBytes
		if order, _ := Compare(a, b); (areShortStrings || a.typ == Number && b.typ == Number) && order*bytes.Compare(keyA, keyB) < 0 {
			t.Fatalf("the keys of %s and %s are out of order", a, b)
		}
	}
}

// Keys are stored, so these must never change.
func TestKeyFormat(t *testing.T) {
	for value, expected := range map[string]string{
		``: "10", `null`: "10", `-0.0`: "21", `150`: "228003313500", `" 1.50e2"`: "228003313500", `-0.05`: "208000caff",
		`"a\u0000"`: "306100ff0001", `true`: "30747275650001", `[1]`: "40",
	} {
		if actual := hex.EncodeToString(computeKey(value)); actual != expected {
			t.Errorf("%s: got %s, expected %s", value, actual, expected)
		}
	}
}

func TestLargeSetAgreesWithEqual(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		var set Set
		for range r.IntN(30) {
			set.Add(FromJSON(generateJSON(r)))
		}
		for range 50 {
			v := FromJSON(generateJSON(r))
			if expected := slices.ContainsFunc(set.values, func(w Value) bool { return Equal(v, w) }); set.Has(v) != expected {
				t.Fatalf("%s in %v: expected %v", v, set.values, expected)
			}
		}
	}
}
