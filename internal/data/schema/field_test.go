package schema

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func mustParse(t testing.TB, text string) *Schema {
	t.Helper()
	s, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return s
}

func newSingleFieldSchema(t testing.TB, settings string) *Schema {
	t.Helper()
	return mustParse(t, "fields: [{name: x, "+settings+"}]")
}

// cellCases maps a field's settings to each cell's expected JSON, or to "!" and a fragment of its error.
var cellCases = map[string]map[string]string{
	`type: string`: {`02134`: `"02134"`, `  a"b<é  `: `"  a\"b<é  "`, ``: `null`},
	`type: integer`: {
		`12.0`: `12`, ` +007 `: `7`, `1e3`: `1000`, `1 234`: `1234`, `1,234,567`: `1234567`, `1.234.567`: `1234567`, `12,00`: `12`, `  `: `null`,
		`123456789012345678901234567890`: `123456789012345678901234567890`, `1e25`: `10000000000000000000000000`,
		`1.5`: `!is not an integer`, `1,234`: `!ambiguous`, `1.000`: `!set groupChar or decimalChar`, `x`: `!x "x" is not an integer`,
	},
	`type: number`: {
		`12.50`: `12.50`, `.5`: `0.5`, `5.`: `5`, `1.234`: `1.234`, `1 234,5`: `1234.5`, "−1\u202f234,5": `-1234.5`, `1.234,5`: `1234.5`,
		`1,234.5`: `1234.5`, `1'234.5`: `1234.5`, `12,34,567.5`: `1234567.5`, `0,123`: `0.123`, `1234,567`: `1234.567`, `9,99`: `9.99`,
		`1,5E+3`: `1500`, `0.1234567890123456789012345`: `0.1234567890123456789012345`, `9007199254740993`: `9007199254740993`,
		`1,234`:  `!is ambiguous: "," may group thousands or start a fraction; set groupChar or decimalChar`,
		`1,23,4`: `!not a number`, `1 2`: `!not a number`, `1.234.5`: `!not a number`, `NaN`: `!not a number`, `-`: `!not a number`,
		`1,234 567`: `!not a number`, `12 34 567`: `!not a number`, `,`: `!not a number`,
		`5.00-`: `-5.00`, `(33.52)`: `-33.52`, `(1 234,5)`: `-1234.5`, `5+`: `!not a number`, `(1,234)`: `!ambiguous`, `(-5)`: `!not a number`, `-5-`: `!not a number`,
		`(5`: `!not a number`, `$5`: `!set bareNumber: false`, `-950,00 €`: `!set bareNumber: false`,
	},
	`type: number, bareNumber: false`: {
		`$1.23`: `1.23`, "-950,00\u00a0€": `-950.00`, `-$.5`: `-0.5`, `$-5`: `-5`, `($1,234.50)`: `-1234.50`, `$ (5)`: `-5`, `5,5- €`: `-5.5`, `95%`: `95`,
		`EUR 7`: `7`, `R$ 7,5`: `7.5`, `Fr. 12.50`: `12.50`, `Rs.50`: `50`, `12 kr`: `12`, `$1,234`: `!ambiguous`,
		`5k`: `!not a number`, `$1.5M`: `!not a number`, `100 CR`: `!not a number`, `<5`: `!not a number`, `$5%`: `!not a number`, `$`: `!not a number`,
	},
	`type: number, groupChar: ","`:                         {`1,234`: `1234`, `1.234`: `1.234`, `9,99`: `!with the groupChar ","`, `1.234,5`: `!not a number`},
	`type: number, groupChar: "."`:                         {`1.234`: `1234`, `1,234`: `1.234`, `1.5`: `!with the groupChar "."`},
	`type: number, decimalChar: ","`:                       {`1,234`: `1.234`, `1.234,5`: `1234.5`, `1.5`: `1.5`, `1.234`: `!ambiguous`},
	`type: number, scale: 2`:                               {`3`: `3.00`, `1.500`: `1.50`, `1.005`: `!does not fit scale 2`},
	`type: number, missingValues: [NA, -999]`:              {`NA`: `null`, `-999`: `null`, `-0999`: `null`, ``: `null`, `9`: `9`},
	`type: string, missingValues: [NULL]`:                  {`NULL`: `null`, ``: `""`},
	`type: boolean`:                                        {`TRUE`: `true`, `0`: `false`, `Yes`: `true`, `maybe`: `!trueValues`},
	`type: boolean, trueValues: [1, ja], falseValues: [2]`: {`1`: `true`, `Ja`: `true`, `2`: `false`, `false`: `false`, `0`: `!not a boolean`},
	`type: date`: {
		`2024-01-31`: `"2024-01-31"`, `31.01.2024`: `"2024-01-31"`, `1/31/2024`: `"2024-01-31"`, `31 Jan 2024`: `"2024-01-31"`,
		`january 31, 2024`: `"2024-01-31"`, `31JAN2024`: `"2024-01-31"`, `2024/1/31`: `"2024-01-31"`, `20240131`: `"2024-01-31"`,
		`2024-01-31 00:00:00`: `"2024-01-31"`, `02/02/2024`: `"2024-02-02"`,
		`01/02/2024`: `!is ambiguous: the day or the month may come first; set the field's format to "%d/%m/%Y" or "%m/%d/%Y"`,
		`01.02.2024`: `!"%d.%m.%Y"`, `31/01/24`: `!two digits`, `31 Feb 2024`: `!not a date`, `2023-02-29`: `!not a date`,
		`2024-01-31T12:00:00`: `!not a date`, `01022024`: `!not a date`, `45322`: `!not a date`,
	},
	`type: date, format: "%d/%m/%Y"`: {
		`1/2/2024`: `"2024-02-01"`, `2024-01-02`: `"2024-01-02"`, `2 Jan 2024`: `"2024-01-02"`, `01/31/2024`: `!in the format %d/%m/%Y`,
		`31/02/2026`: `!x "31/02/2026" is not a date in the format %d/%m/%Y`,
	},
	`type: date, format: "%Y-%d-%m"`:                              {`2024-01-02`: `"2024-02-01"`},
	`type: date, format: "%d%m%y"`:                                {`010268`: `"2068-02-01"`, `010269`: `"1969-02-01"`, `11269`: `!not a date`},
	`type: date, format: "%d.%m.%Y", missingValues: [1900-01-01]`: {`01.01.1900`: `null`},
	`type: time`: {`9:05`: `"09:05:00"`, `12:00:01.50 AM`: `"00:00:01.5"`, `24:00`: `!not a time`, `10:00+01:00`: `!not a time`},
	`type: datetime`: {
		`2024-01-31 10:00`: `"2024-01-31T10:00:00"`, `2024-01-31T10:00:00+0530`: `"2024-01-31T10:00:00+05:30"`, `2024-01-31`: `"2024-01-31T00:00:00"`,
		`1/31/2024 1:05 PM`: `"2024-01-31T13:05:00"`, `Wed, 31 Jan 2024 10:00:00 GMT`: `"2024-01-31T10:00:00Z"`,
		"1/15/2027 1:05\u202fPM": `"2027-01-15T13:05:00"`, "15\u00a0Jan\u00a02027, 1:05\u00a0pm": `"2027-01-15T13:05:00"`,
		`1/2/2024 10:00`: `!ambiguous`, `2024-01-31 10:00 CST`: `!not a datetime`,
	},
	`type: datetime, format: "%Y-%d-%mT%H:%S:%M"`: {`2024-01-02T03:04:05`: `"2024-02-01T03:05:04"`},
	`type: time, format: "%I:%M %p"`:              {"1:05\u202fPM": `"13:05:00"`},
	`type: object`:                                {"{\"a\": 1.0,\n\"b\":[]}": `{"a":1.0,"b":[]}`, `[1]`: `!not an object`, `{"a"`: `!not an object`},
	`type: array, constraints: {maxLength: 1}`:    {`[[1, 2]]`: `[[1,2]]`, `[1,2]`: `!has length 2, above maxLength 1`},

	`constraints: {required: true}`:                                       {``: `!x is required`, ` `: `" "`},
	`constraints: {enum: [007, 1.0, no]}`:                                 {`007`: `"007"`, `1.0`: `"1.0"`, `no`: `"no"`, `7`: `!is not one of 007, 1.0, no`, ``: `null`},
	`constraints: {pattern: "a|b+"}`:                                      {`bb`: `"bb"`, `ab`: `!does not match the pattern a|b+`},
	`constraints: {minLength: 2, maxLength: 2}`:                           {`éé`: `"éé"`, `é`: `!below minLength 2`},
	`format: email`:                                                       {`a@example.com`: `"a@example.com"`, `A <a@example.com>`: `!format email`},
	`type: number, constraints: {enum: [1.5]}`:                            {`1.50`: `1.50`, `2`: `!not one of`},
	`type: integer, constraints: {minimum: 0777, exclusiveMaximum: 1000}`: {`777`: `777`, `776`: `!below the minimum 777`, `1000`: `!is not below 1000`},
	`type: date, format: "%d/%m/%Y", constraints: {maximum: 01/02/2024}`:  {`1/2/2024`: `"2024-02-01"`, `2/2/2024`: `!above the maximum 2024-02-01`},
}

