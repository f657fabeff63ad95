package table

import (
	"bytes"
	"regexp"
)

// signedNumberPattern matches numbers that start like a formula.
var signedNumberPattern = regexp.MustCompile(`^[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?$`)

// isFormula reports whether a spreadsheet could evaluate text as a formula, ignoring leading apostrophes.
func isFormula(text []byte) bool {
	if len(text) < 2 || text[0] > '@' && text[0] < 0x80 || text[0] >= '0' && text[0] <= '9' {
		return false
	}
	trimmed := bytes.TrimSpace(bytes.TrimLeft(text, "'"))
	if len(trimmed) < 2 || signedNumberPattern.Match(trimmed) {
		return false
	}
	// East Asian versions of Excel also accept the full-width signs.
	return bytes.IndexAny(trimmed[:min(3, len(trimmed))], "=+-@＝＋－＠") == 0
}

// escapeFormula prefixes a formula with an apostrophe, against CSV injection. One that already has an apostrophe gets
// another, so that unescapeFormula is its exact inverse.
func escapeFormula(text []byte) []byte {
	if isFormula(text) {
		return append([]byte("'"), text...)
	}
	return text
}

func unescapeFormula(text []byte) []byte {
	if len(text) > 0 && text[0] == '\'' && isFormula(text[1:]) {
		return text[1:]
	}
	return text
}
