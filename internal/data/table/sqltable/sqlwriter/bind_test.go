package sqlwriter

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/sqltable"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

func TestEveryTypeIsWrittenBackUnchanged(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		var definitions, values, fields []string
		var assignments []Assignment
		cases := db.ListTypeCases()
		for i, c := range cases {
			name := fmt.Sprint("c", i)
			definitions, values = append(definitions, name+" "+c.Type), append(values, c.SQL)
			fields, assignments = append(fields, "{name: "+name+", type: any}"), append(assignments, Assignment{name, name})
		}
		for _, name := range []string{"source", "delivered", "exported", "updated"} {
			db.Exec(fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, %s, sluice_status text, sluice_result text, sluice_error text)", name, strings.Join(definitions, ", ")))
		}
		db.Exec(fmt.Sprintf("INSERT INTO source VALUES (1, %s, NULL, NULL, NULL); INSERT INTO source (id) VALUES (2); INSERT INTO updated (id) VALUES (1), (2)", strings.Join(values, ", ")))
		expected := readTable(t, db.URL, "source")
		expectCopy := func(t *testing.T, name string) {
			if actual := readTable(t, db.URL, name); !slices.Equal(actual, expected) {
				t.Errorf("\n     got %s\nexpected %s", actual, expected)
			}
		}
		records := newDoneRecords(expected[0], "", expected[1], "")

		t.Run("delivery", func(t *testing.T) {
			requireDelivery(t, Delivery{URL: db.URL, Table: "delivered", Fields: parseFields(t, "{name: id}, "+strings.Join(fields, ", "))}, expected...)
			expectCopy(t, "delivered")
		})
		t.Run("export twice", func(t *testing.T) {
			for range 2 {
				requireExport(t, Export{URL: db.URL, Table: "exported"}, records)
			}
			expectCopy(t, "exported")
		})
		t.Run("update", func(t *testing.T) {
			requireUpdate(t, Update{URL: db.URL, Table: "updated", Key: []string{"id"}, Assignments: assignments}, records)
			expectCopy(t, "updated")
		})
	})
}

// A bindCase is a column's type and a JSON value, with either the stored value as the
// reader returns it or, after "error: ", a fragment of the error.
type bindCase struct{ columnType, value, expected string }

var serverBindCases = []bindCase{
	{"decimal(5,2)", `"1.005"`, "error: 2 decimal places"},
	{"decimal(5,2)", `1.005`, "error: 2 decimal places"},
	{"decimal(5,2)", `" 1.500"`, `1.50`},
	{"decimal(5,2)", `1000`, "error: row 1"},
	{"int", `"1.5"`, "error: 0 decimal places"},
	{"int", `1e2`, `100`},
	{"int", `"12abc"`, "error: not a number"},
	{"float4", `16777217`, "error: 32-bit float"},
	{"float4", `0.10000000149011612`, `0.1`},
	{"float8", `"9007199254740993"`, "error: 64-bit float"},
	{"float8", `3.3333333333333333333`, `3.3333333333333335`},
	{"float8", `333333333333.3333333333333333333`, `333333333333.3333`},
	{"float4", `-0.6666666666666666666`, `-0.6666667`},
	{"float4", `1234567.8900000000`, "error: 32-bit float"},
	{"float8", `9007199254740993.3333333333333333333`, "error: 64-bit float"},
	{"float8", `1e-400`, "error: 64-bit float"},
	{"varchar(3)", `"abc  "`, "error: limit of 3 characters"},
	{"varchar(3)", `"é😀é"`, `"é😀é"`},
	{"date", `"2024-01-31T13:05:00"`, "error: not a date"},
	{"date", `"01/02/2024"`, "error: not a date"},
	{"time(0)", `"13:05:00.6"`, "error: decimal places of a second"},
	{"time", `"13:05:00+01:00"`, "error: offset"},
	{"json", `"123"`, `"123"`},
	{"json NOT NULL", `null`, "null\t"},
}

