package notation

import (
	"testing"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestOnlyOffDisablesLimit(t *testing.T) {
	zeros := map[string][]string{
		"max-active": {"0", "0%"}, "rate": {"0", "0/s"}, "watermark": {"0"}, "canary": {"0"}, "pause-on-errors": {"0", "0%"},
	}
	for _, setting := range Settings {
		for _, zero := range zeros[setting.Name] {
			settings := new(pb.JobSettings)
			if setting.Set(settings, zero) == nil {
				t.Errorf("--%s %s was accepted", setting.Name, zero)
			}
			if err := setting.Set(settings, Off); err != nil || setting.Get(settings) != nil {
				t.Errorf("--%s off gave %v, %v", setting.Name, setting.Get(settings), err)
			}
		}
	}
}
