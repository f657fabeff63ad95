package schema

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

// defaultDialect has the CSV dialect settings that equal the reader's defaults.
var defaultDialect = map[string][]string{
	"header": {"true"}, "doubleQuote": {"true"}, "quoteChar": {`"`}, "skipInitialSpace": {"false"},
	"caseSensitiveHeader": {"false"}, "lineTerminator": {"\n", "\r\n", "\r"},
}

// unwrapPackage returns the schema of a data package's single resource, with the resource's format, encoding and
// delimiter added to its keys.
func (d *decoder) unwrapPackage(resources *yaml.Node, s *Schema) *yaml.Node {
	if resources.Kind != yaml.SequenceNode || len(resources.Content) != 1 {
		d.recordErrorf(resources, "a data package must have exactly one resource; save the schema in a separate file")
		return resources
	}
	resource := resources.Content[0]
	schema := findValue(resource, "schema")
	if schema == nil || schema.Kind != yaml.MappingNode {
		d.recordErrorf(resource, "the resource holds no schema; if it names a schema file, give that file")
		return resource
	}
	inheritKey := func(key, value *yaml.Node) {
		if findValue(schema, key.Value) == nil {
			schema.Content = append(schema.Content, key, value)
		}
	}
	for key, value := range d.iteratePairs(resource, "a resource") {
		switch key.Value {
		case "format", "encoding", "missingValues":
			inheritKey(key, value)
		case "primaryKey", "foreignKeys", "uniqueKeys":
			// Published packages put these keys on the resource, where the standard does not define them.
			s.Warnings = append(s.Warnings, fmt.Sprintf("line %d: %s is outside the resource's schema and is not checked", key.Line, key.Value))
		case "dialect":
			for key, value := range d.iteratePairs(value, "dialect") {
				if key.Value == "delimiter" || key.Value == "header" && value.Value == "false" {
					inheritKey(key, value)
				} else if key.Value != "csvddfVersion" && key.Value != "$schema" && !slices.Contains(defaultDialect[key.Value], value.Value) {
					d.recordErrorf(key, "this dialect's %s is not supported; only its delimiter and header can differ from ordinary CSV", key.Value)
				}
			}
		}
	}
	return schema
}