var bindCases = map[string][]bindCase{
	"postgres": slices.Concat(serverBindCases, []bindCase{
		{"money", `1.005`, "error: 2 decimal places"},
		{"money", `"$1.005"`, "error: 2 decimal places"},
		{"money", `""`, "error: not a number"},
		{"money", `1234.5`, `"$1,234.50"`},
		{"money", `"12,50"`, "error: is not a number"},
		{"money", `"0,125"`, "error: is not a number"},
		{"money", `"$,50"`, "error: is not a number"},
		{"money", `"1.234,00"`, "error: is not a number"},
		{"money", `"($1,234,567.5)"`, `"-$1,234,567.50"`},
		{"money[]", `"{\"12,50\"}"`, "error: is not a number"},
		{"tsrange", `"[2027-01-01T10:00:00+02:00,)"`, `"[\"2027-01-01 08:00:00\",)"`},
		{"tsrange", `"[2027-01-01T10:00:00.1234567,)"`, "error: decimal places of a second"},
		{"tstzrange", `"(,2027-01-01T10:00:00]"`, `"(,\"2027-01-01 15:30:00+05:30\"]"`},
		{"tsmultirange", `"{[2027-01-01T10:00:00+02:00,), empty}"`, `"{[\"2027-01-01 08:00:00\",)}"`},
		{"daterange", `"[01/02/2027,03/04/2027)"`, "error: not a date"},
		{"daterange", `"[2027-01-02, 2027-03-04)"`, `"[2027-01-02,2027-03-04)"`},
		{"timestamp[]", `"{ 2027-01-01T10:00:00+02:00 , null}"`, `["2027-01-01T08:00:00",null]`},
		{"real[]", `"{16777217}"`, "error: 32-bit float"},
		{"item", `"(1.005,x,)"`, "error: 2 decimal places"},
		{"item", `"(1,\"x   \",)"`, "error: limit of 3 characters"},
		{"item", `"(1,,{1.005})"`, "error: 2 decimal places"},
		{"item", `"(1,x,,4)"`, "error: row 1"},
		{"item", `"(1.5,\"\"\",\\\\\",\"{1,2}\")"`, `"(1.50,\"\"\",\\\\\",\"{1.00,2.00}\")"`},
		{"item[]", `["(1.005,x,)"]`, "error: 2 decimal places"},
		{"name", `"` + strings.Repeat("é", 32) + `"`, "error: limit of 63 bytes"},
		{`"char"`, `"xyz"`, "error: limit of 1 byte"},
		{"oid", `-1`, "error: negative"},
		{"interval", `"PT1.1234567S"`, "error: decimal places of a second"},
		{"interval day", `"1 day 02:00"`, "error: would round"},
		{"numeric(5,-2)", `1250`, "error: multiple of 100"},
		{"numeric(5,2)[]", `[1,1.005]`, "error: 2 decimal places"},
		{"numeric(5,2)[]", `"{1.005}"`, "error: 2 decimal places"},
		{"price", `1.005`, "error: 2 decimal places"},
		{"price[]", `[1.005]`, "error: 2 decimal places"},
		{"interval(0)", `"PT1.5S"`, "error: decimal places of a second"},
		{"timestamp(0)", `"2024-01-31T13:05:00.6"`, "error: decimal places of a second"},
		{"timestamptz", `"2024-01-31T13:05:00.1234567Z"`, "error: decimal places of a second"},
		{"timestamptz", `"2024-01-31T13:05:00"`, `"2024-01-31T13:05:00Z"`},
		{"timestamptz", `"2024-01-31"`, `"2024-01-31T00:00:00Z"`},
		{"timestamp", `"2024-01-31T13:05:00+02:00"`, `"2024-01-31T11:05:00"`},
		{"timestamp", `"now"`, "error: not a datetime"},
		{"bytea", `"not base64"`, "error: base64"},
		{"text", `"a\u0000b"`, "error: row 1: column \"v\": the value \"a\\x00b\" contains a NUL"},
		{"text[]", `["a\u0000b"]`, "error: contains a NUL"},
	}),
	"mysql": slices.Concat(serverBindCases, []bindCase{
		{"float(7,2)", `1.005`, "error: 2 decimal places"},
		{"datetime", `"2024-01-31T13:05:00.6"`, "error: decimal places of a second"},
		{"datetime", `"2024-01-31T13:05:00+02:00"`, `"2024-01-31T11:05:00"`},
		{"timestamp NULL", `"2024-01-31T13:05:00Z"`, `"2024-01-31T13:05:00Z"`},
		{"year", `24`, "error: four digits"},
		{"enum('a','b')", `2`, "error: not a member"},
		{"binary(4)", `"AP8Q"`, "error: has 3 bytes"},
		{"bit(2)", `4`, "error: row 1"},
		{"tinyint", `300`, "error: row 1"},
		{"varchar(9) CHARACTER SET latin1", `"日本"`, "error: row 1"},
	}),
	"sqlite": {
		{"numeric", `"1234567890123456.125"`, "error: 64-bit float"},
		{"integer", `"12345678901234567890123"`, "error: 64-bit float"},
		{"real", `9007199254740993`, "error: 64-bit float"},
		{"numeric", `"1.005"`, `1.005`},
		{"string", `"02134"`, "error: would be stored as the number 2134"},
		{"string", `"1.10"`, "error: would be stored as the number 1.1"},
		{"string", `"5\n"`, "error: would be stored as the number 5"},
		{"string", `"2134"`, `2134`},
		{"string", `"Infinity"`, `"Infinity"`},
		{"uuid", `"12345e10"`, "error: would be stored as the number"},
		{"uuid", `"12345e1000"`, "error: would be stored as the number"},
		{"point", `"007"`, "error: would be stored as the number 7"},
		{"integer", `"1e1000"`, "error: row 1"},
		{"integer", `"007"`, `7`},
		{"real", `3.3333333333333333333`, `3.3333333333333335`},
		{"numeric", `3.3333333333333333333`, `3.3333333333333335`},
		{"decimal(38,18)", `1.123456789012345678`, "error: 64-bit float"},
		{"blob", `"AP8Q"`, `"AP8Q"`},
		{"boolean", `true`, `1`},
	},
}

