package flow

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const baseDefinitions = `schemas:
  in: {fields: [{name: id}, {name: units, type: integer}]}
  out: &out {fields: [{name: id}, {name: double, type: integer}]}
  twin: *out
mappings:
  m: {double: units * 2}
  zero: {double: 0}
targets:
  file: {path: "{{route}}/{{file.stem}}.csv"}
  table: {db_env: DB, table: t, key: [id]}
flows:
  plain: &plain {source_schema: in, mapping: m, target_schema: out, target: file}
routes:
  - {name: a, pattern: "a_%", flow: plain}
  - {name: b, pattern: "b%", flow: plain, max_rejects: 3}
`

func mustApply(t *testing.T, ds *Definitions, text string) *Definitions {
	t.Helper()
	next, err := ds.Apply("f.yaml", []byte(text), false)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestParseErrorsIncludeFileLineAndCause(t *testing.T) {
	for _, c := range [][3]string{
		{"units * 2", "unit * 2", `f.yaml:6: mapping m: double: no field "unit"`},
		{"units * 2", "upper(units) > 1", `f.yaml:6: mapping m: double:`},
		{"{double: units * 2}", "{doubel: 1}", `f.yaml:6: mapping m: the target schema out has no field "doubel"`},
		{"{double: units * 2}", "{}", `f.yaml:6: mapping m: no source for field "double" of schema out`},
		{"{double: 0}", "{double: nope(1)}", `f.yaml:7: mapping zero: double:`},
		{"{double: 0}", "{double: round(units, 2)}", `f.yaml:7: mapping zero: "2)" has no formula`},
		{"type: integer}]}\n  out", "type: whole}]}\n  out", `f.yaml:2: schema in:`},
		{"target: file}", "target: nowhere}", `f.yaml:12: flow plain: no target "nowhere" (defined: file, table)`},
		{", target: file}", "}", `f.yaml:14: route a: missing target`},
		{"{{route}}/", "../", `f.yaml:9: target file: the path "../a.csv" must name a file under --out`},
		{"{{route}}/", "/", `must name a file under --out`},
		{"{{route}}", "{{rout}}", `unknown placeholder {{rout}}`},
		{".csv", ".dat", `f.yaml:9: target file: with schema out, the output has no format`},
		{"db_env: DB", "db_env: 'postgres://u:secret@h/d'", `f.yaml:10: target table: invalid db_env: expected the name of an environment variable`},
		{`"b%"`, `"b*.csv"`, `f.yaml:15: route b: the pattern "b*.csv" is SQL LIKE, where % is any text and _ any character; write "b%.csv"`},
		{`"b%"`, `"Ab%.csv"`, `f.yaml:15: route b: "Ab%.csv" can never match, because route a comes first`},
		{`"b%"`, `"A_%"`, `route a has the same pattern`},
		{"name: b", "name: a", `f.yaml:15: route a: an earlier route has the same name`},
		{"max_rejects: 3", "max_reject: 3", `f.yaml:15: route b: unknown key "max_reject"`},
		{"max_rejects: 3", "max_rejects: -1", `invalid max_rejects "-1"`},
		{"flows:", "flow:", `unknown section "flow"`},
		{"  zero:", "  m:", `f.yaml:7: mappings: mapping key "m" already defined at line 6`},
		{"{double: 0}", "{<<: 3}", `f.yaml:7: mapping zero: map merge requires`},
		{"{double: 0}", "{double: 0, null: 1}\n  unused: {null: nope(1)}", `f.yaml:8: mapping unused: null:`},
		{`"b%"`, `%.csv`, `f.yaml:15: this is not valid YAML`},
		{`"b%"`, `"b\_%"`, `f.yaml:15: route b: the pattern has a no-break space`},
		{`"{{route}}/{{file.stem}}.csv"`, "{{file.name}}", `f.yaml:9: YAML parses { and [ as`},
		{"routes:", "  unpaid:\n    where: !paid\nroutes:", `f.yaml:14: YAML parses a leading ! as a tag`},
		{"routes:", "  unpaid:\n    where: ! paid\nroutes:", `f.yaml:14: YAML parses a leading ! as a tag`},
		{"routes:", "  unpaid:\n    where: !(paid) && due\nroutes:", `f.yaml:14: `},
		{"routes:", "---\nroutes:", `a second YAML document`},
	} {
		_, err := Parse("f.yaml", []byte(strings.Replace(baseDefinitions, c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "secret") {
			t.Errorf("with %s:\n got %v\nexpected %s", c[1], err, c[2])
		}
	}
}

func TestAliasExpansionIsBounded(t *testing.T) {
	text := "mappings:\n  m: &a {f: " + strings.Repeat("x", 10_000) + "}\n"
	for i := range 1000 {
		text += fmt.Sprintf("  m%d: *a\n", i)
	}
	if _, err := Parse("f.yaml", []byte(text)); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestExportRoundTrips(t *testing.T) {
	ds := mustApply(t, new(Definitions), strings.Replace(baseDefinitions, "routes:", "  other: {<<: *plain, where: 'id != \"a: b\"'}\nroutes:", 1))
	reparsed := mustApply(t, new(Definitions), ds.FormatYAML())
	if changes := reparsed.Diff(ds); len(changes) > 0 || reparsed.FormatYAML() != ds.FormatYAML() {
		t.Errorf("changes %v after\n%s", changes, ds.FormatYAML())
	}
	for _, d := range ds.List() {
		if changes := mustApply(t, ds, d.Yaml).Diff(ds); len(changes) > 0 {
			t.Errorf("applying %s gave %v", d.Yaml, changes)
		}
	}
}

func TestExportPreservesScalarStylesAndLongLines(t *testing.T) {
	text := `schemas:
  "007":
    missingValues: ["", "null", null, ~, 0]
    fields:
      - {name: "1", constraints: {enum: [007, "008", 0x10, 1e3, yes, True, 2024-01-01, 1.10, 123456789012345678901234567890]}}
mappings:
  m:
    "null": 1.10
    b: '"007"'
    c: '!paid'
    d: ` + strings.Repeat("units + ", 30) + "1\n"
	if actual := mustApply(t, new(Definitions), text).FormatYAML(); actual != text {
		t.Errorf("got\n%s", actual)
	}
}

func joinRouteNames(ds *Definitions) (names string) {
	for _, r := range ds.ListRoutes() {
		names += r.Name
	}
	return names
}

func TestApplyKeepsOrderAndDeletesOnlyWithPrune(t *testing.T) {
	ds := mustApply(t, new(Definitions), baseDefinitions)
	for applied, expected := range map[string]string{"c": "abc", "cb": "acb", "ba": "ba", "cadb": "cadb", "a": "ab"} {
		text := "routes:\n"
		for _, name := range applied {
			text += fmt.Sprintf("  - {name: %c, pattern: %c%%, flow: plain}\n", name, name)
		}
		if actual := joinRouteNames(mustApply(t, ds, text)); actual != expected {
			t.Errorf("applying %s gave %s, expected %s", applied, actual, expected)
		}
	}
	pruned, err := ds.Apply("f.yaml", []byte(strings.Split(baseDefinitions, "  - {name: b")[0]), true)
	if err != nil {
		t.Fatal(err)
	}
	if changes := pruned.Diff(ds); len(changes) != 1 || changes[0].Name != "b" || changes[0].Action != "deleted" {
		t.Errorf("got %v", changes)
	}
	if _, err := ds.Apply("f.yaml", []byte("# nothing\n"), true); err == nil || !strings.Contains(err.Error(), "no definitions") {
		t.Errorf("pruning by an empty file gave %v", err)
	}
	if _, err := ds.Apply("f.yaml", []byte("schemas: {in: {fields: [{name: id}]}}"), false); err == nil {
		t.Error("a schema lost a field that a stored mapping reads")
	}
}

func TestAddUpdateAndDeleteRoutes(t *testing.T) {
	ds := mustApply(t, new(Definitions), baseDefinitions)
	narrowRoute := &pb.Route{Name: "n", Pattern: "big%", Flow: "plain"}
	if _, err := ds.AddRoute(narrowRoute, ""); err == nil || !strings.Contains(err.Error(), "--before b") {
		t.Errorf("a shadowed route gave %v", err)
	}
	added, err := ds.AddRoute(narrowRoute, "b")
	if err != nil {
		t.Fatal(err)
	}
	moved, err := added.UpdateRoute(narrowRoute, "a")
	if err != nil {
		t.Fatal(err)
	}
	if actual := joinRouteNames(ds) + " " + joinRouteNames(added) + " " + joinRouteNames(moved); actual != "ab anb nab" {
		t.Errorf("got %s", actual)
	}
	if changes := moved.Diff(added); len(changes) != 1 || changes[0].Action != "moved" {
		t.Errorf("got %v", changes)
	}
	if _, err := added.AddRoute(narrowRoute, ""); !errors.Is(err, apierror.AlreadyExists) {
		t.Errorf("got %v", err)
	}
	if _, err := ds.Delete(kindSchema, "out"); !errors.Is(err, apierror.WrongState) || !strings.Contains(err.Error(), "flow plain") {
		t.Errorf("got %v", err)
	}
	if remaining, err := ds.Delete(kindSchema, "twin"); err != nil || strings.Contains(remaining.FormatYAML(), "twin") {
		t.Errorf("got %v", err)
	}
}

func TestRoutesOverrideSteps(t *testing.T) {
	ds := mustApply(t, mustApply(t, new(Definitions), baseDefinitions), `
flows:
  open: {source_schema: in, target_schema: out, outputs: [{target: file}, {mapping: m, target: table, where: units > 1}]}
routes:
  - {name: whole, pattern: w%, flow: plain, mapping: zero, target: table}
  - {name: gaps, pattern: g%, flow: open, mapping: zero}`)
	for file, expected := range map[string]string{
		"AB.csv": "m>a/AB.csv ", "w": "zero>table t ", "g.1.csv.gz": "zero>gaps/g.1.csv m>table t ", "none": "",
	} {
		match, err := ds.Match("some/directory/"+file, time.Time{})
		actual := ""
		for _, o := range match.GetOutputs() {
			actual += o.Mapping + ">" + o.Place + " "
		}
		if err != nil || actual != expected || strings.Contains(match.Reason, "only because _") != (file == "AB.csv") {
			t.Errorf("%s: got %q (%s), %v; expected %q", file, actual, match.GetReason(), err, expected)
		}
	}
}

func TestPlanRecompilesFromItsDefinitions(t *testing.T) {
	plan, err := mustApply(t, new(Definitions), baseDefinitions).Plan("b1.csv", time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	reparsed, err := mustApply(t, new(Definitions), plan.FormatDefinitions()).Plan("b1.csv", time.Time{})
	if err != nil || reparsed.MaxRejects != 3 || reparsed.Sinks[0].FormatLocation() != "b/b1.csv" || strings.Contains(plan.FormatDefinitions(), "zero") {
		t.Errorf("got %v from\n%s", err, plan.FormatDefinitions())
	}
}

func TestPlanDefinitionsIncludeOverriddenSteps(t *testing.T) {
	ds := mustApply(t, mustApply(t, new(Definitions), baseDefinitions), "routes: [{name: c, pattern: c%, flow: plain, mapping: zero, target_schema: twin, target: table}]")
	plan, err := ds.Plan("c.csv", time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Parse("", []byte(plan.FormatDefinitions())); err != nil {
		t.Errorf("got %v from\n%s", err, plan.FormatDefinitions())
	}
}

func TestPatternsAgreeWithRegexp(t *testing.T) {
	regexpByToken := map[string]string{"a": "a", "É": "É", "%": ".*", "_": ".", `\_`: "_", `\%`: "%"}
	pattern := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "É", "%", "_", `\_`, `\%`}), 1, 5)
	rapid.Check(t, func(t *rapid.T) {
		parts, name := pattern.Draw(t, "pattern"), rapid.StringMatching(`[Aé_%]{0,5}`).Draw(t, "name")
		expression := ""
		for _, part := range parts {
			expression += regexpByToken[part]
		}
		p, err := ParsePattern(strings.Join(parts, ""))
		if expected := regexp.MustCompile("(?i)^" + expression + "$").MatchString(name); err != nil || p.Match(name) != expected {
			t.Fatalf("got %v, %v", !expected, err)
		}
		widerPattern, _ := ParsePattern(strings.Join(pattern.Draw(t, "wider"), ""))
		if widerPattern.covers(p) && p.Match(name) && !widerPattern.Match(name) {
			t.Fatal("covers returned true, but a name matches only the covered pattern")
		}
	})
}

func TestUnusedMappingIsCheckedWithoutTypes(t *testing.T) {
	ds := mustApply(t, new(Definitions), "mappings: {stay: {nights: days(left_on - came_on)}}")
	if _, err := ds.Apply("f.yaml", []byte("mappings: {stay: {nights: dayz(a)}}"), false); err == nil || !strings.Contains(err.Error(), "no function") {
		t.Errorf("got %v", err)
	}
}
