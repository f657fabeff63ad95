package validation

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/internal/protocol/limits"
)

const maxCauseBytes = 200

// NormalizeError returns an error text as it is stored: its end, where programs put the reason.
func NormalizeError(text string) string {
	text = cause.RemoveMarker(text[max(0, len(text)-limits.MaxErrorBytes):])
	return cmp.Or(strings.TrimSpace(strings.ToValidUTF8(text, "")), "no reason was given")
}

var (
	quotedText = regexp.MustCompile(`"[^"]*"|\B'[^']*'\B`)
	// A number after one of these words is an error code, and is kept.
	errorCodePrefixes = []string{"status", "code", "http", "signal", "errno", "[errno", "error"}
)

// extractCause returns the text by which errors are grouped: their last line, without
// the numbers, paths and quoted text that differ from one record to the next.
func extractCause(text string) string {
	line := text[strings.LastIndexByte(text, '\n')+1:]
	if strings.ContainsAny(line, `"'`) {
		line = quotedText.ReplaceAllString(line, "…")
	}
	words := strings.Fields(line)
	for i, word := range words {
		stem := strings.TrimRight(word, ":,;.)]")
		isErrorCode := i > 0 && len(stem) <= 3 && slices.Contains(errorCodePrefixes, strings.ToLower(words[i-1]))
		switch {
		case strings.ContainsAny(stem, `/\@`) || isFileName(stem):
			words[i] = "…" + word[len(stem):]
		case strings.ContainsAny(stem, "0123456789") && !isErrorCode:
			words[i] = "#" + word[len(stem):]
		}
	}
	line = strings.Join(words, " ")
	return strings.ToValidUTF8(line[:min(len(line), maxCauseBytes)], "")
}

func isFileName(word string) bool {
	dotIndex := strings.LastIndexByte(word, '.')
	return dotIndex > 0 && len(word)-dotIndex <= 5 && word[dotIndex+1] >= 'a' && word[dotIndex+1] <= 'z'
}
