package formula

import (
	"fmt"
	"strings"
	"testing"
)

func TestAmbiguousSyntaxIsRejected(t *testing.T) {
	for source, expected := range map[string]string{
		`total // 100`:                       "write floor(a / b) for integer division, or /* text */ for a comment, at column 7",
		"\"é\" /* a // b */ == x //\n":       "floor(a / b) for integer division, or /* text */ for a comment, at column 23",
		"total // 100\n > 1":                 "floor(a / b)",
		`name matches "\bAna\b"`:             "put the pattern in backquotes: `\\bAna\\b`",
		`extract(name, '\b' + "x") == "x"`:   "is a backspace",
		`name matches "\d"`:                  "double the backslash",
		`!state startsWith "d"`:              `write !(state startsWith "d"), at column 1`,
		`not state == "done"`:                `write !(state == "done")`,
		`x > 1 && !lower(state) in ["a"]`:    `write !(a in b), at column 10`,
		`!(state) contains "d"`:              `write !(state contains "d")`,
		`!state not endsWith "d"`:            `write !(state endsWith "d")`,
		`(!count > 3)`:                       `write !(count > b)`,
		`!address.city matches "^O" || true`: `write !(a matches "^O")`,
	} {
		if _, err := CompileFilter(source, nil); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: got %v, expected %s", source, err, expected)
		}
	}
}

func TestUnambiguousSyntaxIsAccepted(t *testing.T) {
	record := []byte(`{"total":250,"state":"new one","url":"https://a","paid":false,"sent":false}`)
	for _, source := range []string{
		`floor(total / 100) == 2 /* not // 100 */ /**/`,
		`url startsWith "https://"`,
		"state matches `\\bone\\b` && state matches \"\\\\bnew\"",
		`!(state startsWith "d") && state not startsWith "d"`,
		`!paid == true && !paid == !sent && (!paid) != sent`,
		`state not in ["a"] != paid`,
	} {
		filter, err := CompileFilter(source, nil)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		if matched, err := filter.Match(record, testNow); !matched {
			t.Errorf("%s: no match (%v)", source, err)
		}
	}
}
