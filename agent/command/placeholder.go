package command

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/data/fieldpath"
)

const (
	argPrefix  = "arg."
	escapeHint = "for a literal {{, write {{{{"
)

// An argument is one word of the command: a literal prefix, then placeholders, each with a literal suffix.
type argument struct {
	prefix       string
	placeholders []placeholder
}

type placeholder struct {
	name    string
	filters []func(string) string
	isRaw   bool // the value may start an argument with a dash
	suffix  string
}

func (a argument) hasPlaceholders() bool { return len(a.placeholders) > 0 }

// formatFirstPlaceholder returns the first placeholder for an error message.
func (a argument) formatFirstPlaceholder() string { return "{{" + a.placeholders[0].name + "}}" }

var filtersByName = map[string]func(string) string{"base": filepath.Base, "dir": filepath.Dir, "stem": getStem}

// getStem returns the last element of path without its last extension. A leading dot does not start an extension.
func getStem(path string) string {
	base := filepath.Base(path)
	if dot := strings.LastIndexByte(base, '.'); dot > 0 && base != ".." {
		return base[:dot]
	}
	return base
}

func parseArguments(words []string) ([]argument, error) {
	arguments := make([]argument, len(words))
	for i, word := range words {
		var err error
		if arguments[i], err = parseArgument(word); err != nil {
			return nil, fmt.Errorf("in the argument %.80q: %w; %s", word, err, escapeHint)
		}
	}
	return arguments, nil
}

func parseArgument(word string) (a argument, err error) {
	a.prefix, word = cutLiteral(word)
	for word != "" {
		content, remainder, isClosed := strings.Cut(word[len("{{"):], "}}")
		if !isClosed {
			return a, errors.New("{{ has no }} (if it had a filter, quote it: a shell parses | as a pipe)")
		}
		p, err := parsePlaceholder(content)
		if err != nil {
			return a, err
		}
		p.suffix, word = cutLiteral(remainder)
		a.placeholders = append(a.placeholders, p)
	}
	return a, nil
}

// cutLiteral returns the unescaped text before the next placeholder, and the remainder.
func cutLiteral(word string) (literal, remainder string) {
	for {
		index := strings.Index(word, "{{")
		switch {
		case index < 0:
			return literal + word, ""
		case strings.HasPrefix(word[index:], "{{{{"):
			literal, word = literal+word[:index+2], word[index+4:]
		case strings.HasPrefix(word[index:], "{{{"): // a brace, then a placeholder
			return literal + word[:index+1], word[index+1:]
		default:
			return literal + word[:index], word[index:]
		}
	}
}

func parsePlaceholder(content string) (placeholder, error) {
	parts := strings.Split(content, "|")
	p := placeholder{name: strings.TrimSpace(parts[0])}
	if p.name == "" {
		return p, errors.New("a placeholder has no field name")
	}
	for _, name := range parts[1:] {
		name = strings.TrimSpace(name)
		if filter, ok := filtersByName[name]; ok {
			p.filters = append(p.filters, filter)
		} else if name == "raw" {
			p.isRaw = true
		} else {
			return p, fmt.Errorf("%q is not a filter (expected base, dir, stem and raw)", name)
		}
	}
	return p, nil
}

// CheckColumns returns an error if a placeholder matches neither one of columns nor one of the job's args.
// If columns is nil, it checks only the placeholders for job arguments.
func (h *Handler) CheckColumns(columns []string, args map[string]string) error {
	for _, a := range h.arguments {
		for _, p := range a.placeholders {
			_, _, err := fieldpath.MatchPath(columns, p.name)
			switch {
			case err == nil:
			case strings.HasPrefix(p.name, argPrefix):
				if _, err := p.lookUpJobArgument(args); err != nil {
					return err
				}
			case !errors.Is(err, fieldpath.ErrMissing):
				return err
			case columns != nil:
				return fmt.Errorf("no column %q for {{%s}} (the input has %.400s); %s", p.name, p.name, strings.Join(columns, ", "), escapeHint)
			}
		}
	}
	return nil
}

// Fields returns the names that the placeholders look up in each record.
func (h *Handler) Fields() (names []string) {
	for _, a := range h.arguments {
		for _, p := range a.placeholders {
			if !strings.HasPrefix(p.name, argPrefix) {
				names = append(names, p.name)
			}
		}
	}
	return names
}

// Expand returns the command line for record, or an error if the record cannot be run.
func (h *Handler) Expand(record []byte, args map[string]string) ([]string, error) {
	words := make([]string, len(h.arguments))
	optionsEnded := false
	for i, a := range h.arguments {
		word := a.prefix
		for _, p := range a.placeholders {
			value, err := p.expandValue(record, args)
			if err != nil {
				return nil, err
			}
			mustNotStartWithDash := word == "" && !optionsEnded && !p.isRaw
			if mustNotStartWithDash && strings.HasPrefix(value+p.suffix, "-") && !negativeNumberPattern.MatchString(value) {
				return nil, fmt.Errorf("{{%[1]s}} is %.60[2]q, which would start an argument with - and be parsed as an option; put -- before it, or write ./{{%[1]s}} or '{{%[1]s|raw}}'", p.name, value)
			}
			word += value + p.suffix
		}
		words[i] = word
		optionsEnded = optionsEnded || word == "--" && !a.hasPlaceholders()
	}
	return words, nil
}

var negativeNumberPattern = regexp.MustCompile(`^-(\d+|\d*\.\d+)([eE][-+]?\d+)?$`)

func (p placeholder) expandValue(record []byte, args map[string]string) (string, error) {
	text, err := p.lookUpValue(record, args)
	switch {
	case err != nil || text == "":
		return "", err
	case strings.ContainsRune(text, 0):
		return "", fmt.Errorf("{{%s}} contains a NUL character, which is invalid in an argument; read the record from stdin instead", p.name)
	}
	for _, filter := range p.filters {
		text = filter(text)
	}
	return text, nil
}

// lookUpValue prefers a job argument to a field of the same name, so that record data cannot override it.
func (p placeholder) lookUpValue(record []byte, args map[string]string) (string, error) {
	var missingErr error = agent.MissingFieldError{Field: p.name}
	if strings.HasPrefix(p.name, argPrefix) {
		text, err := p.lookUpJobArgument(args)
		if err == nil {
			return text, nil
		}
		missingErr = err
	}
	value, err := fieldpath.Find(record, p.name)
	switch {
	case errors.Is(err, fieldpath.ErrMissing):
		return "", missingErr
	case value.Type == gjson.String || value.Type == gjson.Null:
		return value.Str, err
	}
	return value.Raw, nil
}

func (p placeholder) lookUpJobArgument(args map[string]string) (string, error) {
	keys := slices.Sorted(maps.Keys(args))
	index, err := fieldpath.Match(keys, strings.TrimPrefix(p.name, argPrefix))
	if errors.Is(err, fieldpath.ErrMissing) {
		return "", missingArgumentError{p.name}
	} else if err != nil {
		return "", err
	}
	return args[keys[index]], nil
}

// A missingArgumentError unwraps to a MissingFieldError, so the agent treats it as a field that the whole job lacks.
type missingArgumentError struct{ name string }

func (e missingArgumentError) Error() string {
	return fmt.Sprintf("the job has no argument for {{%s}}; give it with --arg %s=VALUE", e.name, strings.TrimPrefix(e.name, argPrefix))
}

func (e missingArgumentError) Unwrap() error { return agent.MissingFieldError{Field: e.name} }
