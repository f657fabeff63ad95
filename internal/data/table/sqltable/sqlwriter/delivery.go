package sqlwriter

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// A Delivery writes the rows of one file to a flow's table target, which it creates if it is missing.
type Delivery struct {
	URL    string
	Table  string // NAME or SCHEMA.NAME, in its exact letter case
	ID     string // a delivery with the same ID writes nothing
	Fields []schema.Field
	Key    []string // the fields by which rows are upserted, if any; the last row of a key wins
}

// Write writes all records in one transaction, or none if the ID is known. It may read them more than once.
func (d Delivery) Write(ctx context.Context, records iter.Seq2[json.RawMessage, error]) (isRepeat bool, err error) {
	var definitions []columnDefinition
	var fieldNames []string
	for _, f := range d.Fields {
		definitions = append(definitions, columnDefinition{name: f.Name, valueType: f.Type, scale: f.Scale, isKey: slices.Contains(d.Key, f.Name)})
		fieldNames = append(fieldNames, f.Name)
	}
	fields := newFieldList(d.Key, fieldNames)
	err = runInserter(ctx, d.URL, func(w *inserter) error {
		table, err := w.ensureTable(ctx, sqltable.ParseTableName(d.Table), definitions, "")
		if err != nil {
			return err
		}
		columns, err := w.findColumns(table, fields.names)
		if err != nil {
			return err
		}
		if err := w.setColumns(table, columns, fields.keyLength, columns[fields.keyLength:]); err != nil {
			return err
		}
		ledger, err := w.openLedger(ctx, table.name)
		if err != nil {
			return err
		}
		return w.runTransaction(ctx, w.batch, false, func() error {
			isNew, err := ledger.claimID(ctx, d.ID)
			if isRepeat = !isNew && err == nil; !isNew {
				return err
			}
			return insertRecords(ctx, w, fields, records)
		})
	})
	return isRepeat, err
}

func insertRecords(ctx context.Context, w *inserter, fields fieldList, records iter.Seq2[json.RawMessage, error]) error {
	values := make([]gjson.Result, len(fields.names))
	var rowNumber int64
	for record, err := range records {
		if err != nil {
			return err
		}
		rowNumber++
		clear(values)
		for name, value := range iterateMembers(string(record)) {
			index, isKnown := fields.indexByName[name]
			if !isKnown {
				return fmt.Errorf("row %d: the field %q is not in the target schema", rowNumber, name)
			}
			values[index] = value
		}
		if err := w.addRow(ctx, rowNumber, values); err != nil {
			return err
		}
	}
	return w.flushBatch(ctx)
}

// A fieldList orders distinct field names as a batch needs them: those of the key first.
type fieldList struct {
	names       []string
	keyLength   int
	indexByName map[string]int
}

func newFieldList(key, names []string) fieldList {
	list := fieldList{indexByName: map[string]int{}}
	for i, name := range slices.Concat(key, names) {
		if _, isListed := list.indexByName[name]; !isListed {
			list.indexByName[name], list.names = len(list.names), append(list.names, name)
		}
		if i < len(key) {
			list.keyLength = len(list.names)
		}
	}
	return list
}
