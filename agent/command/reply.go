package command

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	// With jsontext, BenchmarkParseReply is 15% to 50% slower on small replies, which limit a stream worker's throughput.
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/payload"
)

// maxReplyBytes fits a maximum-size result and some emitted records in one gRPC message.
const maxReplyBytes = 3 << 20

var errReplyTooLarge = errors.New("the reply is over the limit of 3 MiB, of which a result may be 1 MiB; keep large data in a file and pass its name")

// A reply holds the raw JSON of each key, or "" if the key is absent. null, "delete":false and
// "hold_job":false also count as absent, because statically typed languages serialize unset fields that way.
type reply struct {
	id, result, errorMessage, retry, delay, hold, holdJob, save, delete, emit string
}

// parseReply returns the outcome in text, which it aliases, or a failure that describes why text is invalid.
// matchesRequest reports whether text is a JSON object with the record's id; if not, it may belong to another record.
func parseReply(text []byte, id string, requiresID bool) (_ agent.Outcome, matchesRequest bool) {
	text = bytes.TrimSpace(text)
	if len(text) == 0 || text[0] != '{' || !isValidJSON(text) {
		return agent.Outcome{Err: fmt.Errorf("the reply is not a JSON object: %.200q; write only replies to stdout, and logs to stderr", text)}, false
	}
	r, err := splitReply(unsafe.String(&text[0], len(text)))
	switch {
	case r.id == "" && requiresID:
		return agent.Outcome{Err: fmt.Errorf(`the reply has no "id"; copy the request's: %.200q`, text)}, false
	case r.id != "" && gjson.Parse(r.id).Str != id:
		return agent.Outcome{Err: fmt.Errorf("the reply has the id %.60s, which is not the request's; reply to each request once, in order", r.id)}, false
	case !utf8.Valid(text):
		return agent.Outcome{Err: errors.New("the reply is not valid UTF-8"), Permanent: true}, true
	case len(r.result) > chunk.MaxItemBytes:
		_, err := payload.NormalizeResult([]byte(r.result))
		return agent.Outcome{Err: err, Permanent: true}, true
	}
	var outcome agent.Outcome
	if err == nil {
		outcome, err = r.convertToOutcome()
	}
	if err != nil {
		outcome = agent.Outcome{Err: fmt.Errorf("the reply %w", err)}
	}
	return outcome, true
}

// isValidJSON uses the slower, depth-limited validator for text that could be deeply nested, because gjson's recurses without a limit.
func isValidJSON(text []byte) bool {
	const maxUncheckedDepth = 10_000
	if len(text) > maxUncheckedDepth && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxUncheckedDepth {
		return json.Valid(text)
	}
	return gjson.ValidBytes(text)
}

// splitReply extracts every known key, even after an unknown one.
func splitReply(text string) (r reply, err error) {
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		var field *string
		switch key.Str {
		case "id":
			field = &r.id
		case "result":
			field = &r.result
		case "error":
			field = &r.errorMessage
		case "retry":
			field = &r.retry
		case "delay":
			field = &r.delay
		case "hold":
			field = &r.hold
		case "hold_job":
			field = &r.holdJob
		case "save":
			field = &r.save
		case "delete":
			field = &r.delete
		case "emit":
			field = &r.emit
		}
		switch {
		case field == nil:
			err = fmt.Errorf(`has the unknown key %.60q; use id, result, error, retry, delay, hold, hold_job, save, delete and emit, with your own data inside "result"`, key.Str)
		case *field != "":
			err = fmt.Errorf("has %q twice", key.Str)
		case value.Type != gjson.Null && (value.Type != gjson.False || field != &r.delete && field != &r.holdJob):
			*field = value.Raw
		}
		return true
	})
	return r, err
}

func (r *reply) convertToOutcome() (o agent.Outcome, err error) {
	if err := r.validate(); err != nil {
		return o, err
	}
	o.Result, o.Save, o.Delete = toSingleLineBytes(r.result), toSingleLineBytes(r.save), r.delete != ""
	if r.errorMessage != "" {
		o.Err = errors.New(cmp.Or(formatTail([]byte(gjson.Parse(r.errorMessage).Str)), "the reply has an empty error"))
		o.Permanent = r.retry == "false"
	} else {
		o.Release = r.delay != "" || r.hold != "" || r.save != ""
	}
	if o.Delay, err = parseDuration("delay", r.delay); err != nil {
		return o, err
	}
	if o.Hold, err = parseDuration("hold", r.hold); err != nil {
		return o, err
	}
	o.HoldJob = r.holdJob != ""
	o.Emit, err = parseEmit(r.emit)
	return o, err
}

// validate rejects a reply that has conflicting keys or a value of the wrong type.
func (r *reply) validate() error {
	newConflictError := func(a, b string) error { return fmt.Errorf("has both %s and %s; give one or the other", a, b) }
	isRelease := r.delay != "" || r.hold != "" || r.save != ""
	switch {
	case r.errorMessage != "" && r.errorMessage[0] != '"':
		return fmt.Errorf(`has "error":%.60s; give the cause as a string`, r.errorMessage)
	case r.retry != "" && (r.errorMessage == "" || r.retry != "true" && r.retry != "false"):
		return errors.New(`may have "retry" only beside "error", as true or false`)
	case r.delete != "" && r.delete != "true":
		return fmt.Errorf(`has "delete":%.60s; write true`, r.delete)
	case r.holdJob != "" && (r.holdJob != "true" || r.hold == ""):
		return errors.New(`may have "hold_job" only beside "hold", as true or false`)
	case r.save != "" && r.save[0] != '{':
		return fmt.Errorf(`has "save":%.60s; give an object of fields`, r.save)
	case r.errorMessage != "" && cmp.Or(r.result, r.hold, r.save, r.delete, r.emit) != "":
		return newConflictError(`"error"`, `"result", "hold", "save", "delete" or "emit"`)
	case r.retry == "false" && r.delay != "":
		return newConflictError(`"retry":false`, `"delay"`)
	case r.result != "" && (isRelease || r.delete != ""):
		return newConflictError(`"result", which finishes the record,`, `"delay", "hold", "save" or "delete"`)
	case r.delete != "" && isRelease:
		return newConflictError(`"delete"`, `"delay", "hold" or "save"`)
	}
	return nil
}

// parseDuration parses a duration such as "1h30m", or a number of seconds, which may be quoted as in Retry-After.
func parseDuration(key, text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := duration.Parse(gjson.Parse(text).String())
	if err != nil {
		return 0, fmt.Errorf("has %q:%.60s; %w, or a number of seconds", key, text, err)
	}
	return d, nil
}

func parseEmit(text string) (emits []agent.Emit, err error) {
	if text == "" {
		return nil, nil
	}
	list := gjson.Parse(text)
	for _, item := range list.Array() {
		members := item.Map()
		queue, record := members["queue"], members["record"]
		if !list.IsArray() || len(members) != 2 || queue.Str == "" || !record.IsObject() {
			return nil, fmt.Errorf(`has %.100s in "emit"; write "emit":[{"queue":"NAME","record":{...}}]`, item.Raw)
		}
		emits = append(emits, agent.Emit{Queue: strings.Clone(queue.Str), Record: bytes.Clone(toSingleLineBytes(record.Raw))})
	}
	return emits, nil
}

// toSingleLineBytes returns text without line breaks. It aliases text if that has none.
func toSingleLineBytes(text string) []byte {
	if text == "" {
		return nil
	}
	return chunk.RemoveLineBreaks(unsafe.Slice(unsafe.StringData(text), len(text)))
}
