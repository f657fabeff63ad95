package xlsx

import (
	"regexp"
	"strconv"
	"strings"
)

// A style is the meaning that a number format gives a number. Nothing else in a workbook distinguishes a date from an
// amount.
type style uint8

const (
	styleDate style = 1 << iota
	styleTime
	styleDuration
)

// readStyles returns the style of each cell format, by index.
func readStyles(w *xmlWalker) []style {
	customStyles := map[int]style{}
	var formatIDs []int
	for w.enterNextChild(1) {
		isCustom, isCellFormats := w.isElement("numFmts"), w.isElement("cellXfs")
		for w.enterNextChild(2) && w.checkEntryLimit(len(customStyles)+len(formatIDs)) {
			id, _ := strconv.Atoi(string(w.getRawAttribute("numFmtId"))) // absent means 0, General
			if isCustom {
				customStyles[id] = parseFormatCode(w.getAttribute("formatCode"))
			} else if isCellFormats {
				formatIDs = append(formatIDs, id)
			}
		}
	}
	styles := make([]style, len(formatIDs))
	for i, id := range formatIDs {
		s, isCustom := customStyles[id]
		if !isCustom {
			s = getBuiltinStyle(id)
		}
		styles[i] = s
	}
	return styles
}

// getBuiltinStyle covers the formats of ECMA-376 part 1, 18.8.30, including the East Asian and Thai ones.
func getBuiltinStyle(id int) style {
	isInRange := func(low, high int) bool { return low <= id && id <= high }
	switch {
	case id == 22 || id == 77:
		return styleDate | styleTime
	case id == 46 || id == 79:
		return styleDuration
	case isInRange(18, 21) || isInRange(32, 35) || isInRange(45, 47) || isInRange(75, 80):
		return styleTime
	case isInRange(14, 17) || isInRange(27, 36) || isInRange(50, 58) || isInRange(71, 81):
		return styleDate
	}
	return 0
}

var (
	// literalPattern matches the parts of a format code that are displayed verbatim.
	literalPattern     = regexp.MustCompile(`"[^"]*"|[\\_*].|general|am/pm`)
	elapsedTimePattern = regexp.MustCompile(`\[(h+|m+|s+)\]`)
	bracketPattern     = regexp.MustCompile(`\[[^\]]*\]`) // colours, conditions and currencies
	// digitPlaceholderPattern matches the placeholders of a plain number. After seconds, .0 is their fraction.
	digitPlaceholderPattern = regexp.MustCompile(`[#?]|(^|[^s.0])\.?0`)
)

func parseFormatCode(code string) style {
	code, _, _ = strings.Cut(literalPattern.ReplaceAllString(strings.ToLower(code), ""), ";")
	if elapsedTimePattern.MatchString(code) {
		return styleDuration
	}
	code = bracketPattern.ReplaceAllString(code, "")
	if digitPlaceholderPattern.MatchString(code) {
		return 0
	}
	var s style
	if strings.ContainsAny(code, "hs") {
		s = styleTime
	}
	if strings.ContainsAny(code, "yd") || s == 0 && strings.Contains(code, "m") {
		s |= styleDate
	}
	return s
}
