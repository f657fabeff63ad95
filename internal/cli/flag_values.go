package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A durationValue is a flag value in the syntax of duration.Parse.
type durationValue time.Duration

func (d *durationValue) Set(text string) error {
	parsed, err := duration.Parse(text)
	*d = durationValue(parsed)
	return err
}

func (d *durationValue) String() string {
	if *d == 0 {
		return ""
	}
	return notation.FormatDuration(time.Duration(*d))
}

func (*durationValue) Type() string { return "DURATION" }

// convertToProto returns nil for zero, which selects the coordinator's default.
func (d *durationValue) convertToProto() *durationpb.Duration {
	if *d == 0 {
		return nil
	}
	return durationpb.New(time.Duration(*d))
}

// A leaseDuration is the value of --for. It rejects 0, which would silently select the default.
type leaseDuration struct{ durationValue }

func (d *leaseDuration) Set(text string) error {
	if err := d.durationValue.Set(text); err != nil || d.durationValue > 0 {
		return err
	}
	return errors.New("expected a positive lease duration, such as 30s or 5m; to end a lease, use `sluice release`")
}

// parseBlockRange parses a block number or an inclusive range, such as 7 or 7-12.
func parseBlockRange(text string) (*pb.BlockRange, error) {
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseInt(firstText, 10, 64)
	last, lastErr := strconv.ParseInt(lastText, 10, 64)
	if firstErr != nil || lastErr != nil || first < 1 || last < first {
		return nil, errors.New("expected a block number or a range, such as 7 or 7-12")
	}
	return &pb.BlockRange{First: first, Last: last}, nil
}

// readJSONArgument returns text, or stdin if text is "-", after validating it. subject names it in errors.
func readJSONArgument(cmd *cobra.Command, subject, text string, validate func([]byte) error) (string, error) {
	if text == "-" {
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), chunk.MaxItemBytes+1))
		if err != nil {
			return "", err
		}
		text = strings.TrimPrefix(string(data), "\uFEFF")
	}
	if err := validate([]byte(text)); err != nil {
		return "", fmt.Errorf("%s %w", subject, err)
	}
	return text, nil
}

// readJSONFlag calls readJSONArgument on a flag's value. It returns "" if the flag is unset.
func readJSONFlag(cmd *cobra.Command, name string, validate func([]byte) error) (string, error) {
	flag := cmd.Flags().Lookup(name)
	if !flag.Changed {
		return "", nil
	}
	return readJSONArgument(cmd, "--"+name, flag.Value.String(), validate)
}
