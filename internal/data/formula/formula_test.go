package formula

import (
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

var testNow = time.Date(2024, 3, 1, 0, 30, 0, 0, time.FixedZone("", 3600))

func newTestRow(t testing.TB) ([]Slot, *Row) {
	var slots []Slot
	row := &Row{Now: testNow}
	for _, s := range []struct {
		name string
		typ  Type
		json string
	}{
		{"name", String, `"Åsa Berg"`}, {"code", String, `"ab-007"`}, {"digits", String, `"150"`}, {"middle", String, `null`},
		{"units", Integer, `3`}, {"price", Number, `19.90`}, {"discount", Number, `null`}, {"paid", Boolean, `true`},
		{"born", Date, `"2024-01-31"`}, {"seen", DateTime, `"2024-01-31T23:30:00-05:00"`}, {"opens", Time, `"23:15"`},
		{"address", Object, `{"city":"Oslo","a.b":1}`}, {"tags", Array, `["x",2]`},
		{"cell", Any, `"9"`}, {"other", Any, `"10"`}, {"invalid", Any, `"n/a"`}, {"empty", Any, `""`},
		{"Customer ID", String, `"C1"`}, {"file.name", String, `"in.csv"`},
	} {
		v, ok := FromJSON(s.json).To(s.typ)
		if !ok {
			t.Fatalf("%s is not %s", s.json, s.typ.Describe())
		}
		slots, row.Values = append(slots, Slot{s.name, s.typ}), append(row.Values, v)
	}
	return slots, row
}

var evaluationCases = []struct {
	source, expected string
	typ              Type
}{
	{`0.1 + 0.2`, `0.3`, Number},
	{`units * price`, `59.70`, Number},
	{`0 * price`, `0.00`, Number},
	{`units * 2 - 1`, `5`, Integer},
	{`units / 2`, `1.5`, Number},
	{`2 / units`, `0.6666666666666666666`, Number},
	{`round(200 / units, 2)`, `66.67`, Number},
	{`-7 % units`, `-1`, Integer},
	{`len("é") + 1_000.000_000_000_000_000_01`, `1001.00000000000000001`, Number},
	{`123456789012345678901234567890 + units`, `123456789012345678901234567893`, Integer},
	{`0.0000000001 * 0.0000000001`, `0.00000000000000000001`, Number},
	{`[round(2.5), round(-2.5), round(1.005, 2), trunc(1.99, 1), floor(-1.1), ceil(1.1), int("-3.9"), abs(-price)]`, `[3,-3,1.01,1.9,-2,2,-3,19.90]`, Array},
	{`[floor(-1e-30), ceil(1e-30), round(0.5000000000000000000001)]`, `[-1,1,1]`, Array},
	{`max(units, price, discount)`, `19.90`, Number},
	{`min(cell, other)`, `9`, Number},
	{`min(born, "2023-05-05")`, `"2023-05-05"`, Date},
	{`price - discount`, `null`, Number},
	{`price - (discount ?? 0)`, `19.90`, Number},
	{`(empty ?? 0) + 1`, `1`, Number},
	{`cell + other`, `19`, Number},
	{`cell < other`, `true`, Boolean},
	{`cell < "10"`, `false`, Boolean},
	{`empty > 1`, `null`, Boolean},
	{`number(digits) + 1`, `151`, Number},
	{`upper(name) + "/" + lower("AB") + middle`, `"ÅSA BERG/ab"`, String},
	{`middle + middle`, `null`, String},
	{`concat(code, ":", units, ":", born, ":", upper(code))`, `"ab-007:3:2024-01-31:AB-007"`, String},
	{`[name[:3], name[-4:], name[5:2], left(name, 1), right(name, 99), right(name, 0)]`, `["Åsa","Berg","","Å","Åsa Berg",""]`, Array},
	{`[padLeft(units, 3, "0"), padRight(name, 9), padLeft(name, 2)]`, `["003","Åsa Berg ","Åsa Berg"]`, Array},
	{`[trim("  a "), trim(code, "a7"), trimPrefix(code, "ab"), trimSuffix(code, "7"), replace(code, "0", "oo")]`, `["a","b-00","-007","ab-00","ab-oooo7"]`, Array},
	{`[len(name), len(tags), indexOf(name, "B"), indexOf(name, "?")]`, `[8,2,4,-1]`, Array},
	{`split(code, "-")[-1]`, `"007"`, Any},
	{`[extract(code, "-0*(\\d+)"), extract(code, "z")]`, `["7",null]`, Array},
	{`code | upper()`, `"AB-007"`, String},
	{`code matches "^ab" && code not contains "z" && code endsWith "7"`, `true`, Boolean},
	{`{"ab-007": "spy", "x": "y"}[code] ?? "other"`, `"spy"`, String},
	{`{1: 10, 2: 20.5}[units] ?? -1`, `-1`, Number},
	{`{1:1,2:2,4:4,5:5,6:6,7:7,8:8,9:9,"03":33}[units]`, `33`, Integer},
	{`{id: code, n: units}`, `{"id":"ab-007","n":3}`, Object},
	{`[address.city, address["a.b"], address?.zip, tags[1], tags[5]]`, `["Oslo",1,null,2,null]`, Array},
	{`["x" in tags, "city" in address, units in 1..3, units not in [1, 2], cell in [units, 9]]`, `[true,true,true,true,true]`, Array},
	{`field("Customer ID") + $env["Customer ID"] + file.name`, `"C1C1in.csv"`, String},
	{`[has("middle"), has(address.city), has("empty")]`, `[false,true,false]`, Array},
	{`paid ? 1 : 0.5`, `1`, Number},
	{`if discount > 0 { "cut" } else { "full" }`, `"full"`, String},
	{`[discount > 0 || paid, discount > 0 && !paid, discount > 0 && paid, !(discount > 0)]`, `[true,false,null,null]`, Array},
	{`1 < units < 5`, `true`, Boolean},
	{`format(born, "%-d %b %Y, %A")`, `"31 Jan 2024, Wednesday"`, String},
	{`born + 30`, `"2024-03-01"`, Date},
	{`born + int(cell)`, `"2024-02-09"`, Date},
	{`addMonths(born, 1)`, `"2024-02-29"`, Date},
	{`addMonths(seen, -2)`, `"2023-11-30T23:30:00-05:00"`, DateTime},
	{`seen + duration("1d1h")`, `"2024-02-02T00:30:00-05:00"`, DateTime},
	{`opens + duration("30m") * 2`, `"00:15:00"`, Time},
	{`seen - born`, `"28h30m0s"`, Duration},
	{`hours(seen - born)`, `28.5`, Number},
	{`daysBetween(born, "9999-12-31")`, `2913143`, Integer},
	{`[date(seen), time(seen), year(born), month(born), day(seen), weekday(born), hour(seen), minute(seen)]`, `["2024-01-31","23:30:00",2024,1,31,3,23,30]`, Array},
	{`[hour(opens), minute(opens), hour(time("9:05")), hour(born)]`, `[23,15,9,0]`, Array},
	{`date("1/2/2024", "%d/%m/%Y")`, `"2024-02-01"`, Date},
	{`[today(), now()]`, `["2024-03-01","2024-03-01T00:30:00+01:00"]`, Array},
	{`seen > "2024-02-01" && born == "2024-01-31" && opens > "9:00"`, `true`, Boolean},
}

func TestEval(t *testing.T) {
	slots, row := newTestRow(t)
	for _, c := range evaluationCases {
		f, err := CompileAs(c.source, slots, Any)
		if err != nil {
			t.Errorf("%s: %v", c.source, err)
			continue
		}
		row.Reset()
		v, err := f.Eval(row)
		if actual := string(v.AppendJSON(nil)); err != nil || actual != c.expected || f.Type() != c.typ {
			t.Errorf("%s = %s (%s), %v; expected %s (%s)", c.source, actual, f.Type(), err, c.expected, c.typ)
		}
	}
}

func TestCompileErrors(t *testing.T) {
	slots, _ := newTestRow(t)
	for source, expected := range map[string]string{
		``:                    `the formula is empty`,
		`units = 3`:           `equality is written ==, at column 7`,
		`units >`:             `unexpected end of input`,
		`Customer ID == 1`:    `field("Customer ID")`,
		"`Customer ID` == 1":  `write field("Customer ID")`,
		"\"é\" +\n  nome":     `no field "nome" (it has name, code, `,
		"code +\n  nome":      `at line 2, column 3`,
		`uper(name)`:          `no function "uper"`,
		`upper()`:             `too few`,
		`upper(name, name)`:   `too many`,
		`name * 2`:            `expected a number, not name (text); convert it with number(), at column 1`,
		`digits + 1`:          `cannot add text and an integer`,
		`digits > 100`:        `convert it with number()`,
		`units > "many"`:      `"many" is not a number, at column 9`,
		`born > "2024-02-31"`: `"2024-02-31" is not a datetime`,
		`born > 2024-01-31`:   `cannot compare born (a date) with an integer`,
		`born + cell`:         `cell has no declared type; convert it with int() for days, or with duration()`,
		`cell + born`:         `cell has no declared type`,
		`paid ? 1 : "one"`:    `mix text and an integer`,
		`paid < true`:         `no order`,
		`tags == ["x"]`:       `cannot be compared`,
		`"a" in name`:         `use contains`,
		`{a: 1, a: 2}[code]`:  `"a" is given twice`,
		`name matches code`:   `a pattern must be text in quotes`,
		`name matches "("`:    `missing closing )`,
		`format(born, "%Q")`:  `unknown directive`,
		`1 / 0`:               `division by zero, at column 3`,
		`2 ** 3`:              `not supported`,
		`let a = 1; a`:        `not supported`,
		`name.upper()`:        `methods are not supported`,

		`name matches "` + strings.Repeat(".{1000}", 11) + `"`:                  `patterns are too large`,
		strings.Repeat("-", 2000) + "units":                                     `nested more than`,
		strings.Repeat(" ", 70_000) + "1":                                       `longer than 64 KiB`,
		strings.Repeat("(1 < ", 40) + "units" + strings.Repeat(" < 2?1:0)", 40): `too large`,
		strings.Repeat("(", 40) + "units" + strings.Repeat(" in 1..2?1:0)", 40): `too large`,
	} {
		var formulaErr *Error
		if _, err := CompileAs(source, slots, Any); !errors.As(err, &formulaErr) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.60s: got %v, expected %s", source, err, expected)
		}
	}
}

