package command

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/agent"
)

// parseCommand returns a handler for arguments that are separated by two spaces. It does not look up the program.
func parseCommand(command string) (*Handler, error) {
	arguments, err := parseArguments(strings.Split(command, "  "))
	if err != nil {
		return nil, err
	}
	return &Handler{arguments: arguments}, checkCodeInjection(arguments, arguments[0].prefix)
}

func TestExpand(t *testing.T) {
	record := []byte(`{"path":"in/a b.tar.gz","Customer ID":9007199254740993,"price":1.50,"address":{"city":"Oslo"},"none":null,
		"dash":"-rf","minus":"-5","under":"in/-x","nul":"a\u0000","trick":"{{price}} $(id)","dot":".bashrc","arg":{"preset":"data"}}`)
	for command, expected := range map[string]string{
		"{{path}}  {{ PATH | base }}  {{path|dir}}/{{path|stem|stem}}": "in/a b.tar.gz  a b.tar.gz  in/a b",
		"{{dot|stem}}  [{{none|dir}}]":                                 ".bashrc  []",
		"{{Customer ID}}  {{customerid}}  {{price}}":                   "9007199254740993  9007199254740993  1.50",
		"{{address.city}}  {{address}}  {{arg.preset}}":                `Oslo  {"city":"Oslo"}  loud`,
		"{{trick}}": "{{price}} $(id)",
		`{{{{.Id}}  {"n":{{price}}}  {{{price}}}  C:\{{price}}`: `{{.Id}}  {"n":1.50}  {1.50}  C:\1.50`,
		"{{minus}}  {{dash|raw}}  ./{{dash}}  --x={{dash}}":     "-5  -rf  ./-rf  --x=-rf",
		"--  {{dash}}":     "--  -rf",
		"{{dash}}  --":     "error: parsed as an option",
		"{{under|base}}":   "error: parsed as an option",
		"{{none}}{{dash}}": "error: parsed as an option",
		"{{none}}-x":       "error: parsed as an option",
		"{{nul}}":          "error: NUL",
		"{{pth}}":          `error: no field "pth"`,
		"{{arg.gain}}":     "error: --arg gain=VALUE",
		"{{path":           "error: {{ has no }}",
		"{{}}":             "error: has no field name",
		"{{path|upper}}":   `error: "upper" is not a filter`,
	} {
		var words []string
		h, err := parseCommand("tool  " + command)
		if err == nil {
			words, err = h.Expand(record, map[string]string{"preset": "loud"})
		}
		if cause, expectsError := strings.CutPrefix(expected, "error: "); expectsError {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: got %q, %v; expected %s", command, words, err, expected)
			}
		} else if actual := strings.Join(words, "  "); err != nil || filepath.ToSlash(actual) != filepath.ToSlash("tool  "+expected) {
			t.Errorf("%s: got %s, %v; expected %s", command, actual, err, expected)
		}
	}
}

func TestExpandReturnsMissingFieldError(t *testing.T) {
	for _, name := range []string{"pth", "arg.gain"} {
		h, _ := parseCommand("tool  {{" + name + "}}")
		_, err := h.Expand([]byte(`{}`), nil)
		if missing, _ := errors.AsType[agent.MissingFieldError](err); missing.Field != name {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCheckColumns(t *testing.T) {
	columns, args := []string{"id", "Path", "address", "ab", "AB"}, map[string]string{"preset": ""}
	for command, expected := range map[string]string{
		"{{path}}{{address.city}}{{arg.preset}}": "",
		"{{pth}}":                                `no column "pth" for {{pth}} (the input has id, Path,`,
		"{{Ab}}":                                 "could mean",
		"{{arg.gain}}":                           "--arg gain=",
	} {
		h, _ := parseCommand("tool  " + command)
		if err := h.CheckColumns(columns, args); (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", command, err, expected)
		}
	}
	if h, _ := parseCommand("tool  {{pth}}"); h.CheckColumns(nil, nil) != nil {
		t.Error("a field was rejected although the columns are unknown")
	}
}

func TestPlaceholdersInScriptsAreRejected(t *testing.T) {
	for _, command := range []string{
		"{{x}}", "./run-{{x}}", "sh  -c  cat {{x}}", "sh  -c  {{x|raw}}", "/bin/bash  -euxc  cat {{x}}", "bash  -o  pipefail  -c  --  {{x}}",
		"bash  -c  -e  {{x}}", "bash  -ceo  pipefail  {{x}}", "timeout  5  env  A=1  zsh  -lc  {{x}}", "docker  run  image  sh  -c  {{x}}",
		"python3.12  -W  ignore  -uc  f({{x}})", "python  -cf({{x}})", "uv  run  python  -c  {{x}}", "perl  -e  1;  -lne  {{x}}",
		"ruby  -r  json  -e  {{x}}", "node  --eval={{x}}", "node  -p  {{x}}", "php  -r  {{x}}", "Rscript  -e  {{x}}", "deno  eval  {{x}}",
		"pwsh  -NoProfile  -Command  echo  {{x}}", "CMD.EXE  /c  echo  {{x}}", "run.bat  {{x}}", "awk  -F  ,  /{{x}}/  file",
		"sudo  sed  -i  s/a/{{x}}/  file", "ssh  -p  22  host  ls  -l  {{x}}", "su  me  -c  {{x}}", "psql  db  -c  select {{x}}",
		"sqlite3  db  select {{x}}", "env  -S  {{x}}",
	} {
		if _, err := parseCommand(command); err == nil || !strings.Contains(err.Error(), "{{x}} is in") {
			t.Errorf("%s: got %v", command, err)
		}
	}
	for _, command := range []string{
		`sh  -c  wc -c < "$1"  _  {{x}}`, "sh  -c  echo {{{{x}}", "bash  script.sh  -c  {{x}}", "python3  script.py  -c  {{x}}",
		"python3  -m  tool  -c  {{x}}", "python3  -c  f()  {{x}}", "python3  -cf()  {{x}}", "perl  -e  1  {{x}}", "node  -e  1  {{x}}",
		"wc  -c  {{x}}", "grep  sed  {{x}}", "awk  -v  a={{x}}  {print}  {{x}}", "awk  -f  p.awk  {{x}}", "sed  -e  p  {{x}}",
		"ssh  -i  {{x}}  {{x}}  uptime", "psql  -v  a={{x}}  -f  q.sql", "pwsh  -File  a.ps1  -c  {{x}}", "env  A={{x}}  tool  -S  {{x}}",
	} {
		if _, err := parseCommand(command); err != nil {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestBatchFileIsRecognisedByResolvedPath(t *testing.T) {
	arguments, err := parseArguments([]string{"npm", "view", "{{x}}"})
	if err != nil {
		t.Fatal(err)
	}
	for path, expectsRejection := range map[string]bool{`C:\node\npm.CMD`: true, `C:\node\npm.bat .`: true, `C:\node\npm.exe`: false} {
		if err := checkCodeInjection(arguments, path); (err != nil) != expectsRejection {
			t.Errorf("%s: got %v, expected a rejection: %t", path, err, expectsRejection)
		}
	}
}
