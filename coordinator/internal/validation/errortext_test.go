package validation

import "testing"

func TestExtractCauseRemovesVariableParts(t *testing.T) {
	for text, expected := range map[string]string{
		"exit status 1: /mnt/audio/17.wav: No such file or directory": "exit status 1: …: No such file or directory",
		"track.flac: Invalid data found":                              "…: Invalid data found",
		"Traceback:\n  File x\nKeyError: 'customer 17'":               "KeyError: …",
		"HTTP 429 after 1.5s for order 88123":                         "HTTP 429 after # for order #",
		`can't parse "12 x" (java.io.IOException)`:                    "can't parse … (java.io.IOException)",
	} {
		if actual := extractCause(text); actual != expected {
			t.Errorf("extractCause(%q) = %q, expected %q", text, actual, expected)
		}
	}
}
