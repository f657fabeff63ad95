package formula

import (
	"errors"
	"math"
	"math/big"

	"github.com/quagmt/udecimal"
)

// Arithmetic uses udecimal, which does not allocate but silently drops digits beyond 19 decimal places. Numbers that
// it cannot represent use math/big.
const maxResultDigits = 100

var (
	errOverflow       = errors.New("a number in this calculation has more than 100 digits")
	errDivisionByZero = errors.New("division by zero")
)

func (v Value) toFixed() (udecimal.Decimal, bool) {
	if !v.isWide() {
		d, err := udecimal.NewFromInt64(v.payload, v.scale)
		return d, err == nil
	}
	if len(v.text) > 40 {
		return udecimal.Zero, false
	}
	d, err := udecimal.Parse(v.text)
	return d, err == nil
}

func (v Value) toRational() *big.Rat {
	r, _ := new(big.Rat).SetString(v.String())
	return r
}

// convertFromFixed stores a wide result in scratch. zeroScale is the scale of a zero result, which udecimal discards.
func convertFromFixed(scratch *[]byte, d udecimal.Decimal, zeroScale int) (Value, error) {
	isNegative, high, low, scale, ok := d.ToHiLo()
	switch {
	case d.IsZero():
		return newDecimal(0, uint8(zeroScale)), nil
	case ok && high == 0 && low <= math.MaxInt64 && isNegative:
		return newDecimal(-int64(low), scale), nil
	case ok && high == 0 && low <= math.MaxInt64:
		return newDecimal(int64(low), scale), nil
	}
	start := len(*scratch)
	*scratch, _ = d.AppendText(*scratch)
	return parseResult(BorrowString((*scratch)[start:]))
}

func parseResult(text string) (Value, error) {
	v, ok := ParseNumber(text)
	if !ok || len(text) > maxResultDigits {
		return Value{}, errOverflow
	}
	return v, nil
}

// isTooWide bounds the cost of math/big.
func (v Value) isTooWide() bool {
	parts := splitNumeral(v.text)
	return len(v.text)+max(parts.exponent, -parts.exponent) > maxResultDigits
}

// isSmall reports whether a number's coefficient fits in 32 bits, so that the product of two cannot overflow.
func (v Value) isSmall() bool { return !v.isWide() && v.payload == int64(int32(v.payload)) }

// powersOfTen are the factors by which a small coefficient can be multiplied without overflow.
var powersOfTen = [...]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

// applySmallArithmetic is the fast path of +, - and * for two small coefficients and their scales.
func applySmallArithmetic(op byte, a, b int64, scaleA, scaleB uint8) (_ Value, ok bool) {
	scale := max(scaleA, scaleB)
	switch {
	case op == '*':
		return newDecimal(a*b, scaleA+scaleB), scaleA+scaleB <= maxScale
	case op != '+' && op != '-' || int(scale-min(scaleA, scaleB)) >= len(powersOfTen):
		return Value{}, false
	case op == '-':
		b = -b
	}
	return newDecimal(a*powersOfTen[scale-scaleA]+b*powersOfTen[scale-scaleB], scale), true
}

// applyArithmetic applies op, one of + - * / %. Only a quotient is inexact: it is truncated to 19 decimal places.
func applyArithmetic(scratch *[]byte, op byte, a, b Value) (Value, error) {
	scale := max(a.getScale(), b.getScale())
	switch op {
	case '*':
		scale = a.getScale() + b.getScale()
	case '/', '%':
		if compareNumbers(b, Int(0)) == 0 {
			return Value{}, errDivisionByZero
		}
	}
	x, okX := a.toFixed()
	y, okY := b.toFixed()
	if !okX || !okY || scale > maxScale {
		return applyWideArithmetic(op, a, b, scale)
	}
	switch op {
	case '+':
		x = x.Add(y)
	case '-':
		x = x.Sub(y)
	case '*':
		x = x.Mul(y)
	case '%':
		x = x.MustMod(y)
	case '/':
		v, err := convertFromFixed(scratch, x.MustDiv(y), 0)
		return v.trimZeros(), err
	}
	v, err := convertFromFixed(scratch, x, scale)
	if err == nil && (a.payload == 0 || b.payload == 0) {
		if scaled, ok := v.Rescale(scale); ok { // udecimal ignores the scale of a zero that it adds
			v = scaled
		}
	}
	return v, err
}

func applyWideArithmetic(op byte, a, b Value, scale int) (Value, error) {
	if a.isTooWide() || b.isTooWide() {
		return Value{}, errOverflow
	}
	x, y := a.toRational(), b.toRational()
	switch op {
	case '+':
		x.Add(x, y)
	case '-':
		x.Sub(x, y)
	case '*':
		x.Mul(x, y)
	case '%':
		x.Sub(x, y.Mul(y, truncateRational(new(big.Rat).Quo(x, y), 0)))
	case '/':
		x = truncateRational(x.Quo(x, y), max(scale, maxScale))
		scale, _ = x.FloatPrec()
	}
	return parseResult(x.FloatString(scale))
}

func truncateRational(x *big.Rat, scale int) *big.Rat {
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	n := new(big.Int).Mul(x.Num(), unit)
	return new(big.Rat).SetFrac(n.Quo(n, x.Denom()), unit)
}

func (v Value) trimZeros() Value {
	for v.scale > 0 && v.payload%10 == 0 {
		v.payload /= 10
		v.scale--
	}
	return v
}

type roundingMode uint8

const (
	roundHalfAwayFromZero roundingMode = iota
	roundTowardZero
	roundFloor
	roundCeiling
)

// roundNumber rounds v to at most scale decimal places, from 0 to 19. roundFloor and roundCeiling require a scale of 0.
func roundNumber(scratch *[]byte, v Value, scale int, mode roundingMode) (Value, error) {
	if !v.isWide() && int(v.scale) <= scale {
		return v, nil
	}
	d, ok := v.toFixed()
	if !ok {
		return roundWide(v, scale, mode)
	}
	switch mode {
	case roundHalfAwayFromZero:
		d = d.RoundHAZ(uint8(scale))
	case roundTowardZero:
		d = d.Trunc(uint8(scale))
	case roundFloor:
		d = d.Floor()
	case roundCeiling:
		d = d.Ceil()
	}
	return convertFromFixed(scratch, d, min(scale, v.getScale()))
}

func roundWide(v Value, scale int, mode roundingMode) (Value, error) {
	if v.isTooWide() {
		return Value{}, errOverflow
	}
	x := v.toRational()
	if mode != roundHalfAwayFromZero { // FloatString already rounds half away from zero
		truncated := truncateRational(x, scale)
		if direction := x.Cmp(truncated); mode == roundFloor && direction < 0 || mode == roundCeiling && direction > 0 {
			truncated.Add(truncated, big.NewRat(int64(direction), 1))
		}
		x = truncated
	}
	return parseResult(x.FloatString(min(scale, v.getScale())))
}
