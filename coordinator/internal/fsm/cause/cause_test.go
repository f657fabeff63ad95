package cause

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

func TestEncodeRoundTripsMessage(t *testing.T) {
	for _, value := range []string{"", "a b", "3:x 1:y", "é", "%s"} {
		err := New(UniqueConflictAt, New(AtLine, 7), New(UniqueValueTaken, "email", value, uint64(1), int64(2)))
		if actual := Format(Encode(err, 2)); actual != err.Error() {
			t.Errorf("got %q, expected %q", actual, err)
		}
		if decoded := FromProto(ToProto(err, 2)); !errors.Is(decoded, apierror.AlreadyExists) || decoded.Error() != err.Error() {
			t.Errorf("a reply gave %v, expected %v", decoded, err)
		}
	}
}

func TestFormatPreservesPlainText(t *testing.T) {
	for _, text := range []string{"", "exit status 1", "at_line 1:7", "\x00unknown", "\x00at_line 9:7", "\x00at_line -1:"} {
		if actual := Format(text); actual != text {
			t.Errorf("got %q, expected %q", actual, text)
		}
	}
}

func TestVersion1FormatsHaveSameParameterCount(t *testing.T) {
	for code, format := range version1Formats {
		countParameters := func(format string) int { return strings.Count(format, "%") - strings.Count(format, "%[") }
		if current, ok := messages[code]; !ok || countParameters(current.format) != countParameters(format) {
			t.Errorf("%s: %q and %q have different parameters", code, current.format, format)
		}
	}
}

func TestHintsAreAppendedToNestedCause(t *testing.T) {
	hints := Hints{QueueExists: "; update %[1]s"}
	err := New(UniqueConflictAt, New(AtLine, 7), New(QueueExists, "q"))
	const expected = `line 7: queue "q" exists; update q`
	if actual := hints.Format(Encode(err, 2)); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
	if annotated := hints.AnnotateError(FromProto(ToProto(err, 2))); !errors.Is(annotated, apierror.AlreadyExists) || annotated.Error() != expected {
		t.Errorf("got %v, expected ALREADY_EXISTS with %q", annotated, expected)
	}
}
