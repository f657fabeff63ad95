package fieldpath

import (
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	record := []byte(`{"Customer ID":1,"ab":2,"AB":3,"a.b":4,"a":{"b":5,"C d":[6,{"e":7}]},"*":8,"n":null}`)
	for path, expected := range map[string]string{
		"Customer ID": "1", "customerid": "1", "AB": "3", "a.b": "4", "A.cd.0": "6", "a.cd.1.E": "7", "*": "8", "n": "null",
		"Ab": `"Ab" could mean "ab" or "AB"`, "a*": "no such", "a.cd.2": "no such", "ab.x": "no such", "a.": "no such", "": "no such",
	} {
		value, err := Find(record, path)
		actual := value.Raw
		if err != nil {
			actual = err.Error()
		}
		if !strings.HasPrefix(actual, expected) {
			t.Errorf("%q: got %s, expected %s", path, actual, expected)
		}
	}
}
