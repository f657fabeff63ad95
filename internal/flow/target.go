package flow

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/ids"
)

// A Target is an output's destination: exactly one of Path, Table and Queue is set.
type Target struct {
	Name string

	Path       string // relative to the output directory; a template, which a Plan has expanded
	OnExisting string // for a Path

	Table string
	DBEnv string   // the environment variable that holds the database's URL
	Key   []string // the fields by which rows are upserted

	Queue string
}

// The values of Target.OnExisting, which applies when the output path already exists.
const (
	OnExistingNumber  = "number"
	OnExistingReplace = "replace"
	OnExistingError   = "error"
)

// FormatLocation returns the target's path, table or queue for display.
func (t *Target) FormatLocation() string {
	switch {
	case t.Table != "":
		return "table " + t.Table
	case t.Queue != "":
		return "queue " + t.Queue
	}
	return filepath.ToSlash(t.Path)
}

var (
	placeholderPattern  = regexp.MustCompile(`\{\{\s*(.*?)\s*\}\}`)
	variableNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

func (d *definition) parseTarget() error {
	n := d.node
	t := &Target{Name: d.name, Path: getText(n, "path"), Table: getText(n, "table"), DBEnv: getText(n, "db_env"), Queue: getText(n, "queue")}
	d.target = t
	switch {
	case getValue(n, "path") != nil:
		t.OnExisting = cmp.Or(getText(n, "on_existing"), OnExistingNumber)
		if err := d.checkKeys(n, "", "path", "on_existing"); err != nil {
			return err
		}
		if !slices.Contains([]string{OnExistingNumber, OnExistingReplace, OnExistingError}, t.OnExisting) {
			return d.errorf(getValue(n, "on_existing"), "invalid on_existing %s: expected number, replace or error", formula.Quote(t.OnExisting))
		}
		if _, err := expandPath(t.Path, "a.csv", "route", time.Time{}); err != nil {
			return d.errorf(getValue(n, "path"), "%w", err)
		}
		return nil
	case getValue(n, "queue") != nil:
		if !ids.IsValidName(t.Queue) {
			return d.errorf(getValue(n, "queue"), "invalid queue %s: expected up to 128 letters, digits, dots, dashes and underscores", formula.Quote(t.Queue))
		}
		return d.checkKeys(n, "", "queue")
	case t.Table == "" || t.DBEnv == "":
		return d.errorf(nil, "missing destination: expected path, queue, or table with db_env (the environment variable that holds the database URL)")
	case !variableNamePattern.MatchString(t.DBEnv):
		return d.errorf(getValue(n, "db_env"), "invalid db_env: expected the name of an environment variable on the watcher's host, not the URL")
	}
	if key := getValue(n, "key"); key != nil {
		for _, field := range key.Content {
			t.Key = append(t.Key, field.Value)
		}
	}
	return d.checkKeys(n, "key", "db_env", "table")
}

// SplitName splits a file name into stem and extension. The extension includes its dot and any .gz suffix.
func SplitName(name string) (stem, ext string) {
	stem = name
	if strings.EqualFold(filepath.Ext(stem), ".gz") {
		stem = stem[:len(stem)-len(".gz")]
	}
	if trimmed := strings.TrimSuffix(stem, filepath.Ext(stem)); trimmed != "" {
		stem = trimmed
	}
	return stem, name[len(stem):]
}

// expandPath substitutes the placeholders in template. The result must be within the output directory.
func expandPath(template, file, route string, now time.Time) (path string, err error) {
	stem, _ := SplitName(file)
	values := map[string]string{"file.name": file, "file.stem": stem, "route": route, "date": now.Format(time.DateOnly)}
	path = placeholderPattern.ReplaceAllStringFunc(template, func(match string) string {
		value, isKnown := values[placeholderPattern.FindStringSubmatch(match)[1]]
		if !isKnown {
			err = fmt.Errorf("unknown placeholder %s; use {{file.name}}, {{file.stem}}, {{route}} or {{date}}", match)
		}
		return value
	})
	if err == nil && (!filepath.IsLocal(path) || strings.HasSuffix(path, "/") || filepath.Clean(path) == ".") {
		err = fmt.Errorf(`the path %s must name a file under --out, as "daily/{{file.stem}}.csv" does`, formula.Quote(path))
	}
	return filepath.Clean(path), err
}
