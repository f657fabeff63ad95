package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Help sections. A command's specific flags come first, then the groups that commands share.
const (
	defaultSection   = "Flags"
	agentSection     = "Agent flags"
	readingSection   = "Reading flags"
	settingsSection  = "Job and throttle flags"
	partitionSection = "Partition key flags"

	sectionAnnotation = "sluice_section"
)

// addFlagSection assigns the flags that defineFlags adds to the help section title.
func addFlagSection(cmd *cobra.Command, title string, defineFlags func()) {
	flags, existingFlags := cmd.Flags(), map[*pflag.Flag]bool{}
	flags.SortFlags = false
	flags.VisitAll(func(flag *pflag.Flag) { existingFlags[flag] = true })
	defineFlags()
	flags.VisitAll(func(flag *pflag.Flag) {
		if !existingFlags[flag] {
			cobra.CheckErr(flags.SetAnnotation(flag.Name, sectionAnnotation, []string{title}))
		}
	})
}

// enableFlagSections groups flags by section in the help of root and its descendants.
func enableFlagSections(root *cobra.Command) {
	cobra.AddTemplateFunc("formatFlagSections", formatFlagSections)
	cobra.AddTemplateFunc("formatFlagUsages", formatFlagUsages)
	root.SetUsageTemplate(strings.NewReplacer(
		"Flags:\n{{.LocalFlags.FlagUsages ", "{{formatFlagSections .LocalFlags ",
		"{{.InheritedFlags.FlagUsages ", "{{formatFlagUsages .InheritedFlags ",
	).Replace(root.UsageTemplate()))
}

func formatFlagSections(flags *pflag.FlagSet) string {
	var sections []string
	for _, title := range []string{defaultSection, agentSection, readingSection, settingsSection, partitionSection} {
		section := &pflag.FlagSet{}
		flags.VisitAll(func(flag *pflag.Flag) {
			if annotation := flag.Annotations[sectionAnnotation]; annotation == nil && title == defaultSection || annotation != nil && annotation[0] == title {
				section.AddFlag(flag)
			}
		})
		if section.HasAvailableFlags() {
			sections = append(sections, title+":\n"+formatFlagUsages(section))
		}
	}
	return strings.Join(sections, "\n")
}

// formatFlagUsages prints a boolean flag as --wait, which pflag prints as --wait[=true|false].
func formatFlagUsages(flags *pflag.FlagSet) string {
	displayFlags := &pflag.FlagSet{}
	flags.VisitAll(func(flag *pflag.Flag) {
		flagCopy := *flag
		if flag.Value.Type() == "bool" {
			flagCopy.Value = opaqueValue{flag.Value}
		}
		displayFlags.AddFlag(&flagCopy)
	})
	return displayFlags.FlagUsages()
}

// An opaqueValue hides the IsBoolFlag method, by which pflag detects a boolean flag.
type opaqueValue struct{ pflag.Value }
