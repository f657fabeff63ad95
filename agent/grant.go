package agent

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A grantDecoder converts grants to lease parts. It caches the last chunk, which consecutive grants often share.
type grantDecoder struct {
	cachedChunk []byte
	cachedItems *chunk.Items
}

// decodeGrant returns a grant's parts, whose lease is not set yet, and the total size of their records.
func (u *grantDecoder) decodeGrant(grant *pb.Grant, sdkLease *client.Lease) (parts []*leasePart, totalBytes int, err error) {
	for _, grantedRun := range grant.Parts {
		runs, partBytes, err := u.decodeRuns(grantedRun, grant.Fence, sdkLease)
		if err != nil {
			return nil, 0, err
		}
		if totalBytes += partBytes; len(runs) > 0 {
			parts = append(parts, &leasePart{jobID: grantedRun.JobId, timeout: grantedRun.Timeout.AsDuration(), runs: runs})
		}
	}
	return parts, totalBytes, nil
}

func (u *grantDecoder) decodeRuns(p *pb.Part, fence uint64, sdkLease *client.Lease) (runs []rowRun, totalBytes int, err error) {
	runs = make([]rowRun, 0, len(p.Runs))
	nextIndex := 0
	for _, grantedRun := range p.Runs {
		r := rowRun{
			jobID:     p.JobId,
			uidPrefix: cmp.Or(grantedRun.UidPrefix, p.UidPrefix),
			attempt:   int(grantedRun.Attempt),
			fence:     fence,
			args:      p.Args,
			lease:     sdkLease,
			start:     nextIndex,
			firstRow:  grantedRun.FirstRow,
		}
		recordCount, chunkOffset := int(grantedRun.Count), int(grantedRun.Skip)
		if len(grantedRun.Chunk) == 0 {
			recordCount = len(grantedRun.Records)
			for _, text := range grantedRun.Records {
				r.recordTexts = append(r.recordTexts, []byte(text))
			}
		} else if err := u.loadChunk(grantedRun); err != nil {
			return nil, 0, fmt.Errorf("row %d of job %s: %w", grantedRun.FirstRow, p.JobId, err)
		} else if recordCount > u.cachedItems.Len()/8 {
			r.chunkItems, r.chunkOffset = u.cachedItems, chunkOffset
			totalBytes += u.cachedItems.Size() * recordCount / u.cachedItems.Len()
		} else { // copy, so that a few records do not retain a whole chunk
			for i := range recordCount {
				r.recordTexts = append(r.recordTexts, bytes.Clone(u.cachedItems.At(chunkOffset+i)))
			}
		}
		for _, text := range r.recordTexts {
			totalBytes += len(text)
		}
		if recordCount > 0 {
			nextIndex += recordCount
			r.end = nextIndex
			runs = append(runs, r)
		}
	}
	return runs, totalBytes, nil
}

func (u *grantDecoder) loadChunk(grantedRun *pb.Run) error {
	if !bytes.Equal(grantedRun.Chunk, u.cachedChunk) {
		items, err := chunk.Decode(grantedRun.Chunk)
		if err != nil {
			return err
		}
		u.cachedChunk, u.cachedItems = grantedRun.Chunk, items
	}
	if grantedRun.Skip < 0 || int(grantedRun.Skip)+int(grantedRun.Count) > u.cachedItems.Len() {
		return chunk.ErrCorrupt
	}
	return nil
}
