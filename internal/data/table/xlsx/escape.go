package xlsx

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// escapeBytes is the length of _xHHHH_, the escape of a UTF-16 code unit that XML cannot represent.
const escapeBytes = 7

// decodeEscapes replaces each _xHHHH_ in place.
func decodeEscapes(text []byte) []byte {
	first := bytes.Index(text, []byte("_x"))
	if first < 0 {
		return text
	}
	out := text[:first]
	for rest := text[first:]; len(rest) > 0; {
		r, isEscape := parseEscape(rest)
		if !isEscape {
			out, rest = append(out, rest[0]), rest[1:]
			continue
		}
		rest = rest[escapeBytes:]
		if low, isEscape := parseEscape(rest); isEscape && utf16.IsSurrogate(r) {
			r, rest = utf16.DecodeRune(r, low), rest[escapeBytes:]
		}
		out = utf8.AppendRune(out, r)
	}
	return out
}

func parseEscape(text []byte) (rune, bool) {
	if len(text) < escapeBytes || text[0] != '_' || text[1] != 'x' || text[6] != '_' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(n), err == nil
}

// needsEscape reports whether r, which starts text, must be written as _xHHHH_.
func needsEscape(text []byte, r rune) bool {
	if r == '_' {
		// Even without the closing underscore, which the next escape could supply.
		return len(text) >= escapeBytes && text[1] == 'x' && len(bytes.TrimLeft(text[2:6], "0123456789abcdefABCDEF")) == 0
	}
	return r < ' ' && r != '\t' && r != '\n' || r == 0xFFFE || r == 0xFFFF
}

func appendEscaped(xml, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == '&':
			xml = append(xml, "&amp;"...)
		case r == '<':
			xml = append(xml, "&lt;"...)
		case r == '>':
			xml = append(xml, "&gt;"...)
		case needsEscape(text, r):
			xml = fmt.Appendf(xml, "_x%04X_", r)
		default:
			xml = utf8.AppendRune(xml, r)
		}
		text = text[size:]
	}
	return xml
}

// CanFitInCell reports whether text is within MaxCellChars, even for a reader that counts each escape as escapeBytes
// characters.
func CanFitInCell(text []byte) bool {
	if len(text) <= MaxCellChars/escapeBytes {
		return true
	}
	codeUnitCount := 0
	for i, r := range string(text) {
		if needsEscape(text[i:], r) {
			codeUnitCount += escapeBytes
		} else {
			codeUnitCount += utf16.RuneLen(r)
		}
	}
	return codeUnitCount <= MaxCellChars
}
