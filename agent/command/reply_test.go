package command

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/agent"
)

// describeOutcome lists the fields that are set in o.
func describeOutcome(o agent.Outcome) string {
	var parts []string
	addField := func(isSet bool, format string, values ...any) {
		if isSet {
			parts = append(parts, fmt.Sprintf(format, values...))
		}
	}
	addField(o.Result != nil, "result=%s", o.Result)
	addField(o.Release, "release")
	addField(o.Delete, "delete")
	addField(o.Delay != 0, "delay=%v", o.Delay)
	addField(o.Hold != 0, "hold=%v", o.Hold)
	addField(o.Save != nil, "save=%s", o.Save)
	addField(o.Emit != nil, "emit=%s", o.Emit)
	addField(o.HoldJob, "hold_job")
	addField(o.Permanent, "permanent")
	addField(agent.IsFatal(o.Err), "fatal")
	if o.ExitStatus != nil {
		addField(true, "exit=%d", *o.ExitStatus)
	}
	addField(o.Err != nil, "error=%v", o.Err)
	addField(parts == nil, "done")
	return strings.Join(parts, " ")
}

// matchesPattern reports whether actual equals pattern, in which a trailing * matches any suffix.
func matchesPattern(actual, pattern string) bool {
	prefix, hasWildcard := strings.CutSuffix(pattern, "*")
	return actual == pattern || hasWildcard && strings.HasPrefix(actual, prefix)
}

func TestParseReply(t *testing.T) {
	for members, expected := range map[string]string{
		``:                                    "done",
		`, "result": {"n": 9007199254740993}`: `result={"n": 9007199254740993}`,
		",\"result\":[\n1\n]":                 `result=[1]`,
		`,"result":false,"error":null,"delete":false`: "result=false",
		`,"error":"why"`: "error=why",
		`,"error":""`:    "error=the reply has an empty error",
		`,"error":"why","delay":1.5,"retry":true`: "delay=1.5s error=why",
		`,"error":"why","retry":false`:            "permanent error=why",
		`,"delay":"1h30m","save":{"a":1}`:         `release delay=1h30m0s save={"a":1}`,
		`,"del\u0061y":1e2`:                       "release delay=1m40s",
		`,"emit":[{"queue":"a","record":{"n":1,"n":2}},{"record":{},"queue":"b"}]`: `emit=[{a {"n":1,"n":2}} {b {}}]`,
		`,"delay":0`:   "release",
		`,"save":{}`:   "release save={}",
		`,"hold":"30"`: "release hold=30s",
		`,"delete":true,"emit":[{"queue":"q","record":{}}]`: "delete emit=[{q {}}]",
		`,"hold":1,"hold_job":true`:                         "release hold=1s hold_job",
		`,"hold_job":false`:                                 "done",
		`,"emit":[]`:                                        "done",

		`,"reslut":1`:                             `error=the reply has the unknown key "reslut"*`,
		`,"result":1,"result":2`:                  `error=the reply has "result" twice`,
		`,"result":1,"save":{}`:                   "error=the reply has both*",
		`,"result":1,"error":"x"`:                 "error=the reply has both*",
		`,"error":"x","emit":[]`:                  "error=the reply has both*",
		`,"delete":true,"delay":1`:                "error=the reply has both*",
		`,"retry":false`:                          `error=the reply may have "retry" only*`,
		`,"hold_job":true`:                        `error=the reply may have "hold_job" only*`,
		`,"error":true`:                           `error=the reply has "error":true*`,
		`,"delete":1`:                             `error=the reply has "delete":1*`,
		`,"save":[]`:                              `error=the reply has "save":[]*`,
		`,"delay":-1`:                             `error=the reply has "delay":-1*`,
		`,"delay":1e30`:                           `error=the reply has "delay":1e30*`,
		`,"hold":"NaN"`:                           `error=the reply has "hold":"NaN"*`,
		`,"emit":{"queue":"q","record":{}}`:       `error=the reply has {"queue"*`,
		`,"emit":[{"queue":"q","record":1}]`:      `error=the reply has {"queue"*`,
		",\"result\":\"\xff\"":                    "permanent error=the reply is not valid UTF-8",
		`,"result":` + strings.Repeat("1", 2<<20): "permanent error=the result is 2097152 bytes*",
	} {
		outcome, matchesRequest := parseReply([]byte(`{"id":"12\/7"`+members+"}\r"), "12/7", true)
		if actual := describeOutcome(outcome); !matchesRequest || !matchesPattern(actual, expected) {
			t.Errorf("%.80s: got %.200s, %v; expected %s", members, actual, matchesRequest, expected)
		}
	}
}

func TestUnmatchedRepliesAreRejected(t *testing.T) {
	for _, line := range []string{``, `starting`, `[]`, `{"id":"12/7"`, `{"id":"12/7"} x`, `{"id":"12/7"}{}`, `{"id":"12/7",}`, `{"id":"12/7" 1}`, `{"id":"12/7","a"}`, `{"id":"12/7"]`, `{}`, `{"id":"12/8"}`, `{"id":12}`, `{"a":` + strings.Repeat("[", 3<<20)} {
		if outcome, matchesRequest := parseReply([]byte(line), "12/7", true); matchesRequest || outcome.Err == nil {
			t.Errorf("%.40s: got %s", line, describeOutcome(outcome))
		}
	}
}

func BenchmarkParseReply(b *testing.B) {
	for name, result := range map[string]string{
		"scalar": `1`,
		"object": `{"name":"0123456789abcdef","amount":123.45}`,
		"4 KiB":  `"` + strings.Repeat("x", 4<<10) + `"`,
	} {
		text := []byte(`{"id":"12/123456","result":` + result + `}`)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				parseReply(text, "12/123456", true)
			}
		})
	}
}
