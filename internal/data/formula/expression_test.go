package formula

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestExpressionRejectsMissingFieldsUnlessGuarded(t *testing.T) {
	const record = `{"price":"1.50","result":{"lufs":-23.10,"peak":null,"tags":["a",null],"inner":{"n":1}},"text":"abc"}`
	for source, expected := range map[string]string{
		`result.lufs`:                           `-23.10`,
		`price * 2`:                             `3.00`,
		`result.peak`:                           `null`,
		`result.tags[-1]`:                       `null`,
		`result.inner`:                          `{"n":1}`,
		`result.gain ?? nil`:                    `null`,
		`round(result.gain.x, 1) ?? 7`:          `7`,
		`result?.gain`:                          `null`,
		`absent ?? 1`:                           `1`,
		`has(result.gain) ? result.gain : 0`:    `0`,
		`{"a": 1}[text]`:                        `null`,
		`absent`:                                `error: the field "absent" is missing`,
		`result.gain`:                           `error: has no member "gain"`,
		`result.inner.m`:                        `error: has no member "m"`,
		`result.tags[2]`:                        `error: has no member "2"`,
		`text.lufs`:                             `error: "abc" has no member "lufs"`,
		`(result.gain ?? 0) + result["volume"]`: `error: has no member "volume"`,
		`text * 2`:                              `error: "abc" is not a number`,
	} {
		expression, err := CompileExpression(source)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		value, err := expression.Eval(&Row{}, func(name string) gjson.Result { return gjson.Get(record, name) })
		if message, isError := strings.CutPrefix(expected, "error: "); isError {
			if err == nil || !strings.Contains(err.Error(), message) {
				t.Errorf("%s: got error %v, expected %s", source, err, message)
			}
		} else if actual := string(value.AppendJSON(nil)); err != nil || actual != expected {
			t.Errorf("%s: got %s and error %v, expected %s", source, actual, err, expected)
		}
	}
}
