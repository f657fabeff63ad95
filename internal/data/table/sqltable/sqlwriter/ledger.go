package sqlwriter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

const ledgerTableName = "sluice_deliveries"

var ledgerColumns = []columnDefinition{
	{name: "id", valueType: schema.String, isKey: true},
	{name: "target_table", valueType: schema.String},
}

// A ledger holds the id of each write, committed in the transaction of its rows.
//
// Its table is in the connection's default schema or, for a role that cannot write there, in that of
// the target. If both exist, both are used, so that no id is lost when privileges change.
type ledger struct {
	*connection
	tables []sqltable.TableName
	target sqltable.TableName
}

// openLedger creates the ledger's table if there is none. It must run outside a transaction.
func (c *connection) openLedger(ctx context.Context, target sqltable.TableName) (*ledger, error) {
	l := &ledger{connection: c, target: target}
	var missing []sqltable.TableName
	for _, name := range []sqltable.TableName{{Name: ledgerTableName}, {Schema: target.Schema, Name: ledgerTableName}} {
		table, err := c.describeTable(ctx, c, name)
		switch {
		case err != nil:
			return nil, err
		case table == nil:
			missing = append(missing, name)
		case table.canInsert && !slices.Contains(l.tables, table.name):
			l.tables = append(l.tables, table.name)
		}
	}
	err := fmt.Errorf("this user lacks the INSERT privilege on the table %s", ledgerTableName)
	for i := 0; i < len(missing) && len(l.tables) == 0 && !errors.Is(err, ErrUnavailable); i++ {
		var table *tableInfo
		if table, err = c.ensureTable(ctx, missing[i], ledgerColumns, ""); err == nil {
			l.tables = append(l.tables, table.name)
		}
	}
	if len(l.tables) == 0 {
		return nil, err
	}
	return l, nil
}

// claimID records an id and reports whether it is new. It waits for another transaction that has claimed the same one.
func (l *ledger) claimID(ctx context.Context, id string) (isNew bool, err error) {
	format := map[sqltable.Dialect]string{
		sqltable.Postgres: "INSERT INTO %s (id, target_table) VALUES ($1, $2) ON CONFLICT DO NOTHING",
		sqltable.MySQL:    "INSERT IGNORE INTO %s (id, target_table) VALUES (?, ?)",
		sqltable.SQLite:   "INSERT INTO %s (id, target_table) VALUES (?, ?) ON CONFLICT DO NOTHING",
	}[l.dialect]
	for _, table := range l.tables {
		rowCount, err := l.execStatement(ctx, fmt.Sprintf(format, l.dialect.QuoteTable(table)), id, l.target.String())
		if err != nil || rowCount == 0 {
			return false, err
		}
	}
	return true, nil
}

// hasID reports whether an id is recorded. It must run outside a transaction. It needs only the INSERT privilege.
func (l *ledger) hasID(ctx context.Context, id string) (bool, error) {
	isNew := false
	err := l.runTransaction(ctx, &batch{}, false, func() (err error) {
		if isNew, err = l.claimID(ctx, id); err != nil {
			return err
		}
		return errRollback
	})
	return !isNew, err
}
