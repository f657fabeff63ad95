package sqltable

import (
	"context"
	"fmt"
)

// ScanColumns calls visit for each row of a table, in unspecified order, with columns as a JSON array
// that is valid during the call. It skips rows with a value that is invalid in a record.
func ScanColumns(ctx context.Context, url string, table TableName, columns []string, visit func(values []byte)) error {
	db, err := connectDatabase(ctx, url)
	if err != nil {
		return err
	}
	defer db.close()
	dialect := db.getDialect()
	rows, err := db.openCursor(ctx, "SELECT "+dialect.QuoteIdentifiers(columns)+" FROM "+dialect.QuoteTable(table), &relation{table: table})
	var values []byte
	for hasRow := err == nil; hasRow; {
		if hasRow, err = rows.fetchRow(); !hasRow || err != nil {
			break
		}
		var valueErr error
		values = append(values[:0], '[')
		for i := 0; i < len(columns) && valueErr == nil; i++ {
			values, valueErr = rows.appendValue(values, i)
			values = append(values, ',')
		}
		if valueErr == nil {
			visit(append(values[:len(values)-1], ']'))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot read the table %s: %w", table, err)
	}
	return nil
}
