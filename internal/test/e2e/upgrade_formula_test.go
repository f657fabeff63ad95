//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStoredFormulaThatIsNowInvalidFailsOnlyItsRoute(t *testing.T) {
	const definitions = `
schemas: {amounts: {fields: [{name: total, type: integer}]}}
mappings: {hundreds: {total: total // 100}}
targets: {file: {path: "{{file.stem}}.csv"}}
routes:
  - {name: divided, pattern: "divided%", source_schema: amounts, mapping: hundreds, target_schema: amounts, target: file}
  - {name: copied, pattern: "copied%", source_schema: amounts, target_schema: amounts, target: file}
`
	t.Parallel()
	m := flowMode{newTestEnvWithBinary(t, requireReleasedBinary(t), 1)}
	m.applyDefinitions(definitions)
	m.requireNoError(m.restartWith(m.cluster.Coordinators[0], sluicePath))
	m.Binary = sluicePath
	m.spawnSluice("agent", "--flows")
	m.requireNoError(os.Mkdir(filepath.Join(m.Dir, "inbox"), 0o777))

	m.addToInbox("divided.csv", "total\n250\n")
	m.addToInbox("copied.csv", "total\n250\n")
	m.drainInbox(1)
	if output, cause := m.readFile("out/copied.csv"), m.readFile("inbox/error/divided.csv.error.txt"); output != "total\n250\n" || !strings.Contains(cause, "floor(a / b)") {
		t.Fatalf("got output %q and error %q", output, cause)
	}

	m.applyDefinitions(strings.Replace(m.runSluice("export"), "total // 100", "floor(total / 100)", 1))
	m.runSluice("file", "retry", "divided.csv")
	m.drainInbox(0)
	if output := m.readFile("out/divided.csv"); output != "total\n2\n" {
		t.Errorf("got %q after the correction", output)
	}
}