func TestAppendJSON(t *testing.T) {
	for settings, cases := range cellCases {
		s := newSingleFieldSchema(t, settings)
		for _, s := range []*Schema{s, mustParse(t, string(s.JSON()))} {
			for cell, expected := range cases {
				actual, err := s.Fields[0].AppendJSON(nil, []byte(cell))
				isExpected := string(actual) == expected
				if fragment, isError := strings.CutPrefix(expected, "!"); isError {
					fieldErr, ok := errors.AsType[*FieldError](err)
					isExpected = ok && strings.Contains(fieldErr.Error(), fragment)
				}
				if !isExpected {
					t.Errorf("{%s} %q: got %s, %v; expected %s", settings, cell, actual, err, expected)
				}
			}
		}
	}
}

func TestAppendCell(t *testing.T) {
	for _, c := range [][3]string{
		{`type: number, scale: 2, decimalChar: ",", groupChar: "."`, `-1234567.5`, `-1.234.567,50`},
		{`type: date, format: "%-d %b %Y"`, `"2024-02-01"`, `1 Feb 2024`},
		{`type: boolean, trueValues: [J], falseValues: [N]`, `false`, `N`},
		{`type: integer, missingValues: [NA, ""]`, `null`, `NA`},
		{`type: string`, `"a\tb"`, "a\tb"},
	} {
		if actual, err := newSingleFieldSchema(t, c[0]).Fields[0].AppendCell(nil, []byte(c[1])); string(actual) != c[2] || err != nil {
			t.Errorf("{%s} %s: got %q, %v", c[0], c[1], actual, err)
		}
	}
}

