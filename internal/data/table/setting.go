package table

import (
	"slices"
	"strings"
)

// A Setting identifies a reading option in a message. Its value is the name of the option's flag.
type Setting string

// The settings that messages name.
const (
	SettingFormat            Setting = "format"
	SettingDelimiter         Setting = "delimiter"
	SettingEncoding          Setting = "encoding"
	SettingSheet             Setting = "sheet"
	SettingHeaderRow         Setting = "header-row"
	SettingNoHeader          Setting = "no-header"
	SettingSkipRows          Setting = "skip-rows"
	SettingFooterRows        Setting = "footer-rows"
	SettingQuote             Setting = "quote"
	SettingEscape            Setting = "escape"
	SettingKeepAllRows       Setting = "keep-all-rows"
	SettingKeepReportColumns Setting = "keep-report-columns"
	SettingLines             Setting = "lines"
	SettingNull              Setting = "null"
)

// A SettingFormatter formats a setting as the users of one interface enter it. value is empty
// for a boolean setting. The result is empty if the interface does not have the setting.
type SettingFormatter func(setting Setting, value string) string

// FormatFlag is the SettingFormatter of the command line.
func FormatFlag(setting Setting, value string) string {
	return strings.TrimSpace("--" + string(setting) + " " + value)
}

// FormatSchemaKey is the SettingFormatter of flows, which are configured by their source schema.
func FormatSchemaKey(setting Setting, value string) string {
	switch setting {
	case SettingLines, SettingNull, SettingKeepReportColumns:
		return ""
	case SettingNoHeader:
		return "header: false"
	case SettingKeepAllRows:
		value = "true"
	}
	return strings.ReplaceAll(string(setting), "-", "_") + ": " + value
}

func (s *source) formatSetting(setting Setting, value string) string {
	if s.FormatSetting == nil {
		return FormatFlag(setting, value)
	}
	return s.FormatSetting(setting, value)
}

// joinAlternatives joins the formatted settings that are not empty.
func joinAlternatives(settings ...string) string {
	return strings.Join(slices.DeleteFunc(settings, func(setting string) bool { return setting == "" }), " or ")
}
