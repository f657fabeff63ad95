package web

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/jobfile"
)

// formLabels are the labels of the upload form's read options.
var formLabels = map[table.Setting]string{
	table.SettingSheet: "Sheet", table.SettingDelimiter: "Delimiter", table.SettingEncoding: "Encoding",
	table.SettingHeaderRow: "Header row", table.SettingNoHeader: "There is no header",
	table.SettingSkipRows: "Skip rows", table.SettingFooterRows: "Footer rows",
	table.SettingQuote: "Quote", table.SettingEscape: "Escape", table.SettingKeepAllRows: "Keep all rows",
}

// formatFormField is the table.SettingFormatter of the upload form.
func formatFormField(setting table.Setting, value string) string {
	if label, exists := formLabels[setting]; exists {
		return strings.TrimSpace("“" + label + "” " + value)
	}
	return ""
}

// parseReadOptions returns the form's read options, with the queue's schema if it has one.
func (rc *requestContext) parseReadOptions(form url.Values) (options table.Options, err error) {
	options = table.Options{
		Sheet: form.Get("sheet"), Delimiter: form.Get("delimiter"), Quote: form.Get("quote"), Escape: form.Get("escape"), Encoding: form.Get("encoding"),
		NoHeader: form.Has("no-header"), KeepAllRows: form.Has("keep-all-rows"), FormatSetting: formatFormField,
	}
	headerRow, headerErr := parseOptionalInt(form, table.SettingHeaderRow)
	skipRows, skipErr := parseOptionalInt(form, table.SettingSkipRows)
	footerRows, footerErr := parseOptionalInt(form, table.SettingFooterRows)
	if err := cmp.Or(headerErr, skipErr, footerErr); err != nil {
		return options, err
	}
	options.HeaderRow, options.SkipRows, options.FooterRows = *cmp.Or(headerRow, new(0)), skipRows, footerRows
	if name := form.Get("queue"); name != "" {
		queue, err := rc.findQueue(name)
		if err != nil {
			return options, err
		}
		options.Schema, err = jobfile.ParseQueueSchema(queue)
		return options, err
	}
	return options, nil
}

// parseOptionalInt returns nil for an empty field.
func parseOptionalInt(form url.Values, setting table.Setting) (*int, error) {
	text := form.Get(string(setting))
	if text == "" {
		return nil, nil
	}
	value, err := strconv.Atoi(text)
	if err != nil {
		return nil, fmt.Errorf("%s must be an integer, not %q", formatFormField(setting, ""), text)
	}
	return &value, nil
}
