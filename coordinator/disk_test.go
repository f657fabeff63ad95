package coordinator

import (
	"log/slog"
	"testing"

	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

func TestGrantsStopOnlyWhenNoMajorityHasDiskSpace(t *testing.T) {
	newVoter := func(freeBytes uint64) raftnode.Member {
		return raftnode.Member{Voter: true, Healthy: true, DiskFreeBytes: freeBytes, DiskTotalBytes: 100 << 30}
	}
	emptyDiskVoter, lowDiskVoter, fullDiskVoter, unreachableVoter := newVoter(50<<30), newVoter(700<<20), newVoter(1<<20), raftnode.Member{Voter: true}
	for name, c := range map[string]struct {
		members                     []raftnode.Member
		rejectsRecords, stopsGrants bool
	}{
		"one unreachable":           {[]raftnode.Member{emptyDiskVoter, emptyDiskVoter, unreachableVoter}, false, false},
		"all low":                   {[]raftnode.Member{lowDiskVoter, lowDiskVoter, lowDiskVoter}, true, false},
		"one full":                  {[]raftnode.Member{fullDiskVoter, emptyDiskVoter, emptyDiskVoter}, true, false},
		"two full":                  {[]raftnode.Member{fullDiskVoter, emptyDiskVoter, fullDiskVoter}, true, true},
		"one full, one unreachable": {[]raftnode.Member{emptyDiskVoter, unreachableVoter, fullDiskVoter}, true, true},
	} {
		monitor, stopsGrants := newDiskMonitor(Config{Listen: ":7420"}, nil, slog.New(slog.DiscardHandler)), false
		monitor.update(c.members, func(description string) { stopsGrants = description != "" })
		if rejectsRecords := monitor.CheckRecordsAllowed() != nil; rejectsRecords != c.rejectsRecords || stopsGrants != c.stopsGrants {
			t.Errorf("%s: rejects records: %v, stops grants: %v", name, rejectsRecords, stopsGrants)
		}
		if err := monitor.Reserve(1 << 20); (err != nil) != c.stopsGrants {
			t.Errorf("%s: reserving space for a result gave %v", name, err)
		}
	}
}
