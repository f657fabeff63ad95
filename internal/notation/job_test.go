package notation

import "testing"

func TestFormatResultUnquotesOnlyStrings(t *testing.T) {
	for result, expected := range map[string]string{
		``: "", `""`: "", `"a\n\"\u00e9"`: "a\n\"é", "\t\"a\"\n": "a", `"a\ud800b"`: "a\uFFFDb", `1.10`: "1.10", `{"a":"\n"}`: `{"a":"\n"}`,
	} {
		if actual := FormatResult(result); actual != expected {
			t.Errorf("FormatResult(%q) = %q, expected %q", result, actual, expected)
		}
	}
}
