package cli

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table"
)

// A keyFieldChecker is a rowSink that detects a misspelt field in --partition-key.
type keyFieldChecker struct {
	rowSink
	key *formula.PartitionKey
	// fields detects names that no record has, because JSON has no header.
	fields *fieldpath.Search
}

func newKeyFieldChecker(sink rowSink, key *formula.PartitionKey) *keyFieldChecker {
	return &keyFieldChecker{sink, key, fieldpath.NewExactSearch(key.ListAllFields())}
}

func (c *keyFieldChecker) startSource(name string, columns []string) error {
	c.fields.AddNames(columns)
	for _, field := range c.key.Fields() {
		if columns != nil && !slices.Contains(columns, field) {
			return fmt.Errorf("%s: --partition-key: %w", name, formula.NewUnknownFieldError(field, columns))
		}
	}
	return c.rowSink.startSource(name, columns)
}

func (c *keyFieldChecker) writeRow(row table.Row) error {
	c.fields.AddRecord(row.JSON)
	return c.rowSink.writeRow(row)
}

// checkFields follows the last row. An optional field, as in `tenant ?? account`, may be
// absent from every record, unless all of the key's fields are.
func (c *keyFieldChecker) checkFields() error {
	missingNames, knownNames := c.fields.ListMissing(), c.fields.ListKnown()
	for _, name := range missingNames {
		if len(knownNames) > 0 && (slices.Contains(c.key.Fields(), name) || len(missingNames) == len(c.key.ListAllFields())) {
			return fmt.Errorf("--partition-key: %w", formula.NewUnknownFieldError(name, knownNames))
		}
	}
	return nil
}
