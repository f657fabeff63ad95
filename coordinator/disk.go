package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/internal/protocol/apierror"
)

const (
	// The reserve lets a node finish running work, and take the snapshot that must precede freeing any
	// space.
	defaultMinFreeBytes = 1 << 30
	// An embedded node serves one program, on a host whose disk may already be nearly full.
	embeddedMinFreeBytes = 128 << 20

	diskCheckInterval = 2 * time.Second
	// A committed byte is written to the log, to the state, and again by compaction.
	writeAmplification = 4
	// The disks are checked this many times before writes could exhaust the remaining space.
	checksPerBudget   = 8
	minDiskCheckBytes = 128 << 10
	// While records are granted, the budget admits at least the largest outcome.
	minWriteBudgetBytes = 4 << 20
)

// getDiskReserve returns the free bytes below which a disk is low, or 0 if totalBytes is 0 (unknown).
func (c Config) getDiskReserve(totalBytes uint64) uint64 {
	switch {
	case totalBytes == 0:
		return 0
	case c.MinFreeBytes > 0:
		return c.MinFreeBytes
	case c.Listen == "":
		return min(embeddedMinFreeBytes, totalBytes/10)
	}
	return min(defaultMinFreeBytes, totalBytes/10)
}

// A diskMonitor preserves enough disk space for the cluster to commit a delete. It has three thresholds:
//
//   - Below the reserve on any member, the cluster rejects new records.
//   - Below half of the reserve (at most 1 GiB) on so many members that the rest are no quorum, it stops
//     granting leases.
//   - Below half of that again, it rejects the results, saves and emits of running records.
//
// A minority with full disks does not stop the other nodes; those nodes exit when a write fails.
type diskMonitor struct {
	config Config
	node   *raftnode.Node
	logger *slog.Logger

	members atomic.Pointer[[]raftnode.Member] // from the latest check
	// lowDisk and fullDisk describe a disk that is past the first and the second threshold, or are nil.
	lowDisk, fullDisk atomic.Pointer[string]
	// Both are decremented between checks, so that fast writes cannot cross a threshold undetected.
	writeBudgetBytes, bytesUntilCheck atomic.Int64
	checkRequested                    chan struct{}
}

func newDiskMonitor(config Config, node *raftnode.Node, logger *slog.Logger) *diskMonitor {
	return &diskMonitor{config: config, node: node, logger: logger, checkRequested: make(chan struct{}, 1)}
}

// start checks the disks until ctx is done. The first check is local, and precedes the term's first RPC.
func (d *diskMonitor) start(ctx context.Context, tasks *sync.WaitGroup, setDiskFull func(description string)) {
	stats := d.node.Stats()
	d.update([]raftnode.Member{{Address: d.config.Advertise, Voter: true, DiskFreeBytes: stats.DiskFreeBytes, DiskTotalBytes: stats.DiskTotalBytes}}, setDiskFull)
	tasks.Go(func() {
		for ctx.Err() == nil {
			if members, err := d.node.ListMembers(ctx); err == nil {
				d.members.Store(&members)
				d.update(members, setDiskFull)
			}
			select {
			case <-d.checkRequested:
			case <-time.After(diskCheckInterval):
			case <-ctx.Done():
			}
		}
	})
}

func (d *diskMonitor) recordWrite(entries [][]byte) {
	for _, entry := range entries {
		if d.bytesUntilCheck.Add(-int64(len(entry))) < 0 {
			d.requestCheck()
		}
	}
}

func (d *diskMonitor) requestCheck() {
	select {
	case d.checkRequested <- struct{}{}:
	default:
	}
}

// IsLow reports whether a member's disk is below the reserve.
func (d *diskMonitor) IsLow(member raftnode.Member) bool {
	return member.DiskFreeBytes < d.config.getDiskReserve(member.DiskTotalBytes)
}

