package sqlwriter

import (
	"strings"

	"github.com/tidwall/gjson"
)

// A Record is one record of a job with its outcome.
type Record struct {
	Row    int64  // its number in the job, which increases through a stream
	JSON   string // the record's fields, as a JSON object
	Result string // any JSON value, or empty if it has none
	// Status and Error are used only by an Export.
	Status, Error string
}

// parseResult returns the result. A command's output is always text, so text
// that is a JSON object or array is returned as that object or array.
func (r *Record) parseResult() gjson.Result {
	result := gjson.Parse(r.Result)
	if text := result.Str; (strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")) && gjson.Valid(text) {
		return gjson.Parse(text)
	}
	return result
}
