package schema

import (
	"bytes"
	"testing"

	"github.com/sluice/sluice/internal/data/formula"
)

// newClaimsMapper returns a function that maps one row from cells to text, as a flow does.
func newClaimsMapper(t testing.TB) func(dst []byte) []byte {
	source := mustParse(t, `fields: [{name: id}, {name: first}, {name: last}, {name: day, type: date, format: "%m/%d/%Y"},
  {name: code}, {name: units, type: integer}, {name: price, type: number}, {name: state}, {name: note}]`)
	target := mustParse(t, `fields: [{name: id}, {name: name}, {name: day, type: date}, {name: code}, {name: units, type: integer}, {name: total, type: number, scale: 2}]`)
	var formulas []*formula.Formula
	for i, text := range []string{`upper(id)`, `last + ", " + first`, `day`, `code`, `units`, `units * price`} {
		f, err := formula.CompileAs(text, source.Slots(), target.Fields[i].Type)
		if err != nil {
			t.Fatal(err)
		}
		formulas = append(formulas, f)
	}
	cells := bytes.Split([]byte("clm-0001234|Ana|Berg|01/31/2024|99213|3|119.9|NY|none"), []byte("|"))
	row := &formula.Row{Values: make([]formula.Value, len(cells))}
	return func(dst []byte) []byte {
		var err error
		row.Reset()
		for i, cell := range cells {
			if row.Values[i], err = source.Fields[i].Parse(cell); err != nil {
				t.Fatal(err)
			}
		}
		for i, f := range formulas {
			v, err := f.Eval(row)
			if err == nil {
				v, err = target.Fields[i].Coerce(v)
			}
			if err != nil {
				t.Fatal(err)
			}
			dst = append(target.Fields[i].AppendText(dst, v), '|')
		}
		return dst
	}
}

func TestMappingDoesNotAllocate(t *testing.T) {
	mapRow := newClaimsMapper(t)
	out := mapRow(nil)
	if expected := "CLM-0001234|Berg, Ana|2024-01-31|99213|3|359.70|"; string(out) != expected {
		t.Errorf("got %s, expected %s", out, expected)
	}
	if allocations := testing.AllocsPerRun(100, func() { out = mapRow(out[:0]) }); allocations != 0 {
		t.Errorf("%v allocations for each row", allocations)
	}
}

func TestAppendJSONDoesNotAllocate(t *testing.T) {
	out := make([]byte, 0, 100)
	for settings, text := range map[string]string{
		`type: string`: `a "b"`, `type: integer`: `12.0`, `type: number, missingValues: [NA]`: `1 234,5`, `type: boolean`: `Yes`,
		`type: date`: `31 Jan 2024`, `type: datetime`: `2024-01-31T10:00:00.5Z`, `constraints: {enum: [a, b]}`: `b`,
	} {
		f, cell := &newSingleFieldSchema(t, settings).Fields[0], []byte(text)
		if allocations := testing.AllocsPerRun(100, func() { _, _ = f.AppendJSON(out, cell) }); allocations != 0 {
			t.Errorf("{%s} %s: %v allocations", settings, text, allocations)
		}
	}
}

func BenchmarkMapRow(b *testing.B) {
	mapRow := newClaimsMapper(b)
	var out []byte
	for b.Loop() {
		out = mapRow(out[:0])
	}
}
