package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"strings"
	"testing"
)

const peopleSchema = `
fields:
  - {name: id, type: integer, constraints: {required: true}}
  - {name: Born, type: date, format: "%d/%m/%Y"}
  - {name: price, type: number, decimalChar: ",", groupChar: "."}
  - {name: zip}
  - {name: ok, type: boolean}
  - {name: tags, type: array}
  - {name: rest, type: any}
`

var recordCases = map[string]string{
	`{"x": [1, 2], " born ":"01/02/2024", "ID":"7", "price":"1.234,50"}`:  `{"x":[1, 2],"Born":"2024-02-01","id":7,"price":1234.50}`,
	`{"id":12.0,"price":1.234,"zip":1.50,"ok":1,"tags":"[1]","rest":1e2}`: `{"id":12,"price":1.234,"zip":"1.50","ok":true,"tags":[1],"rest":1e2}`,
	`{"ID":"kept","\u0069d":9007199254740993,"zip":"","Born":null}`:       `{"ID":"kept","\u0069d":9007199254740993,"zip":null,"Born":null}`,

	`{"id":1,"Born":"31/02/2026"}`: `!Born "31/02/2026" is not a date in the format %d/%m/%Y`,
	`{"idd":1}`:                    `!id is required, but the record has no such field (it has idd)`,
	`{"id":null}`:                  `!id is required`,
	`{"id":1.5}`:                   `!id "1.5" is not an integer`,
	`{"id":true}`:                  `!id "true" is not an integer`,
	`{"id":1,"zip":{}}`:            `!zip "{}" is not text`,
	`{"id":1,"id":2}`:              `!id is given twice`,
	`{"ID":1,"Id":2}`:              `!id is given twice`,
	`[1]`:                          `!not a JSON object`,
	`{"id":1`:                      `!not a JSON object`,
}

func isValidJSON(text []byte) bool { return jsontext.Value(text).IsValid(lenientJSON) }

func TestConform(t *testing.T) {
	s := mustParse(t, peopleSchema)
	for record, expected := range recordCases {
		actual, err := s.Conform([]byte(">"), []byte(record))
		isExpected := string(actual) == ">"+expected
		if fragment, isError := strings.CutPrefix(expected, "!"); isError {
			isExpected = err != nil && strings.Contains(err.Error(), fragment) && string(actual) == ">"
		}
		if !isExpected {
			t.Errorf("%s: got %s, %v; expected %s", record, actual, err, expected)
		}
	}
}

func TestConformPatch(t *testing.T) {
	s := mustParse(t, peopleSchema)
	if actual, err := s.ConformPatch(nil, []byte(`{"PRICE":"1,5"}`)); string(actual) != `{"price":1.5}` {
		t.Errorf("got %s, %v", actual, err)
	}
	if _, err := s.ConformPatch(nil, []byte(`{"id":""}`)); err == nil {
		t.Error("a required field accepted an empty value")
	}
}

func TestBind(t *testing.T) {
	s := mustParse(t, peopleSchema)
	fields, err := s.Bind([]string{"other", " ID", "zip", "ZIP"})
	if err != nil || fields[0] != nil || fields[1] != &s.Fields[0] || fields[2] != &s.Fields[3] || fields[3] != nil {
		t.Errorf("got %v, %v", fields, err)
	}
	if _, err := s.Bind([]string{"a", "b"}); err == nil || !strings.Contains(err.Error(), "there are a, b") {
		t.Errorf("got %v", err)
	}
}

func FuzzConform(f *testing.F) {
	s := mustParse(f, peopleSchema)
	for record := range recordCases {
		f.Add([]byte(record))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		first, err := s.Conform(nil, record)
		if err != nil {
			return
		}
		if second, err := s.Conform(nil, first); isValidJSON(record) != isValidJSON(first) || !bytes.Equal(first, second) {
			t.Errorf("%s gives %s, and then %s, %v", record, first, second, err)
		}
	})
}

func BenchmarkConform(b *testing.B) {
	s := mustParse(b, peopleSchema)
	record := []byte(`{"id":123456,"Born":"2024-02-01","price":1234.50,"zip":"02134","ok":true,"note":"something"}`)
	var out []byte
	for b.Loop() {
		var err error
		if out, err = s.Conform(out[:0], record); err != nil {
			b.Fatal(err)
		}
	}
}
