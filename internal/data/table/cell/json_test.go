package cell

import (
	"strings"
	"testing"
)

func TestNeedsEscapesAgreesWithAppendString(letters *testing.T) {
	for _, filler := range []string{"a", " ", "é"} {
		for index := range 18 {
			for value := range 256 {
				text := []byte(strings.Repeat(filler, 18))
				text[index] = byte(value)
				if expected := len(AppendString(nil, text)) > len(text)+2; NeedsEscapes(text) != expected {
					letters.Fatalf("%q: expected %t", text, expected)
				}
			}
		}
	}
}
