package formula

import (
	"encoding/json/jsontext"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func generateNumber(r *rand.Rand) string {
	generateDigits := func(n int) (s string) {
		for range n {
			s += pickRandom(r, "0", "9", "5", strconv.Itoa(r.IntN(10)))
		}
		return s
	}
	s := pickRandom(r, "", "-") + generateDigits(1+r.IntN(pickRandom(r, 3, 20, 24)))
	if r.IntN(3) > 0 {
		s += "." + generateDigits(1+r.IntN(pickRandom(r, 3, 21)))
	}
	return s + pickRandom(r, "", "", "", "", "e3", "E-4")
}

func TestNumbersAgreeWithBigRat(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	tolerance := big.NewRat(1, 1e18)
	tolerance.Quo(tolerance, big.NewRat(10, 1))
	for range 4000 {
		textA, textB := generateNumber(r), generateNumber(r)
		a, _ := ParseNumber(textA)
		b, _ := ParseNumber(textB)
		x, _ := new(big.Rat).SetString(textA)
		y, _ := new(big.Rat).SetString(textB)
		if a.toRational().Cmp(x) != 0 || compareNumbers(a, b) != x.Cmp(y) {
			t.Fatalf("%s reads as %s, or is out of order with %s", textA, a, textB)
		}
		var scratch []byte
		for op, computeExact := range map[byte]func(z, x, y *big.Rat) *big.Rat{'+': (*big.Rat).Add, '-': (*big.Rat).Sub, '*': (*big.Rat).Mul} {
			if actual, err := applyArithmetic(&scratch, op, a, b); err != nil || actual.toRational().Cmp(computeExact(new(big.Rat), x, y)) != 0 {
				t.Fatalf("%s %c %s = %s, %v", textA, op, textB, actual, err)
			}
		}
		if y.Sign() != 0 {
			expected := new(big.Rat).Quo(x, y)
			actual, err := applyArithmetic(&scratch, '/', a, b)
			if difference := new(big.Rat).Sub(actual.toRational(), expected); err != nil || difference.Abs(difference).Cmp(tolerance) >= 0 {
				t.Fatalf("%s / %s = %s, %v", textA, textB, actual, err)
			}
			expected.SetInt(new(big.Int).Quo(expected.Num(), expected.Denom()))
			if actual, err := applyArithmetic(&scratch, '%', a, b); err != nil || actual.toRational().Cmp(expected.Sub(x, expected.Mul(expected, y))) != 0 {
				t.Fatalf("%s %% %s = %s, %v", textA, textB, actual, err)
			}
		}
		scale := r.IntN(maxScale + 1)
		expected, _ := new(big.Rat).SetString(x.FloatString(scale))
		if actual, err := roundNumber(&scratch, a, scale, roundHalfAwayFromZero); err != nil || actual.toRational().Cmp(expected) != 0 {
			t.Fatalf("round(%s, %d) = %s, %v", textA, scale, actual, err)
		}
		if actual, ok := a.Rescale(scale); ok != (expected.Cmp(x) == 0) || ok && (actual.toRational().Cmp(x) != 0 || actual.getScale() != scale) {
			t.Fatalf("%s at scale %d = %s, %v", textA, scale, actual, ok)
		}
	}
}

func TestDateTimesAgreeWithPackageTime(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	for range 5000 {
		instant := time.Unix(minUnixSeconds+secondsPerDay+r.Int64N(maxUnixSeconds-minUnixSeconds-2*secondsPerDay), pickRandom[int64](r, 0, 5e8, 123456789)).
			In(time.FixedZone("", 900*(r.IntN(100)-50)))
		v := newDateTime(instant)
		if parsed, ok := Text(v.String()).To(DateTime); v.String() != instant.Format(time.RFC3339Nano) || !ok || parsed != v {
			t.Fatalf("%v is written %s and read back as %s", instant, v, parsed)
		}
		format := pickRandom(r, "%Y%m%d%H%M%S.%f%z", "%a, %-d %b %Y %-I:%M:%S.%f %p %z", "%A %B %e %Y 100%% %T,%f%z")
		layout, err := ParseLayout(format)
		if err != nil {
			t.Fatal(err)
		}
		var c CivilTime
		text := string(layout.Append(nil, v))
		scanned := layout.Scan(text, &c)
		if parsed, ok := c.ToValue(DateTime); !scanned || !ok || parsed != v {
			t.Fatalf("%s in %s is written %s and read back as %s", v, format, text, parsed)
		}
	}
}

// FuzzText checks that every value parsed from text round-trips through its JSON.
func FuzzText(f *testing.F) {
	for _, text := range []string{"-012.50", "1e400", ".5", "2024-02-29", "2024-01-31 9:05:01.25 pm +0530", "12:00 AM", "1d2h", "TRUE"} {
		f.Add(text, "%d/%m/%Y %I%p")
	}
	f.Add("31/01/2024 3pm", "%d/%m/%Y %I%p")
	f.Fuzz(func(t *testing.T, text, format string) {
		checkRoundTrip := func(v Value, typ Type) {
			parsed, ok := FromJSON(string(v.AppendJSON(nil))).To(typ)
			if len(v.String()) <= maxNumberBytes && (!ok || !Equal(v, parsed) || !jsontext.Value(v.AppendJSON(nil)).IsValid()) {
				t.Errorf("%q as %s is written %s and read back as %s", text, typ, v, parsed)
			}
		}
		for _, typ := range []Type{Integer, Number, Boolean, Date, Time, DateTime, Duration} {
			if v, ok := Text(text).To(typ); ok {
				checkRoundTrip(v, typ)
			}
		}
		var c CivilTime
		if layout, err := ParseLayout(format); err == nil && layout.Scan(text, &c) {
			if v, ok := c.ToValue(DateTime); ok {
				checkRoundTrip(v, DateTime)
				layout.Append(nil, v)
			}
		}
	})
}

// The fast paths must equal the general paths, including the scale.
func TestNumberFastPathsAgreeWithGeneralPaths(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 12))
	generateDecimal := func() Value {
		return newDecimal(pickRandom(r, 0, 10, -1<<31, 1<<31-1, r.Int64N(2000)-1000, r.Int64N(1<<32)-1<<31), uint8(r.IntN(pickRandom(r, 3, maxScale+1))))
	}
	var scratch []byte
	for range 20_000 {
		a, b, op := generateDecimal(), generateDecimal(), pickRandom[byte](r, '+', '-', '*', '/', '%')
		expected, _ := applyArithmetic(&scratch, op, a, b)
		if actual, ok := applySmallArithmetic(op, a.payload, b.payload, a.scale, b.scale); ok && actual.String() != expected.String() {
			t.Fatalf("%s %c %s = %s, expected %s", a, op, b, actual, expected)
		}
		text := make([]byte, r.IntN(21))
		for i := range text {
			text[i] = "00123456789999.-+"[r.IntN(pickRandom(r, 14, 14, 17))]
		}
		parts, isValid := scanNumeral(string(text))
		n, scale, _ := parts.toNarrow()
		if actual, ok := ParsePlainNumber(string(text)); ok && (!isValid || actual != newDecimal(n, scale)) {
			t.Fatalf("%q reads as %s", text, actual)
		}
	}
}

func TestDaysAgreeWithPackageTime(t *testing.T) {
	for second := int64(minUnixSeconds); second <= maxUnixSeconds; second += 11 * secondsPerDay {
		year, month, day := time.Unix(second, 0).UTC().Date()
		y, parts, d := Value{payload: second + secondsPerDay - 1}.getLocalDate()
		if y != year || parts != int(month) || d != day || computeUnixDay(y, parts, d)*secondsPerDay != second {
			t.Fatalf("%d-%d-%d is %d-%d-%d, day %d", year, month, day, y, parts, d, computeUnixDay(y, parts, d))
		}
	}
}
