package cli

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strings"
)

// jsonOptions define the bytes of --json output. Embedded records and results keep
// their escapes and duplicate names, and map keys are sorted.
var jsonOptions = json.JoinOptions(
	json.Deterministic(true),
	json.FormatNilMapAsNull(true),
	json.FormatNilSliceAsNull(true),
	jsontext.AllowDuplicateNames(true),
	jsontext.AllowInvalidUTF8(true),
	jsontext.EscapeForJS(true),
	jsontext.PreserveRawStrings(true),
)

// writeJSON writes value as one line of JSON Lines.
func writeJSON(w io.Writer, value any) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, jsonOptions), value)
}

// appendJSONString appends text as a JSON string, with the same escapes as writeJSON.
func appendJSONString(dst []byte, text string) []byte {
	// AppendQuote takes under half the time of Marshal, but does not escape these line separators.
	if strings.Contains(text, "\u2028") || strings.Contains(text, "\u2029") {
		quoted, _ := json.Marshal(text, jsonOptions) // cannot fail with AllowInvalidUTF8
		return append(dst, quoted...)
	}
	dst, _ = jsontext.AppendQuote(dst, text) // the error only reports that invalid UTF-8 was replaced
	return dst
}
