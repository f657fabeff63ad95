package notation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An Enum maps the values of a protobuf enum to their display names: RECORD_STATUS_DONE is "done".
// The unspecified value has no name.
type Enum[E ~int32] map[E]string

// NewEnum derives the display names from the protobuf value names.
func NewEnum[E interface {
	~int32
	protoreflect.Enum
}]() Enum[E] {
	values := E(0).Descriptor().Values()
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	names := Enum[E]{}
	for i := 1; i < values.Len(); i++ {
		value := values.Get(i)
		names[E(value.Number())] = strings.ToLower(strings.TrimPrefix(string(value.Name()), prefix))
	}
	return names
}

// Display names of the job and record enums.
var (
	JobStates      = NewEnum[pb.JobState]()
	WaitReasons    = NewEnum[pb.WaitReason]()
	RecordStatuses = NewEnum[pb.RecordStatus]()
	Priorities     = NewEnum[pb.Priority]()
	Tracks         = NewEnum[pb.Track]()
)

// ListNames returns the display names in order of value.
func (e Enum[E]) ListNames() []string {
	var names []string
	for _, value := range slices.Sorted(maps.Keys(e)) {
		names = append(names, e[value])
	}
	return names
}

// Parse returns the value whose display name is text.
func (e Enum[E]) Parse(text string) (E, error) {
	for value, name := range e {
		if name == text {
			return value, nil
		}
	}
	return 0, fmt.Errorf("expected one of %s", strings.Join(e.ListNames(), ", "))
}