func TestValuesRoundTripThroughCells(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	generateInteger := func() string { return fmt.Sprint(r.Int64()>>r.IntN(63) - 500) }
	generateNumber := func() string { return fmt.Sprintf("%s.%03d", generateInteger(), 1+r.IntN(999)) }
	newTimeGenerator := func(layout string) func() string {
		return func() string { return time.Unix(r.Int64N(3e9), 0).UTC().Format(`"` + layout + `"`) }
	}
	for settings, generateValue := range map[string]func() string{
		`type: integer`: generateInteger, `type: integer, groupChar: "."`: generateInteger, `type: integer, groupChar: ","`: generateInteger,
		`type: number`: generateNumber, `type: number, decimalChar: ","`: generateNumber, `type: number, groupChar: " "`: generateNumber,
		`type: number, groupChar: "."`: generateNumber, `type: number, groupChar: "’", decimalChar: ",", scale: 3`: generateNumber,
		`type: date, format: "%m/%d/%y"`: newTimeGenerator(time.DateOnly), `type: date, format: "%Y-%d-%m"`: newTimeGenerator(time.DateOnly),
		`type: time, format: "%-I.%M.%S%p"`: newTimeGenerator(time.TimeOnly), `type: datetime, format: "%d %B %Y %T%z"`: newTimeGenerator(time.RFC3339),
	} {
		f := &newSingleFieldSchema(t, settings).Fields[0]
		for range 2000 {
			value := generateValue()
			cell, err := f.AppendCell(nil, []byte(value))
			if err != nil {
				t.Fatalf("{%s} %s: %v", settings, value, err)
			}
			if parsed, err := f.AppendJSON(nil, cell); string(parsed) != value {
				t.Fatalf("{%s} %s is written %s and read back as %s, %v", settings, value, cell, parsed, err)
			}
		}
	}
}

// FuzzCell checks that an accepted cell gives valid JSON, which ConformValue leaves unchanged.
func FuzzCell(f *testing.F) {
	var fields []*Field
	for settings, cases := range cellCases {
		fields = append(fields, &newSingleFieldSchema(f, settings).Fields[0])
		for cell := range cases {
			f.Add([]byte(cell))
		}
	}
	f.Fuzz(func(t *testing.T, cell []byte) {
		for _, field := range fields {
			value, err := field.AppendJSON(nil, cell)
			if err != nil {
				continue
			}
			if conformed, err := field.ConformValue(nil, value); !isValidJSON(value) || !bytes.Equal(conformed, value) {
				t.Errorf("%s %q gives %s, and then %s, %v", field.Type, cell, value, conformed, err)
			}
		}
	})
}
