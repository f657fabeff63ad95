package cli

import (
	"encoding/json/jsontext"
	"strings"
	"testing"

	"github.com/sluice/sluice/agent"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestJSONOutputBytes(t *testing.T) {
	const record = `{"n":1.10,"n":9007199254740993,"s":"\u00e9\/<"}`
	for expected, value := range map[string]any{
		`{"a":null,"b":"<é>\u2028","c":[]}`: map[string]any{"c": []string{}, "b": "<é>\u2028", "a": []string(nil)},

		`{"id":"1/1","uid":"","attempt":0,"record":` + record + `}`: leasedRecordJSON{ID: "1/1", Record: jsontext.Value(record)},

		`{"id":"1/1"}`: newOutcomeJSON("1/1", agent.Outcome{Result: []byte{}}),
		`{"id":"1/1","result":"","exit_status":0}`: newOutcomeJSON("1/1", agent.Outcome{Result: []byte(`""`), ExitStatus: new(0)}),
		`{"id":"1/1","result":null,"save":{}}`:     newOutcomeJSON("1/1", agent.Outcome{Result: []byte(`null`), Save: []byte(`{}`)}),

		`{"id":"1/1","row":1,"status":"failed","attempts":0,"record":` + record + `,"error":"\"a\"\n\u2029","uid":"u","history":[]}`: recordJSON{&pb.Record{
			Id: "1/1", Row: 1, Status: pb.RecordStatus_RECORD_STATUS_FAILED, Record: record, Error: "\"a\"\n\u2029", Uid: "u",
		}},
	} {
		var output strings.Builder
		if err := writeJSON(&output, value); err != nil || output.String() != expected+"\n" {
			t.Errorf("got %s, %v; expected %s", output.String(), err, expected)
		}
	}
}

func TestResultLineEscapesError(t *testing.T) {
	for text, expected := range map[string]string{"<é>\"\x1b\n": `"<é>\"\u001b\n"`, "a\u2028": `"a\u2028"`, "a\u2029": `"a\u2029"`} {
		line := string(appendResultLine(nil, &pb.Record{Record: "{}", Error: text}))
		if !strings.HasSuffix(line, `"error":`+expected+"}\n") {
			t.Errorf("got %s; expected the error %s", line, expected)
		}
	}
}
