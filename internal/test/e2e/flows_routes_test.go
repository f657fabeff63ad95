package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// Each step has a distinct effect on the output, so the output shows which definition was used.
const overrideDefinitions = `
schemas:
  flow-source: {fields: [{name: n, type: integer}, {name: unit}]}
  route-source: {fields: [{name: n, type: number, decimalChar: ",", groupChar: "."}, {name: unit}]}
  flow-result: {fields: [{name: n, type: number}]}
  route-result: {fields: [{name: n, type: number}, {name: unit}]}
mappings:
  flow-mapping: {n: n * 2}
  route-mapping: {n: n * 3}
targets:
  flow-target: {path: "flow/{{file.stem}}.csv"}
  route-target: {path: "route/{{file.stem}}.csv"}
flows:
  single: {source_schema: flow-source, mapping: flow-mapping, target_schema: flow-result, target: flow-target}
  listed: {source_schema: flow-source, outputs: [{mapping: flow-mapping, target_schema: flow-result, target: flow-target}]}
  defaulted: {source_schema: flow-source, mapping: flow-mapping, target_schema: flow-result, target: flow-target, outputs: [{where: n > 0}]}
routes:
`

func TestRouteOverridesEveryCombinationOfSteps(t *testing.T) {
	overrides := []string{"source_schema: route-source", "mapping: route-mapping", "target_schema: route-result", "target: route-target"}
	definitions, inputs, expectedOutputs := overrideDefinitions, map[string]string{}, map[string]string{}
	for _, flowName := range []string{"single", "listed", "defaulted"} {
		for mask := range 1 << len(overrides) {
			name := fmt.Sprint(flowName, mask)
			choose := func(step int, flowValue, routeValue string) string {
				return []string{flowValue, routeValue}[mask>>step&1]
			}
			definitions += fmt.Sprintf("  - {name: %s, pattern: %[1]s.csv, flow: %s", name, flowName)
			for step, override := range overrides {
				definitions += choose(step, "", ", "+override)
			}
			definitions += "}\n"
			inputs[name+".csv"] = "n,unit\n" + choose(0, "1000", "1.000") + ",kg\n"
			expectedOutputs["out/"+choose(3, "flow/", "route/")+name+".csv"] = choose(2, "n\n", "n,unit\n") + choose(1, "2000", "3000") + choose(2, "\n", ",kg\n")
		}
	}
	runInBothFlowModes(t, definitions, func(t *testing.T, m flowMode) {
		for name, content := range inputs {
			m.addToInbox(name, content)
		}
		m.drainInbox(0)
		for path, expected := range expectedOutputs {
			if actual := m.readFile(path); actual != expected {
				t.Errorf("%s: got %q, expected %q", path, actual, expected)
			}
		}
		if outputs := slices.Concat(m.listDirectory("out/flow"), m.listDirectory("out/route")); len(outputs) != len(expectedOutputs) {
			t.Errorf("got %d outputs, expected %d: %v", len(outputs), len(expectedOutputs), outputs)
		}
	})
}

func TestRouteMatchReportsIgnoredNames(t *testing.T) {
	runInBothFlowModes(t, allTargetsDefinitions, func(t *testing.T, m flowMode) {
		for _, name := range []string{"a.csv.tmp", "inbox/a.csv.PART", "~$a.xlsx", ".a.csv", "a.csv~", "Thumbs.db"} {
			stdout, err := m.Run(m.ctx, m.appendLocalFlag("--defs=flows.yaml", "route", "match", name)...)
			if m.getExitStatus(err) == 0 || !strings.Contains(err.Error(), "the watcher ignores") {
				t.Errorf("%s: got %q, %v", name, stdout, err)
			}
		}
		if stdout := m.runSluice(m.appendLocalFlag("--defs=flows.yaml", "route", "match", "./.inbox/a.tmp.csv")...); !strings.HasPrefix(stdout, "route all:") {
			t.Errorf("got %q", stdout)
		}
	})
}
