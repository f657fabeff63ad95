package command

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const shellHint = `; give the program and its arguments as separate words, or use a shell: sh -c 'wc -c < "$1"' _ {{path}}`

// An interpreter is a program that executes some of its arguments as code. Each pattern matches
// a whole argument, and a nil pattern matches nothing.
type interpreter struct {
	programNames *regexp.Regexp
	codeOption   *regexp.Regexp // an option whose value is code; group 1 is that value, if attached
	valueOption  *regexp.Regexp // any other option that consumes the next argument
	fileOption   *regexp.Regexp // an option that specifies a script file, so that no operand is code
	layout       operandLayout
	safeForm     string // the safe alternative to suggest; %s is the placeholder
}

// An operandLayout specifies which operands are code.
type operandLayout int

const (
	optionsFirst         operandLayout = iota // none, and the first ends the interpreter's options: python
	optionsMixed                              // none, and options may follow them: psql
	firstAfterCodeOption                      // the first, if the code option came before it: sh
	allAfterCodeOption                        // everything after the code option: cmd
	firstOperand                              // the first, unless an option gave the program: awk
	laterOperands                             // all but the first: ssh
)

func compileWordPattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)^(?:` + pattern + `)$`)
}

func matchesOptional(pattern *regexp.Regexp, text string) bool {
	return pattern != nil && pattern.MatchString(text)
}

const (
	shellSafeForm = `sh -c 'wc -c < "$1"' _ %s`
	stdinSafeForm = `a script that reads the record as JSON from stdin, in place of %s`
)

// buildInterpreters compiles its patterns on demand, so that they add nothing to the startup time of programs.
func buildInterpreters() []interpreter {
	return []interpreter{
		{programNames: compileWordPattern(`(a|ba|da|k|mk|pdk|z|c|tc|ya|rba)?sh`), codeOption: compileWordPattern(`-[a-zA-Z]*c[a-zA-Z]*`), valueOption: compileWordPattern(`[-+][a-zA-Z]*[oO]|--rcfile|--init-file`), layout: firstAfterCodeOption, safeForm: shellSafeForm},
		{programNames: compileWordPattern(`fish|nu`), codeOption: compileWordPattern(`(?:-[il]*[cC]|--commands?=?)(.*)`), safeForm: `fish -c 'wc -c < $argv[1]' %s`},
		{programNames: compileWordPattern(`su|runuser|flock|script`), codeOption: compileWordPattern(`(?:-[a-z]*?c|--command=?)(.*)`), layout: optionsMixed, safeForm: shellSafeForm},
		{programNames: compileWordPattern(`env`), codeOption: compileWordPattern(`(?:-[iv]*S|--split-string=?)(.*)`), valueOption: compileWordPattern(`-[uC]`), safeForm: shellSafeForm},
		{programNames: compileWordPattern(`python|pypy|py`), codeOption: compileWordPattern(`-[bBdEiIOPqsSuvx]*c(.*)`), valueOption: compileWordPattern(`-[WX]`), fileOption: compileWordPattern(`-[a-zA-Z]*m.*`), safeForm: `python3 -c 'import sys; print(sys.argv[1])' %s`},
		{programNames: compileWordPattern(`perl`), codeOption: compileWordPattern(`-[0-9aclnpstTuUwWX]*[eE](.*)`), valueOption: compileWordPattern(`-I`), safeForm: `perl -e 'print $ARGV[0]' %s`},
		{programNames: compileWordPattern(`ruby`), codeOption: compileWordPattern(`-[0-9acdlnpsvwW]*e(.*)`), valueOption: compileWordPattern(`-[ICrE]`), safeForm: `ruby -e 'puts ARGV[0]' %s`},
		{programNames: compileWordPattern(`node|nodejs|bun`), codeOption: compileWordPattern(`(?:-pe|-[ep]|--(?:eval|print)=?)(.*)`), valueOption: compileWordPattern(`-r|--require|--import|--input-type`), safeForm: `node -e 'console.log(process.argv[1])' %s`},
		{programNames: compileWordPattern(`deno`), codeOption: compileWordPattern(`eval`), layout: firstAfterCodeOption, safeForm: `deno eval 'console.log(Deno.args[0])' %s`},
		{programNames: compileWordPattern(`php`), codeOption: compileWordPattern(`-[rBRE](.*)`), valueOption: compileWordPattern(`-[dc]`), fileOption: compileWordPattern(`-f`), safeForm: `php -r 'echo $argv[1];' %s`},
		{programNames: compileWordPattern(`lua|luajit|r|rscript|julia|osascript|groovy|elixir`), codeOption: compileWordPattern(`(?:-[eE]|--eval=?)(.*)`), valueOption: compileWordPattern(`-l`), safeForm: stdinSafeForm},
		{programNames: compileWordPattern(`pwsh|powershell`), codeOption: compileWordPattern(`(?i)[-/](?:c|com[mand]*|e|ec|enc[a-z]*)`), fileOption: compileWordPattern(`(?i)-f(ile)?`), layout: allAfterCodeOption, safeForm: `pwsh -File script.ps1 %s`},
		{programNames: compileWordPattern(`cmd`), codeOption: compileWordPattern(`(?i)/[ck](.*)`), layout: allAfterCodeOption, safeForm: stdinSafeForm},
		{programNames: compileWordPattern(`[gmn]?awk`), codeOption: compileWordPattern(`(?:-e|--source=?)(.*)`), valueOption: compileWordPattern(`-[vF]`), fileOption: compileWordPattern(`-f.*|--file.*`), layout: firstOperand, safeForm: `awk -v value=%s '{ print value }'`},
		{programNames: compileWordPattern(`g?sed`), codeOption: compileWordPattern(`(?:-[nrEsuz]*e|--expression=?)(.*)`), fileOption: compileWordPattern(`-[nrEsuz]*f.*|--file.*`), layout: firstOperand, safeForm: stdinSafeForm},
		{programNames: compileWordPattern(`psql`), codeOption: compileWordPattern(`(?:-[AqtX]*c|--command=?)(.*)`), layout: optionsMixed, safeForm: `psql -v value=%s -f query.sql, with :'value' in the query`},
		{programNames: compileWordPattern(`mysql|mariadb`), codeOption: compileWordPattern(`(?:-[BNs]*e|--execute=?)(.*)`), layout: optionsMixed, safeForm: stdinSafeForm},
		{programNames: compileWordPattern(`sqlite`), codeOption: compileWordPattern(`--?cmd`), valueOption: compileWordPattern(`--?(init|separator|nullvalue|newline)`), layout: laterOperands, safeForm: stdinSafeForm},
		{programNames: compileWordPattern(`ssh`), valueOption: compileWordPattern(`-[a-zA-Z]*[BbcDEeFIiJLlmOopQRSWw]`), layout: laterOperands, safeForm: stdinSafeForm},
	}
}

// wrapperPrograms execute the command that follows their own arguments.
var wrapperPrograms = strings.Fields(`busybox chroot chrt doas docker env flock ionice kubectl nice nohup podman setsid sshpass stdbuf sudo taskset time timeout xargs`)

// checkCodeInjection returns an error if a record's text would be executed as code. It covers common
// interpreters, not every program. programPath is the resolved path of arguments[0]: on Windows,
// "npm" is npm.cmd, whose arguments cmd.exe interprets.
func checkCodeInjection(arguments []argument, programPath string) error {
	index := slices.IndexFunc(arguments, argument.hasPlaceholders)
	// Windows ignores dots and spaces at the end of a file name.
	switch program := strings.TrimRight(strings.ToLower(programPath), ". "); {
	case index < 0:
		return nil
	case index == 0:
		return fmt.Errorf("%s is in the program's name, so a record would choose what runs%s", arguments[0].formatFirstPlaceholder(), shellHint)
	case strings.HasSuffix(program, ".bat") || strings.HasSuffix(program, ".cmd"):
		return newInjectionError(argument{prefix: programPath}, arguments[index], stdinSafeForm)
	}
	interpreters := buildInterpreters()
	isWrapped := slices.Contains(wrapperPrograms, normalizeProgramName(arguments[0]))
	for i, a := range arguments {
		for _, in := range interpreters {
			// A later argument such as "awk" is probably data, unless the program is a wrapper.
			if a.hasPlaceholders() || !in.programNames.MatchString(normalizeProgramName(a)) || in.layout >= firstOperand && i > 0 && !isWrapped {
				continue
			}
			code := in.findCodeArguments(arguments[i+1:])
			if index := slices.IndexFunc(code, argument.hasPlaceholders); index >= 0 {
				return newInjectionError(a, code[index], in.safeForm)
			}
		}
	}
	return nil
}

func newInjectionError(program, code argument, safeForm string) error {
	return fmt.Errorf("%s is inside the script of %s, where a record's text would run as code. The safe form is: %s (%s)",
		code.formatFirstPlaceholder(), filepath.Base(program.prefix), fmt.Sprintf(safeForm, code.formatFirstPlaceholder()), escapeHint)
}

// normalizeProgramName converts /usr/bin/Python3.12.exe to python.
func normalizeProgramName(a argument) string {
	return strings.TrimRight(strings.TrimSuffix(strings.ToLower(filepath.Base(a.prefix)), ".exe"), "0123456789.-")
}

// findCodeArguments returns the arguments that the interpreter executes as code.
func (in interpreter) findCodeArguments(arguments []argument) (code []argument) {
	hasCodeOption, operandCount := false, 0
	for i := 0; i < len(arguments); i++ {
		a := arguments[i]
		switch {
		case matchesOptional(in.codeOption, a.prefix):
			hasCodeOption = true
			if in.layout == allAfterCodeOption {
				return arguments[i:]
			}
			switch value := in.codeOption.FindStringSubmatch(a.prefix)[1:]; {
			case a.hasPlaceholders() || len(value) > 0 && value[0] != "":
				code = append(code, a)
			case matchesOptional(in.valueOption, a.prefix): // as in bash -co pipefail
				i++
			case in.layout != firstAfterCodeOption && i+1 < len(arguments):
				i++
				code = append(code, arguments[i])
			}
		case matchesOptional(in.fileOption, a.prefix):
			return code
		case matchesOptional(in.valueOption, a.prefix) && !a.hasPlaceholders():
			i++
		case strings.HasPrefix(a.prefix, "-") || strings.HasPrefix(a.prefix, "+"):
		default:
			operandCount++
			switch {
			case in.layout == firstAfterCodeOption && hasCodeOption:
				return append(code, a)
			case in.layout == firstAfterCodeOption, in.layout == optionsFirst:
				return code
			case in.layout == firstOperand && operandCount == 1 && !hasCodeOption:
				code = append(code, a)
			case in.layout == laterOperands && operandCount > 1:
				return append(code, arguments[i:]...)
			}
		}
	}
	return code
}