// CheckRecordsAllowed implements api.DiskMonitor.
func (d *diskMonitor) CheckRecordsAllowed() error {
	if description := d.lowDisk.Load(); description != nil {
		return apierror.LimitReached.Errorf("%s, so the cluster rejects new records; free some space, or delete finished jobs", *description)
	}
	return nil
}

// Reserve implements api.DiskMonitor.
func (d *diskMonitor) Reserve(byteCount int64) error {
	if d.writeBudgetBytes.Add(-byteCount) >= 0 {
		return nil
	}
	d.writeBudgetBytes.Add(byteCount)
	d.requestCheck()
	return apierror.LimitReached.Errorf("the coordinators' disks have no space for %d more bytes of results, saves and emits; free some space, or delete finished jobs", byteCount)
}

func (d *diskMonitor) getGrantThresholdBytes(member raftnode.Member) int64 {
	return int64(min(d.config.getDiskReserve(member.DiskTotalBytes)/2, defaultMinFreeBytes))
}

// getMarginBytes returns how far a member's free space is above the threshold for grants.
func (d *diskMonitor) getMarginBytes(member raftnode.Member) int64 {
	if member.DiskTotalBytes == 0 {
		return math.MaxInt64 / 2
	}
	return int64(member.DiskFreeBytes) - d.getGrantThresholdBytes(member)
}

// findCriticalMember returns the voter with the least free space in the quorum that has the most.
func (d *diskMonitor) findCriticalMember(members []raftnode.Member) raftnode.Member {
	voters := slices.DeleteFunc(slices.Clone(members), func(m raftnode.Member) bool { return !m.Voter })
	quorum := len(voters)/2 + 1
	voters = slices.DeleteFunc(voters, func(m raftnode.Member) bool { return m.DiskTotalBytes == 0 && !m.Healthy })
	if len(voters) == 0 {
		return raftnode.Member{}
	}
	slices.SortFunc(voters, func(a, b raftnode.Member) int { return cmp.Compare(d.getMarginBytes(b), d.getMarginBytes(a)) })
	return voters[min(quorum, len(voters))-1]
}

func (d *diskMonitor) update(members []raftnode.Member, setDiskFull func(description string)) {
	var lowDisk, fullDisk string
	if i := slices.IndexFunc(members, d.IsLow); i >= 0 {
		lowDisk = d.describeDisk(members[i])
	}
	criticalMember := d.findCriticalMember(members)
	marginBytes := d.getMarginBytes(criticalMember)
	budgetBytes := (marginBytes + d.getGrantThresholdBytes(criticalMember)/2) / writeAmplification
	if marginBytes < 0 {
		fullDisk = d.describeDisk(criticalMember)
	} else {
		budgetBytes = max(budgetBytes, minWriteBudgetBytes)
	}
	d.writeBudgetBytes.Store(budgetBytes)
	d.bytesUntilCheck.Store(max(minDiskCheckBytes, budgetBytes/checksPerBudget))
	d.storeDescription(&d.lowDisk, lowDisk, "new records")
	if d.storeDescription(&d.fullDisk, fullDisk, "leases") || fullDisk != "" {
		setDiskFull(fullDisk)
	}
}

func (d *diskMonitor) describeDisk(member raftnode.Member) string {
	if d.config.Listen == "" {
		return fmt.Sprintf("the disk of %s has only %s free", d.config.Dir, humanize.IBytes(member.DiskFreeBytes))
	}
	return fmt.Sprintf("the disk of coordinator %s has only %s free", member.Address, humanize.IBytes(member.DiskFreeBytes))
}

// storeDescription stores a description, or nil for "". It logs and reports a transition between the two.
func (d *diskMonitor) storeDescription(stored *atomic.Pointer[string], description, rejectedWork string) (changed bool) {
	if description == "" {
		if changed = stored.Swap(nil) != nil; changed {
			d.logger.Info("disk space has recovered", "accepting", rejectedWork)
		}
	} else if changed = stored.Swap(&description) == nil; changed {
		d.logger.Warn("disk space is low", "rejecting", rejectedWork, "disk", description)
	}
	return changed
}
