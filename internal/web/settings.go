package web

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/window"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A settingField is the form control of a job setting. It accepts the same syntax as the flag called Name.
type settingField struct {
	Name, Label, Hint string
	Choices           []string
	IsMultiline       bool // one value per line
	IsRequired        bool // a job always has a value
	IsAdmissionRule   bool // admits rows by number, so a queue with a partition key rejects it
	Value             string
}

var (
	throttleFields = []settingField{
		{Name: "priority", Label: "Priority", Hint: "Higher runs first", Choices: notation.Priorities.ListNames()},
		{Name: "max-active", Label: "Max active", Hint: "40 records, or 80% of the slots"},
		{Name: "rate", Label: "Rate", Hint: "100/s, 30/m or 500/h"},
		{Name: "block-size", Label: "Block size", Hint: "Rows admitted at a time", IsRequired: true},
		{Name: "watermark", Label: "Watermark", Hint: "Next block below this many unfinished", IsAdmissionRule: true},
		{Name: "block-interval", Label: "Block interval", Hint: "Minimum time between blocks, such as 5m", IsAdmissionRule: true},
		{Name: "pause-on-errors", Label: "Pause on errors", Hint: "At this error rate, such as 20%"},
		{Name: "window", Label: "Windows", Hint: "One per line: Mon-Fri 22:00-06:00", IsMultiline: true},
	}
	uploadFields = slices.Concat(throttleFields, []settingField{
		{Name: "canary", Label: "Canary", Hint: "Run this many, then wait for approval", IsAdmissionRule: true},
		{Name: "name", Label: "Job name", Hint: "By default, the file name"},
		{Name: "arg", Label: "Arguments", Hint: "One KEY=VALUE per line", IsMultiline: true},
	})
)

func (f settingField) getSetting() notation.Setting {
	return notation.Settings[slices.IndexFunc(notation.Settings, func(s notation.Setting) bool { return s.Name == f.Name })]
}

// populateFields returns a copy of fields with the values from settings.
func populateFields(settings *pb.JobSettings, fields []settingField) []settingField {
	fields = slices.Clone(fields)
	for i, f := range fields {
		switch value := f.getSetting().Get(settings).(type) {
		case nil:
		case []string:
			fields[i].Value = strings.Join(value, "\n")
		default:
			fields[i].Value = fmt.Sprint(value)
		}
	}
	return fields
}

// parseSettings parses the fields that are present in form. An empty value removes the limit.
func parseSettings(form url.Values, fields []settingField) (*pb.JobSettings, error) {
	settings := new(pb.JobSettings)
	for _, f := range fields {
		if !form.Has(f.Name) {
			continue
		}
		for line := range strings.Lines(cmp.Or(strings.TrimSpace(form.Get(f.Name)), notation.Off)) {
			if err := f.setValue(settings, strings.TrimSpace(line), form.Get("zone")); err != nil {
				return nil, fmt.Errorf("%s: %w", f.Label, err)
			}
		}
	}
	return settings, nil
}

// setValue parses text into settings. A window without a time zone uses zone, the browser's, not the coordinator's.
func (f settingField) setValue(settings *pb.JobSettings, text, zone string) error {
	if text == "" {
		return nil
	}
	if f.Name == "window" && text != notation.Off {
		location, err := time.LoadLocation(zone)
		if err != nil {
			return err
		}
		parsedWindow, err := window.Parse(text, location)
		if err != nil {
			return err
		}
		text = parsedWindow.String()
	}
	return f.getSetting().Set(settings, text)
}
