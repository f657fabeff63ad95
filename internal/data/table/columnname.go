package table

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// This file recognises column names that have the shape of values, such as file.name, q1 and 2026.

const (
	// nameSuffixes can end a name of several words. They rarely end a value.
	nameSuffixes = `id|name|e-?mail|url|path|count|code|number|date|amount|price`
	// nameWords are names alone or after punctuation. After a space they are often values, as in "Mexico City".
	nameWords = nameSuffixes + `|(file|host|user|first|last)name|key|sku|isbn|uuid|hash|site|host|domain|repo|country|region|city|state|address|` +
		`phone|title|description|category|product|item|customer|company|year|month|time|timestamp|age|qty|quantity|cost|score|size|status|type|field|value`
)

var (
	commonNamePattern = regexp.MustCompile(`^((?i:(\pL+[_./-]){0,3}(` + nameWords + `)|(\pL+ ){1,2}(` + nameSuffixes + `))|\pL*\p{Ll}(ID|Id|Name|URL|Url))$`)
	// numberedNamePattern matches names such as col1, Address 2, sha256 and s3_key.
	numberedNamePattern = regexp.MustCompile(`^([\pL_ .-]{3,}\d\d?|[\pL_ .-]*\p{Ll}{2}[\pL_ .-]*\d+|[a-z]+\d+[a-z]*_[a-z_]+)$`)
	// extensionPattern matches what is likely a file extension or top-level domain, unlike the last part of audio.file.
	extensionPattern = regexp.MustCompile(`^(.{1,3}|.*\d.*|flac|aiff|opus|jpeg|tiff|heic|web[mp]|html|jsonl?|yaml|toml|docx|xlsx|pptx|epub|avro|parquet|java|info|local)$`)
	yearPattern      = regexp.MustCompile(`^(19|20)\d\d$`)
)

func isCommonName(c cell.Cell) bool {
	return len(c.Text) <= maxProfileBytes && commonNamePattern.Match(bytes.TrimSpace(c.Text))
}

// hasNumericNames reports whether the numbers among cells can be column names: years, percentiles or ordinals.
// hasCommonName means that another cell is a common name, which makes any such series likely.
func hasNumericNames(cells []cell.Cell, classes []valueClass, hasCommonName bool) bool {
	var numbers []int
	yearCount, percentCount := 0, 0
	for i, class := range classes {
		if class != classNumber {
			continue
		}
		digits, isPercent := bytes.CutSuffix(bytes.TrimSpace(cells[i].Text), []byte("%"))
		number, err := strconv.Atoi(string(digits))
		if err != nil {
			return false
		}
		if numbers = append(numbers, number); isPercent {
			percentCount++
		} else if yearPattern.Match(digits) {
			yearCount++
		}
	}
	if len(numbers) == 0 || len(numbers) == 1 && classes[0] == classNumber {
		return false
	}
	isAscending := slices.IsSorted(numbers) && len(slices.Compact(slices.Clone(numbers))) == len(numbers)
	switch len(numbers) {
	case yearCount:
		return hasCommonName || isYearSeries(numbers)
	case percentCount:
		return isAscending && (hasCommonName || percentCount > 1)
	}
	return (hasCommonName || cells[0].IsBlank()) && isAscending && len(numbers) > 1 // pandas leaves its index column unnamed
}

// isYearSeries reports whether numbers from 1900 to 2099 are more likely years than quantities, such as 2000 and 1950.
func isYearSeries(years []int) bool {
	const maxStep = 10
	for i := 1; i < len(years); i++ {
		if step := years[i] - years[i-1]; step == 0 || max(step, -step) > maxStep {
			return false
		}
	}
	return len(years) > 1 || years[0] > 2000 && years[0] < 2040
}
