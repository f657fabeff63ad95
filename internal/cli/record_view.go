package cli

import (
	"encoding/json/v2"
	"strconv"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// appendRecordFields appends the JSON members of record, without braces. The record and
// its result are copied verbatim, so numbers keep their digits.
func appendRecordFields(dst []byte, record *pb.Record) []byte {
	dst = strconv.AppendInt(append(dst, `"row":`...), record.Row, 10)
	if record.Line != 0 {
		dst = strconv.AppendInt(append(dst, `,"line":`...), record.Line, 10)
	}
	dst = append(append(dst, `,"status":"`...), notation.RecordStatuses[record.Status]...)
	dst = strconv.AppendInt(append(dst, `","attempts":`...), int64(record.Attempts), 10)
	dst = append(append(dst, `,"record":`...), record.Record...)
	if record.Result != "" {
		dst = append(append(dst, `,"result":`...), record.Result...)
	}
	if record.Error != "" {
		dst = appendJSONString(append(dst, `,"error":`...), record.Error)
	}
	if record.DueTime != nil {
		dst = appendJSONString(append(dst, `,"due":`...), formatJSONTime(record.DueTime))
	}
	return dst
}

// appendResultLine appends a line of `job results`.
func appendResultLine(dst []byte, record *pb.Record) []byte {
	return append(appendRecordFields(append(dst, '{'), record), '}', '\n')
}

// recordJSON is a result line with the record's id and, if it has them, its uid and history.
type recordJSON struct{ *pb.Record }

type attemptJSON struct {
	Agent      string `json:"agent"`
	Time       string `json:"time"`
	Fence      uint64 `json:"fence"`
	ExitStatus *int32 `json:"exit_status,omitempty"`
	Error      string `json:"error,omitempty"`
}

func (r recordJSON) MarshalJSON() ([]byte, error) {
	text := appendJSONString([]byte(`{"id":`), r.Id)
	text = appendRecordFields(append(text, ','), r.Record)
	if r.Uid != "" {
		history := make([]attemptJSON, len(r.History))
		for i, attempt := range r.History {
			history[i] = attemptJSON{attempt.Agent, formatJSONTime(attempt.Time), attempt.Fence, attempt.ExitStatus, attempt.Error}
		}
		text = appendJSONString(append(text, `,"uid":`...), r.Uid)
		historyJSON, err := json.Marshal(history, jsonOptions)
		if err != nil {
			return nil, err
		}
		text = append(append(text, `,"history":`...), historyJSON...)
	}
	return append(text, '}'), nil
}
