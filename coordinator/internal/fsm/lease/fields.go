package lease

import (
	"maps"

	"github.com/tidwall/gjson"
)

// MergeFields returns the JSON object base with the fields of patch. Existing fields
// keep their position, and new ones are appended. Values are copied byte for byte.
func MergeFields(base, patch []byte) []byte {
	if len(base) == 0 {
		return patch
	}
	if len(patch) == 0 {
		return base
	}
	parsedPatch := gjson.ParseBytes(patch)
	patchValues := parsedPatch.Map()
	unwrittenValues := maps.Clone(patchValues)
	merged := append(make([]byte, 0, len(base)+len(patch)), '{')
	appendField := func(name, value gjson.Result) {
		if len(merged) > 1 {
			merged = append(merged, ',')
		}
		merged = append(merged, name.Raw...)
		merged = append(merged, ':')
		merged = append(merged, value.Raw...)
	}
	for name, value := range gjson.ParseBytes(base).ForEach {
		if patchValue, ok := patchValues[name.Str]; ok {
			value = patchValue
			delete(unwrittenValues, name.Str)
		}
		appendField(name, value)
	}
	for name := range parsedPatch.ForEach {
		if value, ok := unwrittenValues[name.Str]; ok {
			appendField(name, value)
			delete(unwrittenValues, name.Str)
		}
	}
	return append(merged, '}')
}

func getField(record []byte, name string) gjson.Result {
	return gjson.GetBytes(record, gjson.Escape(name))
}
