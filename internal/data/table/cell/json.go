package cell

import (
	"encoding/binary"
	"slices"
)

// AppendJSON appends the cell as a JSON value.
func (c Cell) AppendJSON(dst []byte) []byte {
	switch c.Kind {
	case Null:
		return append(dst, "null"...)
	case Number, Bool, JSON:
		return append(dst, c.Text...)
	default:
		return AppendString(dst, c.Text)
	}
}

// escapeLetters maps each byte that JSON must escape to the letter after the backslash.
var escapeLetters = func() (letters [256]byte) {
	for b := range 0x20 {
		letters[b] = 'u'
	}
	letters['"'], letters['\\'], letters['\n'], letters['\r'], letters['\t'] = '"', '\\', 'n', 'r', 't'
	return letters
}()

// NeedsEscapes reports whether text has a byte that a JSON string must escape. It tests eight bytes at once.
func NeedsEscapes(text []byte) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		// An ASCII byte borrows if it is below a space, or equals a quote or a backslash.
		if ((word-ones*' ')|((word^ones*'"')-ones)|((word^ones*'\\')-ones))&^word&highBits != 0 {
			return true
		}
	}
	return slices.ContainsFunc(text, func(b byte) bool { return escapeLetters[b] != 0 })
}

// AppendString appends text, which must be valid UTF-8, as a JSON string. jsontext.AppendQuote
// escapes backspace and form feed differently, which would change the bytes of stored records.
func AppendString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i, b := range text {
		letter := escapeLetters[b]
		if letter == 0 {
			continue
		}
		dst = append(append(dst, text[start:i]...), '\\', letter)
		if letter == 'u' {
			dst = append(dst, '0', '0', hex[b>>4], hex[b&15])
		}
		start = i + 1
	}
	return append(append(dst, text[start:]...), '"')
}