func TestValueIsStoredExactlyOrRejected(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		cases := bindCases[db.Dialect]
		switch db.Server {
		case "postgres":
			db.Exec("CREATE DOMAIN price AS numeric(6,2); CREATE TYPE item AS (cost numeric(5,2), code varchar(3), prices price[])")
			db.Exec("ALTER DATABASE " + db.Name + " SET timezone = 'Asia/Kolkata'")
		case "mysql":
			cases = append(slices.Clip(cases), bindCase{"json", `{"n":[0.12345678901234567891]}`, "error: would round"})
		}
		for i, c := range cases {
			t.Run(c.columnType+" "+c.value, func(t *testing.T) {
				name, record := fmt.Sprint("t", i), `{"id":1,"v":`+c.value+"}"
				db.Exec("CREATE TABLE " + name + " (id int PRIMARY KEY, v " + c.columnType + ")")
				expectOutcome := func(err error) {
					t.Helper()
					if fragment, isError := strings.CutPrefix(c.expected, "error: "); isError {
						expectRejection(t, err, fragment)
					} else if actual := readTable(t, db.URL, name); err != nil || len(actual) != 1 || actual[0] != `{"id":1,"v":`+c.expected+"}" {
						t.Errorf("got %s and error %v, expected %s", actual, err, c.expected)
					}
				}
				_, err := deliverRecords(t, Delivery{URL: db.URL, Table: name, Fields: parseFields(t, "{name: id}, {name: v, type: any}")}, record)
				expectOutcome(err)

				db.Exec(fmt.Sprintf("DELETE FROM %[1]s; INSERT INTO %[1]s VALUES (1, %s)", name, map[bool]string{true: "'0'", false: "NULL"}[strings.Contains(c.columnType, "NOT NULL")]))
				update := Update{URL: db.URL, Table: name, Key: []string{"id"}, Assignments: []Assignment{{"v", "v"}}}
				_, err = update.Apply(t.Context(), iterateValues(newDoneRecords(record, "")))
				expectOutcome(err)
			})
		}
	}, "postgres", "mariadb", "mysql", "sqlite")
}

func TestValueMarkersSurviveSchemaAndBlockFile(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	db.Exec(`CREATE TABLE source (id int PRIMARY KEY, typed jsonb, untyped jsonb, matrix jsonb[]); CREATE TABLE copy (LIKE source);
		INSERT INTO source VALUES (1, 'null', 'null', '{{1},{"null"}}'), (2, NULL, NULL, '{[1]}')`)
	inputSchema, err := schema.Parse([]byte("fields: [{name: typed, type: object}, {name: matrix, type: array}]"))
	requireNoError(t, err)
	reader, err := sqltable.Open(t.Context(), db.URL, sqltable.Options{Table: "source", Schema: inputSchema})
	requireNoError(t, err)
	path := filepath.Join(t.TempDir(), "block-000001.jsonl")
	requireNoError(t, os.WriteFile(path, []byte(strings.Join(readRecords(t, reader), "\n")), 0o600))
	reader, err = table.Open(path, table.Options{})
	requireNoError(t, err)

	fields := parseFields(t, "{name: id}, {name: typed}, {name: untyped}, {name: matrix}")
	requireDelivery(t, Delivery{URL: db.URL, Table: "copy", Fields: fields}, readRecords(t, reader)...)
	db.ExpectRows("SELECT * FROM copy ORDER BY id", `1,null,null,{{1},{"null"}};2,NULL,NULL,{[1]}`)
}
