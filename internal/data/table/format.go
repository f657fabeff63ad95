package table

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var formatsByExtension = map[string]string{
	".csv": CSV, ".tsv": TSV, ".tab": TSV, ".jsonl": JSONL, ".ndjson": JSONL, ".json": JSON, ".xlsx": XLSX, ".xlsm": XLSX,
}

// GetFormatForName returns the format that the extension of name implies, ignoring .gz, or "".
func GetFormatForName(name string) string {
	return formatsByExtension[filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))]
}

func parseFormat(name string) (string, error) {
	name = strings.ToLower(name)
	if name == Fixed || name == "fixed-width" {
		return Fixed, nil
	}
	if format, ok := formatsByExtension["."+name]; ok {
		return format, nil
	}
	return "", fmt.Errorf("unknown format %q; use csv, tsv, jsonl, json, xlsx or fixed", name)
}

// lenientJSON accepts the duplicate names that records may have. validateText reports invalid UTF-8 with more context.
var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

var (
	arrayStartPattern  = regexp.MustCompile(`^\s*\[\s*[{\]]`)
	objectStartPattern = regexp.MustCompile(`^\s*\{\s*["}]`)
	markupStartPattern = regexp.MustCompile(`(?i)^\s*<(\?xml|!doctype|html|table)`)
)

// detectTextFormat returns the format of a text that starts with head. extensionFormat may be empty.
func detectTextFormat(head []byte, extensionFormat string) string {
	firstLine := bytes.TrimSpace(head)
	if end := bytes.IndexAny(firstLine, "\r\n"); end >= 0 {
		firstLine = firstLine[:end]
	}
	switch {
	case arrayStartPattern.Match(head):
		return JSON
	case objectStartPattern.Match(head) && (jsontext.Value(firstLine).IsValid(lenientJSON) || len(firstLine) == len(head)):
		return JSONL
	case string(firstLine) == "{", objectStartPattern.Match(head) && extensionFormat != JSONL:
		return JSON
	case extensionFormat == "":
		return CSV
	}
	return extensionFormat
}
