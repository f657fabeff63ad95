package sqlwriter

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
)

const (
	moneyOID = 790
	// modifierHeaderBytes is added to the length or precision in a type modifier (VARHDRSZ).
	modifierHeaderBytes = 4
	// maxNameBytes limits identifiers and values of the type name.
	maxNameBytes = 63
	// maxFractionDigits is the precision of seconds in a type that has no modifier.
	maxFractionDigits = 6
)

// Values of postgresType.kind. All but arrayKind are those of pg_type.typtype.
const (
	arrayKind      = "a"
	compositeKind  = "c"
	domainKind     = "d"
	multirangeKind = "m"
	rangeKind      = "r"
)

var errContainsNUL = errors.New("contains a NUL character, which PostgreSQL cannot store in text")

// A postgresType is a type with its modifier. A domain is replaced by its base type.
type postgresType struct {
	oid       uint32
	modifier  int // -1 if there is none
	kind      string
	name      string // such as numeric
	fullName  string // with the modifier, such as numeric(8,2)
	isNotNull bool
	// members are the fields of a composite type, or the one element type of an array, range or multirange.
	members []*postgresType

	moneyScale        int
	moneyDecimalPoint string
}

// postgresTypeQuery returns a row for each member of the type $1 with the modifier $2, or one row with the member 0.
// It reads rngmultitypid through JSON because PostgreSQL 13 lacks that column.
const postgresTypeQuery = `
	SELECT CASE WHEN element.oid IS NULL THEN t.typtype::text ELSE 'a' END, format_type(t.oid, -1), format_type(t.oid, $2), t.typnotnull,
		scale(1::numeric::money::numeric), coalesce(substring(1.5::money::text FROM '1(\D)5'), '.'),
		coalesce(element.oid, atttypid, rngsubtype, t.typbasetype)::bigint, coalesce(atttypmod, greatest($2, t.typtypmod))
	FROM pg_type t
	LEFT JOIN pg_type element ON element.oid = t.typelem AND element.typarray = t.oid
	LEFT JOIN pg_attribute ON attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
	LEFT JOIN pg_range r ON t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)
	WHERE t.oid = $1 ORDER BY attnum`

type postgresTypeKey struct {
	oid      uint32
	modifier int
}

// A postgresTypeLoader reads types from the catalog, each one once.
type postgresTypeLoader struct {
	*connection
	typeByKey map[postgresTypeKey]*postgresType
}

