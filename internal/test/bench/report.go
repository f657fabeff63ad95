package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A unit determines how a value is formatted, and whether higher is better.
type unit struct {
	suffix         string
	higherIsBetter bool
}

var (
	perSecond    = unit{"/s", true}
	milliseconds = unit{" ms", false}
	seconds      = unit{" s", false}
	mebibytes    = unit{" MiB", false}
	percent      = unit{"%", false}
	recordsUnit  = unit{" records", false}
)

// sprintf formats numbers with thousands separators.
var sprintf = message.NewPrinter(language.English).Sprintf

// formatValue shows at least three significant digits.
func (u unit) formatValue(value float64) string {
	if value >= 100 || value == math.Trunc(value) {
		return sprintf("%.0f%s", value, u.suffix)
	}
	return fmt.Sprintf("%.3g%s", value, u.suffix)
}

func toMilliseconds(d time.Duration) float64         { return d.Seconds() * 1000 }
func toMebibytes(bytes int64) float64                { return float64(bytes) / (1 << 20) }
func computeRate(count int, d time.Duration) float64 { return float64(count) / d.Seconds() }

// A measurement is one value for Sluice, with an optional peer and target.
type measurement struct {
	label    string
	unit     unit
	value    float64
	peer     peer
	minRatio float64 // the target, if it is relative to the peer
	maxValue float64 // the target, if it is an upper bound on value
}

// A peer is another system, or Sluice under other conditions.
type peer struct {
	name           string
	value          float64
	unavailableErr error // non-nil if the peer cannot run on this host
}

func (m measurement) computeRatio() float64 {
	if m.unit.higherIsBetter {
		return m.value / m.peer.value
	}
	return m.peer.value / m.value
}

// formatCells returns the label, value, peer name, peer value, ratio, target and verdict.
func (m measurement) formatCells() []string {
	var peerValue, ratio, target, verdict string
	switch {
	case m.peer.unavailableErr != nil:
		peerValue = "missing: " + m.peer.unavailableErr.Error()
	case m.peer.name != "":
		peerValue, ratio = m.unit.formatValue(m.peer.value), fmt.Sprintf("%.2f", m.computeRatio())
	}
	verdicts := map[bool]string{true: "yes", false: "**no**"}
	switch {
	case m.minRatio > 0:
		target, verdict = fmt.Sprintf("ratio ≥ %g", m.minRatio), verdicts[m.computeRatio() >= m.minRatio]
		if m.peer.unavailableErr != nil {
			verdict = "unknown"
		}
	case m.maxValue > 0:
		target, verdict = "≤ "+m.unit.formatValue(m.maxValue), verdicts[m.value <= m.maxValue]
	}
	return []string{m.label, m.unit.formatValue(m.value), m.peer.name, peerValue, ratio, target, verdict}
}

func (m measurement) String() string {
	return strings.Join(slices.DeleteFunc(m.formatCells(), func(cell string) bool { return cell == "" }), " | ")
}

// computeMedians merges the runs of one benchmark, which all have the same measurements.
func computeMedians(runs [][]measurement) []measurement {
	merged := slices.Clone(runs[0])
	for i := range merged {
		var sluiceValues, peerValues []float64
		for _, measurements := range runs {
			sluiceValues, peerValues = append(sluiceValues, measurements[i].value), append(peerValues, measurements[i].peer.value)
		}
		merged[i].value, merged[i].peer.value = computeQuantile(sluiceValues, 0.5), computeQuantile(peerValues, 0.5)
	}
	return merged
}

// computeQuantile interpolates between the two nearest values.
func computeQuantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	lower, upper := sorted[int(index)], sorted[min(int(index)+1, len(sorted)-1)]
	return lower + fraction*(upper-lower)
}

// A report is the Markdown table of all benchmarks.
type report struct{ body strings.Builder }

func (r *report) addMeasurements(benchmarkName string, measurements []measurement) {
	for _, m := range measurements {
		r.addCells(append([]string{benchmarkName}, m.formatCells()...)...)
	}
}

func (r *report) addFailure(benchmarkName string, err error) {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	r.addCells(benchmarkName, "**failed:** "+cause, "", "", "", "", "", "**no**")
}

func (r *report) addCells(cells ...string) {
	for _, cell := range cells {
		fmt.Fprintf(&r.body, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
	}
	r.body.WriteString("|\n")
}

func (r *report) String() string {
	return "| benchmark | measurement | Sluice | peer | peer value | ratio | target | met |\n|---|---|--:|---|--:|--:|---|---|\n" + r.body.String()
}