func TestEvalErrors(t *testing.T) {
	slots, row := newTestRow(t)
	for source, expected := range map[string]string{
		`invalid * 2`:                        `"n/a" is not a number, at column 1`,
		`invalid > 100`:                      `cannot compare "n/a" with "100", at column 9`,
		`1 / (units - 3)`:                    `division by zero`,
		`units * 1e60 * 1e60`:                `more than 100 digits`,
		`date(code, "%d/%m/%Y")`:             `"ab-007" is not a date in the format %d/%m/%Y`,
		`born + 4000000`:                     `outside the years`,
		`born - date("0001-01-01")`:          `292 years`,
		`duration("99999d") * units`:         `292 years`,
		`padLeft(code, 999999999999, "x")`:   `more than 8 MiB`,
		`round(price, 20)`:                   `from 0 to 19`,
		`padLeft(code, 8e6) matches "x{99}"`: `more than 256 MiB`,
		`replace(padLeft(code, 9999), " ", padLeft(code, 9999))`: `more than 8 MiB`,
	} {
		f, err := CompileAs(source, slots, Any)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		row.Reset()
		if _, err = f.Eval(row); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", source, err, expected)
		}
	}
}

func TestCompileAs(t *testing.T) {
	slots, row := newTestRow(t)
	f, err := CompileAs(`price * units`, slots, String)
	if err != nil {
		t.Fatal(err)
	}
	if v, err := f.Eval(row); err != nil || v != Text("59.70") || !slices.Equal(f.Fields(), []string{"price", "units"}) {
		t.Errorf("got %v, %v from slots %v", v, err, f.Fields())
	}
	if _, err := CompileAs(`born`, slots, Number); err == nil {
		t.Error("a date compiled as a number")
	}
}

// FuzzCompile checks that any formula either returns an error or evaluates to valid JSON of its static type.
func FuzzCompile(f *testing.F) {
	for _, c := range evaluationCases {
		f.Add(c.source)
	}
	slots, row := newTestRow(f)
	f.Fuzz(func(t *testing.T, source string) {
		if filter, err := CompileFilter(source, nil); err == nil {
			_, _ = filter.Match([]byte(`{"name":"x","units":"3","born":"2024-01-31","tags":[1],"price":1e400}`), testNow)
			filter.RangesAt("units", testNow)
		}
		formula, err := CompileAs(source, slots, Any)
		if err != nil {
			return
		}
		row.Reset()
		v, err := formula.Eval(row)
		if err != nil || v.IsNull() {
			return
		}
		if !jsontext.Value(v.AppendJSON(nil)).IsValid() {
			t.Errorf("invalid JSON %s", v.AppendJSON(nil))
		}
		if _, ok := v.To(formula.Type()); !ok || formula.Type() != Any && formula.Type() != Integer && formula.Type() != v.Type() {
			t.Errorf("the static type is %s, got %s %s", formula.Type(), v.Type(), v)
		}
	})
}
