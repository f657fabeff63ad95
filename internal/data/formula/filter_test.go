package formula

import (
	"fmt"
	"slices"
	"sync"
	"testing"
)

func mustCompileFilter(t testing.TB, source string, types map[string]Type) *Filter {
	t.Helper()
	f, err := CompileFilter(source, types)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return f
}

func TestMatch(t *testing.T) {
	record := []byte(`{"amount":"150", "n":150, "invalid":"n/a", "none":null, "id":9007199254740993, "zip":"02134",
		"on":"TRUE", "due":"2024-02-29T23:00:00Z", "address":{"city":"Oslo"}, "a.b":1, "@this":2, "*":3, "caf\u00e9":"\"x\""}`)
	for source, expected := range map[string]bool{
		`amount > 100`: true, `amount == 150.0 && n == "150"`: true, `amount == "150.0"`: false,
		`invalid > 100`: false, `invalid <= 100`: false, `!(invalid > 100)`: false, `invalid > 100 || n > 100`: true,
		`none > 1`: false, `absent < 1`: false, `none == nil && absent == null`: true, `absent != "x"`: true, `absent not in [1]`: true,
		`absent in 1..5`: false, `absent not in 1..5`: true, `invalid not in 1..5`: true, `n not in 1..150`: false,
		`n / 0 > 1`: false, `invalid * 2 > 1`: false, `(absent ?? 0) < 1`: true, `has("none")`: false,
		`id == 9007199254740993`: true, `id == 9007199254740992`: false,
		`zip == "2134"`: false, `zip == 2134`: true, `zip startsWith "02"`: true, `n startsWith "15"`: true,
		`on`: true, `on == true`: true, `invalid`: false, `!invalid`: false,
		`due < now()`: true, `due >= today()`: false, `now() - due == duration("30m")`: true,
		`address.city == "Oslo"`: true, `address.city.x == nil`: true,
		`field("a.b") + field("@this") + field("*") == 6`: true, `café == '"x"'`: true,
	} {
		if actual, err := mustCompileFilter(t, source, nil).Match(record, testNow); actual != expected || err != nil {
			t.Errorf("%s: got %v, %v", source, actual, err)
		}
	}
}

func TestMatchUsesTypes(t *testing.T) {
	types := map[string]Type{"age": Integer, "seen": DateTime}
	record := []byte(`{"age":9,"seen":"2024-01-01T23:00:00-05:00","extra":1}`)
	if ok, err := mustCompileFilter(t, `age < "10" && seen > "2024-01-02" && extra == 1`, types).Match(record, testNow); !ok || err != nil {
		t.Errorf("got %v, %v", ok, err)
	}
	for _, source := range []string{`age > "old"`, `age + 1`, `seen == 5`} {
		if _, err := CompileFilter(source, types); err == nil {
			t.Errorf("%s compiled", source)
		}
	}
}

func TestMistypedValueIsNotNull(t *testing.T) {
	for source, expected := range map[string]bool{`age == nil`: false, `nil == age`: false, `age != nil`: true, `nil != age`: true} {
		if actual, err := mustCompileFilter(t, source, map[string]Type{"age": Integer}).Match([]byte(`{"age":"n/a"}`), testNow); actual != expected || err != nil {
			t.Errorf("%s: got %v, %v", source, actual, err)
		}
	}
}

func TestMatchReportsOverflow(t *testing.T) {
	f := mustCompileFilter(t, `n * 2 > 1`, nil)
	if ok, err := f.Match([]byte(`{"n":1e400}`), testNow); ok || err == nil {
		t.Errorf("got %v, %v", ok, err)
	}
	if ok, err := f.Match([]byte(`{"n":1}`), testNow); !ok || err != nil {
		t.Errorf("the next record got %v, %v", ok, err)
	}
}

func TestFields(t *testing.T) {
	f := mustCompileFilter(t, `b > 1 && a.x == 2 && has("c") && c > 1 && (d.y ?? e ?? g) < 3 && b < 9 && has(h.i)`, nil)
	if actual := f.Fields(); !slices.Equal(actual, []string{"b", "a", "g"}) || f.ReadsTime() {
		t.Errorf("got fields %q and ReadsTime %v", actual, f.ReadsTime())
	}
	if err := f.CheckFields([]string{"a", "b"}); err == nil || err.Error() != `no field "g" (it has a, b)` {
		t.Errorf("got %v", err)
	}
	if !mustCompileFilter(t, `due < today() + 1`, nil).ReadsTime() {
		t.Error("ReadsTime is false for today()")
	}
}

func TestMatchConcurrently(t *testing.T) {
	f := mustCompileFilter(t, `upper(a) + "!" == b`, nil)
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			record := fmt.Appendf(nil, `{"a":"x%d","b":"X%d!"}`, i, i)
			for range 1000 {
				if ok, err := f.Match(record, testNow); !ok || err != nil {
					t.Errorf("%s: got %v, %v", record, ok, err)
					return
				}
			}
		})
	}
	wg.Wait()
}

const typicalFilter = `city == "Oslo" && age > 30`

func BenchmarkCompileFilter(b *testing.B) {
	for b.Loop() {
		mustCompileFilter(b, typicalFilter, nil)
	}
}

func BenchmarkMatch(b *testing.B) {
	f := mustCompileFilter(b, typicalFilter, nil)
	record := []byte(`{"id":"123456","name":"Ana Berg","email":"ana@example.com","city":"Oslo","age":"41","note":"none"}`)
	for b.Loop() {
		if ok, _ := f.Match(record, testNow); !ok {
			b.Fatal("no match")
		}
	}
}