func (l postgresTypeLoader) loadType(ctx context.Context, key postgresTypeKey) (*postgresType, error) {
	if t := l.typeByKey[key]; t != nil {
		return t, nil
	}
	t := &postgresType{oid: key.oid, modifier: key.modifier}
	var memberKey postgresTypeKey
	var memberKeys []postgresTypeKey
	targets := []any{&t.kind, &t.name, &t.fullName, &t.isNotNull, &t.moneyScale, &t.moneyDecimalPoint, &memberKey.oid, &memberKey.modifier}
	err := l.queryRows(ctx, postgresTypeQuery, []any{key.oid, key.modifier}, targets, func() {
		if memberKey.oid != 0 {
			memberKeys = append(memberKeys, memberKey)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, memberKey := range memberKeys {
		member, err := l.loadType(ctx, memberKey)
		if err != nil {
			return nil, err
		}
		t.members = append(t.members, member)
	}
	if t.kind == domainKind {
		baseType := *t.members[0]
		baseType.isNotNull = baseType.isNotNull || t.isNotNull
		t = &baseType
	}
	l.typeByKey[key] = t
	return t, nil
}

func (t *postgresType) isJSON() bool { return t.oid == pgtype.JSONOID || t.oid == pgtype.JSONBOID }

func (t *postgresType) buildColumn(name string, isNotNull bool) *column {
	bind, isOpaque := t.selectBinder()
	c := &column{name: name, typeName: t.fullName, isNotNull: isNotNull || t.isNotNull, isJSON: t.isJSON(), isOpaque: isOpaque}
	c.bind = func(value gjson.Result) (any, error) {
		if !c.isJSON && strings.Contains(value.Str, "\x00") {
			return nil, errContainsNUL
		}
		return bind(value)
	}
	scalarType, typeSuffix := t, ""
	for scalarType.kind == arrayKind {
		scalarType, typeSuffix = scalarType.members[0], "[]"
	}
	// The cast has no modifier, because an explicit cast truncates where an assignment fails.
	c.valueFormat = "%[1]s::" + strings.ReplaceAll(scalarType.name, "%", "%%") + typeSuffix
	if scalarType.oid == pgtype.IntervalOID && scalarType.modifier >= 0 {
		// Only the server parses intervals, so it checks for rounding, and fails with an invalid cast.
		c.valueFormat = fmt.Sprintf("CASE WHEN %[1]s <> %%[1]s::%[2]s THEN ('the column would round ' || %%[1]s)::integer::text ELSE %%[1]s END::%[3]s",
			c.valueFormat, scalarType.fullName+typeSuffix, scalarType.name+typeSuffix)
	}
	return c
}

func (t *postgresType) selectBinder() (_ binder, isOpaque bool) {
	switch t.kind {
	case arrayKind:
		return newArrayBinder(t.members[0]), true
	case compositeKind:
		return newCompositeBinder(t.members), true
	case rangeKind, multirangeKind:
		return newRangeBinder(t.members[0]), true
	}
	fractionDigits := maxFractionDigits
	if t.modifier >= 0 {
		fractionDigits = min(t.modifier&0xffff, maxFractionDigits) // an interval has its fields in the upper bits
	}
	switch t.oid {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		return newDecimalBinder(0), false
	case pgtype.OIDOID:
		return bindOID, false
	case pgtype.NumericOID:
		if t.modifier < 0 {
			return allowNonFinite(bindNumeric), false
		}
		// The scale is a signed 11-bit field.
		return allowNonFinite(newDecimalBinder(((t.modifier-modifierHeaderBytes)&0x7ff ^ 0x400) - 0x400)), false
	case pgtype.Float4OID:
		return allowNonFinite(newFloatBinder(32)), false
	case pgtype.Float8OID:
		return allowNonFinite(newFloatBinder(64)), false
	case pgtype.UUIDOID:
		return bindUUID, false
	case moneyOID:
		return newMoneyBinder(t.moneyScale, t.moneyDecimalPoint), true
	case pgtype.JSONOID, pgtype.JSONBOID:
		return bindJSON, false
	case pgtype.ByteaOID:
		return newBinaryBinder(`\x`, 0), false
	case pgtype.DateOID:
		return bindDate, false
	case pgtype.TimestampOID:
		return newTimestampBinder(fractionDigits, ""), false
	case pgtype.TimestamptzOID:
		return newTimestampBinder(fractionDigits, "+00"), false
	case pgtype.TimeOID:
		return newTimeBinder(fractionDigits, ""), false
	case pgtype.TimetzOID:
		return newTimeBinder(fractionDigits, "+00"), true
	case pgtype.IntervalOID:
		return newIntervalBinder(fractionDigits), true
	case pgtype.NameOID:
		return bindName, false
	case pgtype.QCharOID:
		return bindSingleByte, true
	case pgtype.VarcharOID, pgtype.BPCharOID, pgtype.TextOID:
		if t.modifier >= 0 {
			return newTextBinder(int64(t.modifier - modifierHeaderBytes)), false
		}
		return bindText, false
	}
	return bindText, true
}

// bindNumeric formats a number as the server does, with its own decimal places and no exponent.
func bindNumeric(value gjson.Result) (any, error) {
	text := strings.ToLower(strings.TrimSpace(getNumberText(value)))
	if _, isNumber := formula.ParseNumber(text); !isNumber { // the server accepts longer numbers than ParseNumber
		return text, nil
	}
	mantissa, exponentText, _ := strings.Cut(text, "e")
	_, fraction, _ := strings.Cut(mantissa, ".")
	exponent, _ := strconv.Atoi(exponentText)
	return formatDecimal(text, max(len(fraction)-exponent, 0))
}

func allowNonFinite(bind binder) binder {
	return func(value gjson.Result) (any, error) {
		if _, ok := parseNonFinite(value); ok {
			return value.Str, nil
		}
		return bind(value)
	}
}

func bindOID(value gjson.Result) (any, error) {
	text, err := formatDecimal(getText(value), 0)
	if strings.HasPrefix(text, "-") { // the server would wrap it around
		return nil, errors.New("is negative, and the type oid is unsigned")
	}
	return text, err
}

func bindName(value gjson.Result) (any, error) {
	text := getText(value)
	if len(text) > maxNameBytes {
		return nil, fmt.Errorf("is longer than the column's limit of %d bytes", maxNameBytes)
	}
	return text, nil
}

var octalBytePattern = regexp.MustCompile(`^\\[0-3][0-7][0-7]$`)

// bindSingleByte binds the type "char", which the server formats in octal if it is not ASCII.
func bindSingleByte(value gjson.Result) (any, error) {
	text := getText(value)
	if len(text) > 1 && !octalBytePattern.MatchString(text) {
		return nil, errors.New("is longer than the column's limit of 1 byte")
	}
	return text, nil
}

// newMoneyBinder accepts a plain number, or an amount in the format of the server's lc_monetary. It
// validates the digit groups, because the server ignores group separators and would parse 12,50 as 1250.
func newMoneyBinder(scale int, decimalPoint string) binder {
	amountPattern := regexp.MustCompile(fmt.Sprintf(`^(?:\D*[^\d.,])?(?:\d+|[1-9]\d{0,2}(?:[^\d%[1]s]\d{2,3})*[^\d%[1]s]\d{3})(?:%[1]s(\d+))?\D*$`, regexp.QuoteMeta(decimalPoint)))
	return func(value gjson.Result) (any, error) {
		text := getText(value)
		if _, isNumber := formula.ParseNumber(text); isNumber {
			text, err := formatDecimal(text, scale)
			return strings.Replace(text, ".", decimalPoint, 1), err
		}
		match := amountPattern.FindStringSubmatch(text)
		if match == nil {
			return nil, errors.New("is not a number, or an amount in the server's lc_monetary format; convert it to a number with a schema")
		}
		_, err := formatDecimal("0."+match[1], scale)
		return text, err
	}
}
