package cli

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/cli/terminal"
)

func TestTerminalOutputEscapesControls(t *testing.T) {
	const (
		text     = "é\x1b]0;title\a\u009b2J\x9b\tover\rwrite\r\n"
		expected = `é\u001b]0;title\u0007\u009b2J` + "\uFFFD\t" + `over\u000dwrite` + "\n"
	)
	for writeBytes := 1; writeBytes <= len(text); writeBytes++ {
		var directOutput, displayOutput strings.Builder
		writer := io.MultiWriter(terminal.NewEscapingWriter(&directOutput), progress.NewDisplay(io.Discard).WrapWriter(&displayOutput))
		for data := bytes.NewBufferString(text); data.Len() > 0; {
			if _, err := writer.Write(data.Next(writeBytes)); err != nil {
				t.Fatal(err)
			}
		}
		if directOutput.String() != expected || displayOutput.String() != expected {
			t.Errorf("in writes of %d bytes: %q, and through a display %q; expected %q", writeBytes, directOutput.String(), displayOutput.String(), expected)
		}
	}
}

func TestEscapedJSONRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.String().Draw(t, "text")
		var (
			line   strings.Builder
			actual string
		)
		if err := writeJSON(terminal.NewEscapingWriter(&line), expected); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(line.String()), &actual); actual != expected || err != nil {
			t.Fatalf("%s decodes as %q, %v", line.String(), actual, err)
		}
	})
}
