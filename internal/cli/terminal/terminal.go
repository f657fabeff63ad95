// Package terminal escapes control characters, so that user data cannot emit terminal escape sequences.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether w is a file that refers to a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// EscapeControls replaces control characters, except newline and tab, with JSON's \u escapes.
// The result cannot start a terminal escape sequence, and JSON text decodes to the same value.
func EscapeControls(text string) string {
	var escaped strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

var whitespaceReplacer = strings.NewReplacer("\n", " ", "\t", " ")

// FormatLine escapes text and joins its lines. If maxRunes is positive, it truncates the result to that length.
func FormatLine(text string, maxRunes int) string {
	text = whitespaceReplacer.Replace(EscapeControls(strings.TrimSpace(text)))
	if runes := []rune(text); maxRunes > 0 && len(runes) > maxRunes {
		return string(runes[:maxRunes-1]) + "…"
	}
	return text
}

// NewEscapingWriter returns a writer that applies EscapeControls to the stream that it writes to output.
func NewEscapingWriter(output io.Writer) io.Writer { return &escapingWriter{output: output} }

type escapingWriter struct {
	output  io.Writer
	pending string // an incomplete UTF-8 sequence or CRLF from the previous write
}

func (w *escapingWriter) Write(data []byte) (int, error) {
	text := w.pending + string(data)
	end := len(strings.TrimSuffix(text, "\r"))
	for i := max(0, len(text)-utf8.UTFMax+1); i < end; i++ {
		if !utf8.FullRuneInString(text[i:]) {
			end = i
		}
	}
	w.pending = text[end:]
	_, err := io.WriteString(w.output, EscapeControls(text[:end]))
	return len(data), err
}
